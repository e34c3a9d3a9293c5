"""Agents that learn from demonstrations alone."""

import contextlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from tfrl import backend
from tfrl.backend import Logs, Tensor
from tfrl.envs.opening import EnvSource
from tfrl.episodes.episodes import EpisodeSource
from tfrl.errors import InputError, real_number, suggest, whole_number
from tfrl.evaluation.replaying import replay
from tfrl.evaluation.scores import as_keys
from tfrl.spaces import Nest
from tfrl.training.batch import Batch
from tfrl.training.demonstrations import Demonstrations
from tfrl.training.epochs import Course, run_epochs
from tfrl.training.minibatches import draw_minibatches
from tfrl.training.stochastic import StochasticAgent
from tfrl.training.updating import pooled
from tfrl.training.validation import Validation

DEFAULT_EPOCHS = 100
_MINIBATCHES_A_CALL = 64


class SupervisedAgent(StochasticAgent):
    """A minibatch has `observations`, `actions` as samples of `policy.distribution`, and `state`.

    Its `env_steps`, on which schedules run, counts each demonstrated step once for each epoch.
    """

    learning_rate = StochasticAgent.learning_rate.with_default(1e-3)
    clip_rewards = end_on_life_loss = gamma = None  # No settings here: it sees no rewards.

    def fit(  # type: ignore[override]
        self,
        episodes: EpisodeSource,
        epochs: int = DEFAULT_EPOCHS,
        *,
        initial_epoch: int = 0,
        validation_split: float = 0.0,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        validation_env: EnvSource | None = None,
        validation_episodes: int = 10,
        validation_freq: int = 1,
        info_keys: Sequence[str] = (),
        max_episode_steps: int | None = None,
        verbose: int | str = "auto",
        **unknown: Any,
    ) -> keras.callbacks.History:
        """Trains on demonstrations. The keywords that are not listed here are as for other agents.

        Args:
            episodes: A `tfrl.Episodes`, or the path of one.
            epochs: How many times each step is learned from. To a callback an epoch is one batch.
            validation_split: The share of the episodes, the last ones, that is held out for `val_loss`.
        """
        for name in unknown:
            advice = suggest(name, inspect.signature(self.fit).parameters.keys() - {"unknown"})
            if name in self._settings.declared:
                advice = "Give it to the constructor."
            elif "_column" in name:
                advice = "Give it to tfrl.Episodes.load, and the result to fit."
            raise InputError(f"{type(self).__name__}.fit learns from episodes, and has no argument {name!r}. {advice}")
        self._check_can_learn(callbacks)
        epochs, initial_epoch = whole_number("epochs", epochs), whole_number("initial_epoch", initial_epoch, minimum=0)
        data = Demonstrations(episodes, self.spaces)
        split = _training_steps(data.lengths, real_number("validation_split", validation_split, 1))
        course = _Lessons(self, data, slice(split))

        def held_out_logs() -> dict[str, float]:
            return self._sweep(self._assess_rows, data, slice(split, None), np.random.default_rng(0))

        validation = Validation(validation_env, validation_episodes, validation_freq)
        with contextlib.ExitStack() as stack:
            validation.open(self, stack, as_keys(info_keys), max_episode_steps)
            validation.scorers += [held_out_logs] * (split < len(data))
            return run_epochs(self, course, [1] * epochs, initial_epoch, validation, callbacks, verbose)

    def update(self, episodes: EpisodeSource) -> dict[str, float]:
        """One epoch on these demonstrations. Returns the logs."""
        self._check_can_learn()
        course = _Lessons(self, Demonstrations(episodes, self.spaces), slice(None))
        course.restart()
        return self._update_logs(course.update())

    def value(self, observations: Nest, state: np.ndarray | None = None) -> np.ndarray:
        raise InputError(f"{type(self).__name__} learns no values. Start tfrl.PPO from it with policy=agent.policy.")

    def _sweep(
        self, method: Callable[..., Any], data: Demonstrations, part: slice, random: np.random.Generator
    ) -> dict[str, float]:
        """Runs a compiled method on all minibatches of some whole episodes, and returns the means of its logs."""
        observations, actions = ([leaf[part] for leaf in leaves] for leaves in (data.observations, data.actions))
        ends = data.ends[part]
        states = replay(self, observations, ends).states if self.state_size else []
        fresh = [np.append(True, ends[:-1])] if self.state_size else []
        room = max(len(ends), 2 * self.batch_size, self._unroll_length)  # So that minibatches have one shape.
        drawn = draw_minibatches(
            (room, 1), len(ends), size=self.batch_size, length=self._unroll_length, passes=1, random=random
        )
        size, total = self._call_size(_MINIBATCHES_A_CALL), int(drawn.per_pass)
        logs, counts = [], []
        for start in range(0, total, size):
            rows, count = drawn.rows[(start + np.arange(size)) % total], min(size, total - start)
            fields = ([leaf[rows.ravel()] for leaf in leaves] for leaves in (observations, actions, states, fresh))
            places = np.arange(rows.size, dtype="int32").reshape(rows.shape)
            logs.append(self._run_update(method, *fields, places, np.array(count, "int32"))[0])
            counts.append(count)
        return pooled(logs, counts)

    def _learn_rows(self, *arrays: Any) -> tuple[Logs]:
        return self._over_minibatches(self.train_step, *arrays)

    def _assess_rows(self, *arrays: Any) -> tuple[Logs]:
        def assess(batch: Batch) -> Logs:
            loss, logs = self.compute_loss(batch)
            return {"loss": loss, **logs}

        return self._over_minibatches(assess, *arrays)

    def _over_minibatches(self, step: Callable[[Batch], Logs], *arrays: Any) -> tuple[Logs]:
        observations, actions, states, fresh, rows, count = arrays
        batch = Batch(
            observations=self.spaces.observation.unflatten(observations),
            actions=self.spaces.action.unflatten(self.policy.head.to_targets(actions)),
            state=next(iter(states), None),
        )

        def one(index: Tensor) -> Logs:
            return step(self._minibatch(batch, backend.take(rows, index, axis=0), fresh))

        return (self._repeat(one, count, rows.shape[0]),)


class _Lessons(Course):
    """An update is one pass over the demonstrations."""

    def __init__(self, agent: SupervisedAgent, data: Demonstrations, part: slice) -> None:
        self._agent, self._data, self._part = agent, data, part
        self.steps_per_update = self.steps_of_update = len(data.ends[part])

    def restart(self) -> None:
        observations = [leaf[self._part] for leaf in self._data.observations]
        self._agent._observe(observations)
        self._agent._observations.add(observations)

    def update(self) -> dict[str, float]:
        agent = self._agent
        logs = agent._sweep(agent._learn_rows, self._data, self._part, agent._generator())
        agent._set_env_steps(agent.env_steps + self.steps_per_update)
        return logs


def _training_steps(lengths: np.ndarray, validation_split: float) -> int:
    held_out = max(1, round(len(lengths) * validation_split)) if validation_split else 0
    if held_out >= len(lengths):
        raise InputError(
            f"validation_split is {validation_split}, which holds out whole episodes and leaves none of these "
            f"{len(lengths)} to learn from. Give more episodes, mark where they end, or hold out less."
        )
    return int(lengths[: len(lengths) - held_out].sum())
