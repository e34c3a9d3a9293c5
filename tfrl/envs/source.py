"""Where an agent's steps come from, and the source that steps envs in this process."""

import abc
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.core import Spaces, Transitions
from tfrl.core.leaf import first_unusable_row
from tfrl.core.noise import Noise, NoiseShape, draw_actions
from tfrl.envs.batch import EnvBatch
from tfrl.envs.scores import Episode

Sampler = Callable[..., Sequence[np.ndarray]]
"""From the observations' leaves, any state, and noise, to the actions' leaves, any next state, and the raw samples'."""
_LEAVES = {"observations", "actions", "samples", "next_observations", "states", "next_states"}


class Rollout(NamedTuple):
    """Consecutive steps of some envs, in arrays of shape (steps, envs, ...)."""

    transitions: Transitions
    envs: slice
    """Which of the source's envs they are."""
    weights: list[np.ndarray] | None = None
    """The values of the policy's variables that took the steps, if those may be older than the present ones."""


class Source(abc.ABC):
    """Steps envs with the policy as it is at each call.

    Attributes:
        size: The number of envs.
        origin: The innermost env object, if that is in this process.
        fingerprint: Returns what tells the envs from others.
    """

    size: int
    origin: object = None
    fingerprint: Callable[[], dict[str, str]] = dict

    @abc.abstractmethod
    def restart(self, random: np.random.Generator) -> None:
        """Abandons all episodes."""

    @abc.abstractmethod
    def rollouts(self, steps: int, *, may_lag: bool) -> list[Rollout]:
        """Returns `size` columns of steps in all. If they may lag, a fast env may give several, and a slow one none."""

    @abc.abstractmethod
    def rows(self, count: int | None, *, at_random: bool) -> tuple[Transitions, list[int]]:
        """Returns at least `count` steps, or for None one episode, and for each step the id of its env."""

    @abc.abstractmethod
    def example_env(self) -> Any:
        """Returns one of the envs, or a copy that is closed, to read its attributes."""

    @abc.abstractmethod
    def pop_finished(self) -> list[Episode]:
        """Returns the episodes that have ended since the last call."""

    @abc.abstractmethod
    def running(self) -> list[Episode]:
        """Returns the episodes in progress."""


class PolicyShape(NamedTuple):
    """What a source must know of the policy that it calls."""

    spaces: Spaces
    noise: NoiseShape
    state_size: int


class LocalSource(Source):
    def __init__(self, envs: EnvBatch, sampler: Callable[[], Sampler], policy: PolicyShape) -> None:
        self.envs, self._sampler, self._policy = envs, sampler, policy
        self.size, self.origin = envs.size, envs.origin

    def restart(self, random: np.random.Generator) -> None:
        self._random = random
        self._collector = Collector(self.envs, random, self._policy.noise, self._policy.state_size)

    def rollouts(self, steps: int, *, may_lag: bool) -> list[Rollout]:
        return [Rollout(self._collector.rollout(self._current(), steps), slice(self.size))]

    def rows(self, count: int | None, *, at_random: bool) -> tuple[Transitions, list[int]]:
        sample = random_sampler(self.envs.spaces, self._random) if at_random else self._current()
        return self._collector.episode(sample) if count is None else self._collector.at_least(sample, count)

    def example_env(self) -> Any:
        return self.envs.first

    def with_sampler(self, wrap: Callable[[Sampler], Sampler]) -> "LocalSource":
        """Returns a source on the same envs, whose sampler is made from this one's."""
        source = LocalSource(self.envs, lambda: wrap(self._sampler()), self._policy)
        source.fingerprint = self.fingerprint
        return source

    def pop_finished(self) -> list[Episode]:
        return self.envs.pop_finished()

    def running(self) -> list[Episode]:
        return self.envs.running()

    def _current(self) -> Sampler:
        return without_privileged(self._sampler(), self._policy.spaces, self.envs.spaces)


