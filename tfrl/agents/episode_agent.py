"""The base of the agents that learn from recorded episodes, and may hold some of those out."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras

from tfrl.agents import shared_settings
from tfrl.agents.agent import Agent
from tfrl.agents.fitting import KerasLoop, refuse_unknown_arguments
from tfrl.agents.validation import Validation
from tfrl.core import InputError, Spaces, internal, real_number, whole_number
from tfrl.envs.factory import EnvSource
from tfrl.envs.fingerprint import fingerprint_of
from tfrl.envs.scores import as_keys
from tfrl.episodes import Episodes
from tfrl.episodes.episodes import EpisodeSource, as_episodes
from tfrl.episodes.loading import is_stream
from tfrl.episodes.streams import parts_of
from tfrl.learners.loop import checked_epochs

DEFAULT_EPOCHS = 100
_SHORTEST_CUT_RUN = 10
_GIVE_TO_LOAD = "Give it to tfrl.Episodes.load, and the result to fit."
_GIVE_TEACHER = "To learn in an env, give teacher= too."


class EpisodeAgent(Agent):
    """An agent whose `fit` takes episodes in place of an env. To a callback, each epoch is one batch."""

    learning_rate = Agent.learning_rate.with_default(1e-3)
    clip_rewards = end_on_life_loss = None  # They are no settings here, since a log knows no lives.
    gaussian, privileged = shared_settings.gaussian, shared_settings.privileged
    candidates = shared_settings.candidates

    held_out_figure = "loss"
    """Of the figures on held-out episodes, the one that ranks the epochs."""

    def fit(
        self,
        episodes: EpisodeSource,
        epochs: int = DEFAULT_EPOCHS,
        *,
        initial_epoch: int = 0,
        validation_split: float | None = None,
        validation_data: EpisodeSource | None = None,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        validation_env: EnvSource | None = None,
        validation_episodes: int = 10,
        validation_freq: int = 1,
        info_keys: Sequence[str] = (),
        max_episode_steps: int | None = None,
        verbose: int | str = "auto",
        **unknown: Any,
    ) -> keras.callbacks.History:
        """Trains on recorded episodes. The keywords that are not listed here are as for other agents.

        Args:
            episodes: A `tfrl.Episodes`, the path of one, a data frame, a `tf.data.Dataset` or a Keras `PyDataset`.
            epochs: How many passes to make over the episodes. To a callback an epoch is one batch.
            validation_split: The share of the episodes, the last ones, that is held out. Of one long run, it is the
                last steps. BC logs `val_loss` and `val_accuracy` on them. IQL is judged by `tfrl.estimate`, and logs
                `val_estimated_return`, `val_estimated_low`, `val_estimated_high` and `val_logged_return`.
                Of a dataset, it is that share of the first 100,000 steps or so.
            validation_data: Other episodes to validate on instead. Of a dataset, only those first steps are used.
            max_episode_steps: The horizon of that estimate, and the limit in any `validation_env`.
        """
        takes_teacher = "teacher" in inspect.signature(self.fit).parameters
        instead = dict.fromkeys(inspect.signature(Episodes.load).parameters, _GIVE_TO_LOAD)
        instead |= dict.fromkeys(["steps", "num_envs"], _GIVE_TEACHER if takes_teacher else "Give epochs.")
        what = f"{type(self).__name__}.fit learns from episodes, and"
        refuse_unknown_arguments(unknown, self.fit, self.setting_values.declared, instead, what)
        self.check_can_learn(callbacks)
        epochs, initial_epoch = checked_epochs(epochs), whole_number("initial_epoch", initial_epoch, minimum=0)
        info_keys = as_keys(info_keys)
        validation = Validation(validation_env, validation_episodes, validation_freq, info_keys, max_episode_steps)
        share = None if validation_split is None else real_number("validation_split", validation_split, 1)
        if validation_data is not None:
            if share:
                raise InputError("validation_split and validation_data both say what to validate on. Give one.")
            share = 0
        learned, held_out = self.split(next(self._parts(episodes)), share)
        if validation_data is not None:
            held_out = next(self._parts(validation_data))

        def parts() -> Iterator[Episodes]:
            return (part if index else self.split(part, share)[0] for index, part in enumerate(self._parts(episodes)))

        training = self.learner.on_parts(parts) if is_stream(episodes) else self.learner.on_episodes(learned)
        fingerprint = fingerprint_of("episodes", {"observations": learned.observations, "actions": learned.actions})
        if held_out is not None:
            validation.scorers.append(self.held_out_scorer(held_out, max_episode_steps))
        del learned
        with self.validating(validation):
            loop = KerasLoop(self, training, [1] * epochs, validation)
            return loop.fit(callbacks, initial_epoch, verbose, lambda: fingerprint)

    def update(self, episodes: EpisodeSource) -> dict[str, float]:
        """Trains for one epoch on these episodes, and returns the logs."""
        return super().update(episodes)

    @internal
    def read_episodes(self, source: EpisodeSource) -> Episodes:
        episodes = as_episodes(source, self._logged_spaces(), one_step=self.takes_one_step)
        for each in self._logged_spaces(), self.spaces:
            episodes.lend_names(each)
        return episodes

    def _parts(self, source: EpisodeSource) -> Iterator[Episodes]:
        return map(self.read_episodes, parts_of(source, self._logged_spaces(), one_step=self.takes_one_step))

    def _logged_spaces(self) -> Spaces:
        """Privileged entries are read only for a critic, which is what an agent that needs rewards has."""
        return self.env_spaces if self.needs_rewards() else self.spaces

    @internal
    def usual_split(self, episodes: Episodes) -> float:
        """Returns the share of a log that is worth holding out, to choose the best epoch by."""
        return 0.2

    @internal
    def split(self, episodes: Episodes, share: float | None) -> tuple[Episodes, Episodes | None]:
        """Returns the episodes to learn from, and any that `validation_split` holds out.

        Those are the last episodes. Where they are far too few or too many steps, it is the last steps instead.
        """
        if not share:
            return episodes, None
        lengths, steps = episodes.lengths, len(episodes)
        held_out = int(lengths[-max(1, round(len(lengths) * share)) :].sum())
        if steps >= _SHORTEST_CUT_RUN and not share / 3 <= held_out / steps <= (1 + share) / 2:
            held_out = max(1, round(steps * share))
        if held_out >= steps:
            raise InputError(
                f"validation_split is {share}, which holds out whole episodes and leaves none of these "
                f"{len(lengths)} to learn from. Give more episodes, mark where they end, or hold out less."
            )
        return episodes.part(0, steps - held_out), episodes.part(steps - held_out, steps)

    @internal
    def held_out_scorer(self, held_out: Episodes, horizon: int | None) -> Callable[[], dict[str, float]]:
        """Returns the function that scores the agent on these episodes after each epoch."""
        raise NotImplementedError
