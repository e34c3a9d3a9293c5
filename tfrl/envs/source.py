"""Where an agent's steps come from: envs in this process, or envs on workers."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tfrl.core import Spaces, Transitions
from tfrl.core.noise import NoiseShape
from tfrl.envs.batch import EnvBatch, Episode
from tfrl.envs.collector import Collector, Sampler, random_sampler, without_privileged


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
        traits: Returns what tells the envs from others.
    """

    size: int
    origin: object = None
    traits: Callable[[], dict[str, str]] = dict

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
        source.traits = self.traits
        return source

    def pop_finished(self) -> list[Episode]:
        return self.envs.pop_finished()

    def running(self) -> list[Episode]:
        return self.envs.running()

    def _current(self) -> Sampler:
        return without_privileged(self._sampler(), self._policy.spaces, self.envs.spaces)