class Collector:
    """Steps envs, and carries each one's memory from call to call."""

    def __init__(self, envs: EnvBatch, random: np.random.Generator, noise: NoiseShape, state_size: int = 0) -> None:
        """All envs start new episodes, but not before the first step, so that a robot is not reset and left waiting."""
        self._envs = envs
        self._seed: int | None = int(random.integers(2**30))
        self._noise = Noise(random, envs.size, noise)
        self._states = [np.zeros((envs.size, state_size), "float32")] if state_size else []

    def rollout(self, sample: Sampler, steps: int) -> Transitions:
        """Returns `steps` true transitions for each env, in arrays of shape (steps, envs, ...).

        Where some steps are not real, the envs give unequal shares. Those are laid end to end down the columns, and a
        share that stops within a column ends in a truncation.
        """
        size = self._envs.size
        transitions, real = self._step_until(sample, lambda made, _: math.ceil(steps - sum(made) / size))
        if real.all():
            return transitions
        real.flat[np.flatnonzero(real)[steps * size :]] = False  # The last step may have given a few too many.
        envs, times = (each.reshape(size, steps).T for each in real.T.nonzero())
        rollout = transitions.map(lambda array: array[times, envs])
        rollout.truncations[:-1] |= (envs[1:] != envs[:-1]) & ~rollout.terminations[:-1]
        return rollout

    def at_least(self, sample: Sampler, count: int) -> tuple[Transitions, list[int]]:
        """Returns at least `count` true transitions, one a row and none left out, and the env that each came from."""
        return _real_rows(*self._step_until(sample, lambda made, _: math.ceil((count - sum(made)) / self._envs.size)))

    def episode(self, sample: Sampler) -> tuple[Transitions, list[int]]:
        """`at_least`, until an episode ends."""
        return _real_rows(*self._step_until(sample, lambda _, ended: not ended))

    def _step_until(self, sample: Sampler, missing: Callable[[list[int], bool], int]) -> tuple[Transitions, np.ndarray]:
        """Returns all steps, and which are real.

        From each env's count of those, and whether the latest ended an episode, `missing` says how many to add.
        """
        if self._seed is not None:
            self._envs.start(self._seed)
            self._seed = None
        # One flat list a field. Lists kept for each step would set off full garbage collections, which with
        # TensorFlow loaded take longer than a small env's whole rollout.
        fields: list[list[Any]] = [[] for _ in Transitions._fields]
        real: list[bool] = []
        size, made, taken = self._envs.size, [0] * self._envs.size, 0
        while (steps := missing(made, bool(taken) and self._envs.has_ended)) > 0:
            for _ in range(steps):
                for field, values in zip((*fields, real), self._step(sample), strict=True):
                    field += values
            made = [count + sum(real[taken * size + env :: size]) for env, count in enumerate(made)]
            taken += steps
        stacked = (
            _stacked(field, taken) if name in _LEAVES else np.array(field).reshape(taken, size)
            for name, field in zip(Transitions._fields, fields, strict=True)
        )
        return Transitions(*stacked), np.array(real).reshape(taken, size)  # type: ignore[arg-type]

    def _step(self, sample: Sampler) -> tuple[Sequence[Any], ...]:
        """Returns the fields of `Transitions` for one step of every env, then which of them are real."""
        spaces, states = self._envs.spaces, self._states
        observations = self._envs.observe()
        outputs = sample(*spaces.observation.as_tensors(observations), *states, self._noise.draw())
        parts = len(spaces.action.leaves)
        check_not_diverged(outputs[parts:])
        actions = spaces.action.from_tensors(outputs[:parts])
        next_states, samples = outputs[parts : parts + len(states)], outputs[parts + len(states) :]
        step = self._envs.step(actions)
        self._noise.end(step.terminations, step.truncations)
        self._states = list(map(step.carry, next_states))
        outcome = step.rewards, step.next_observations, step.terminations, step.truncations, step.lives_lost
        return observations, actions, samples, *outcome, states, next_states, step.real


def random_sampler(spaces: Spaces, random: np.random.Generator) -> Sampler:
    """Takes legal actions uniformly at random. It gives no raw samples, and leaves any state as it is."""
    count = len(spaces.observation.leaves)
    return lambda *inputs: [*draw_actions(spaces, inputs[:count], random), *inputs[count:-1]]


def without_privileged(sample: Sampler, policy: Spaces, env: Spaces) -> Sampler:
    """Returns a sampler that takes all leaves of the env's observation, from one that takes the policy's."""
    seen, count = len(policy.observation.leaves), len(env.observation.leaves)
    return sample if seen == count else lambda *inputs: sample(*inputs[:seen], *inputs[count:])


def _real_rows(transitions: Transitions, real: np.ndarray) -> tuple[Transitions, list[int]]:
    return transitions.map(lambda array: array[real]), real.nonzero()[1].tolist()


def _stacked(arrays: list[np.ndarray], steps: int) -> list[np.ndarray]:
    """Returns one array a leaf, from the leaves of each step in turn."""
    leaves = len(arrays) // steps
    return [np.array(arrays[leaf::leaves]) for leaf in range(leaves)]


def check_not_diverged(samples: Sequence[np.ndarray]) -> None:
    for array in samples:
        if first_unusable_row(array) is not None:
            raise FloatingPointError(
                "Training has diverged: the policy's action is NaN or infinite, and was not sent to the env. "
                "Start again with a lower learning_rate."
            )
