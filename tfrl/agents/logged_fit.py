"""The `fit` of agents that learn from recorded episodes, and holds some of those out."""

import inspect
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import keras

from tfrl.agents.agent import Agent
from tfrl.agents.epochs import run_epochs
from tfrl.agents.validation import Validation
from tfrl.backend import optimizers
from tfrl.core import InputError, Spaces, real_number, suggest, whole_number
from tfrl.envs.factory import EnvSource
from tfrl.envs.fingerprint import fingerprint_of
from tfrl.envs.scores import as_keys
from tfrl.episodes import Episodes
from tfrl.episodes.episodes import EpisodeSource, as_episodes
from tfrl.learners.plan import checked_epochs
from tfrl.learners.trainer import Trainer

DEFAULT_EPOCHS = 100
_SHORTEST_CUT_RUN = 10


class LoggedFit(NamedTuple):
    """What differs between such agents.

    Attributes:
        spaces: What the episodes must have: the policy's, or for a critic also the privileged entries.
        trainer: Makes what learns from some episodes. Each of its updates is an epoch.
        scorer: Makes the function that scores the agent on held-out ones.
    """

    agent: Agent
    spaces: Spaces
    trainer: Callable[[Episodes], Trainer]
    scorer: Callable[[Episodes], Callable[[], dict[str, float]]]

    def fit(
        self,
        episodes: EpisodeSource,
        epochs: int,
        initial_epoch: int,
        validation_split: float,
        callbacks: Sequence[keras.callbacks.Callback] | None,
        validation: tuple[EnvSource | None, int, int, Sequence[str], int | None],
        verbose: int | str,
    ) -> keras.callbacks.History:
        agent, (env, count, frequency, info_keys, limit) = self.agent, validation
        agent.check_can_learn(callbacks)
        epochs, initial_epoch = checked_epochs(epochs), whole_number("initial_epoch", initial_epoch, minimum=0)
        checks = Validation(env, count, frequency, as_keys(info_keys), limit)
        learned, held_out = _split(self._read(episodes), real_number("validation_split", validation_split, 1))
        trainer = self.trainer(learned)
        traits = fingerprint_of("episodes", {"observations": learned.observations, "actions": learned.actions})
        trainer.fingerprint = lambda: traits
        if held_out is not None:
            checks.scorers.append(self.scorer(held_out))
        del learned
        with agent.validating(checks):
            return run_epochs(
                agent.trainee(callbacks), trainer, [1] * epochs, initial_epoch, checks, callbacks, verbose
            )

    def update(self, episodes: EpisodeSource) -> dict[str, float]:
        self.agent.check_can_learn()
        trainer = self.trainer(self._read(episodes))
        trainer.restart()
        logs = trainer.update()
        return {**optimizers.figures(self.agent.optimizer), **logs, "env_steps": self.agent.env_steps}

    def refuse(self, unknown: Collection[str]) -> None:
        for name in unknown:
            known = inspect.signature(self.agent.fit).parameters.keys() - {"unknown"}
            advice = suggest(name, known)
            if name in self.agent.setting_values.declared:
                advice = "Give it to the constructor."
            elif name in ("steps", "num_envs"):
                advice = "To learn in an env, give teacher= too." if "teacher" in known else "Give epochs."
            elif name in inspect.signature(Episodes.load).parameters:
                advice = "Give it to tfrl.Episodes.load, and the result to fit."
            raise InputError(
                f"{type(self.agent).__name__}.fit learns from episodes, and has no argument {name!r}. {advice}"
            )

    def _read(self, source: EpisodeSource) -> Episodes:
        episodes = as_episodes(source, self.spaces)
        for spaces in self.spaces, self.agent.spaces:
            episodes.lend_names(spaces)
        return episodes


def _split(episodes: Episodes, share: float) -> tuple[Episodes, Episodes | None]:
    """Holds out the last episodes. Where those are far too few or too many steps, it is the last steps instead."""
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
