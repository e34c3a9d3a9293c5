"""Where an agent's steps come from, and the source that steps envs in this process."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tfrl.core import Spaces, Transitions
from tfrl.core.leaf import first_unusable_row
from tfrl.core.noise import Noise, NoiseShape, draw_actions
from tfrl.envs.batch import EnvBatch
from tfrl.envs.scores import Episode

Sampler = Callable[..., Sequence[np.ndarray]]
"""From the observations' leaves, any state, and noise, to the actions' leaves, any next state, and the raw samples'."""
Result = TypeVar("Result")
_LEAVES = {"observations", "actions", "samples", "next_observations", "states", "next_states", "costs"}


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
        fingerprint: Returns what tells the envs from others, so that a backup of another run is refused.
        is_needed_again: Whether the loop plans another update after the present one.
    """

    size: int
    origin: object = None
    is_needed_again = False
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

    def during(self, update: Callable[[], Result]) -> Result:
        """Runs an update that learns from the latest steps. A source may take the next ones meanwhile."""
        return update()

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
    """Steps envs in this process, and carries each one's memory from call to call.

    Args:
        sampler: Returns the policy as it is now. It is called once for each collection.

    Attributes:
        held: A `snapshot` with which to act in place of the present policy.
    """

    held: Any = None

    def __init__(self, envs: EnvBatch, sampler: Callable[[], Sampler], policy: PolicyShape) -> None:
        self.envs, self._sampler, self._policy = envs, sampler, policy
        self.size, self.origin = envs.size, envs.origin

    def snapshot(self) -> Any:
        """Returns the policy as it is now."""
        return self._sampler()

    def restart(self, random: np.random.Generator) -> None:
        """Abandons all episodes. The reset comes with the first step, so that a robot is not left waiting after it."""
        self._seed: int | None = int(random.integers(2**30))
        self._random, self._noise = random, Noise(random, self.size, self._policy.noise)
        self._states = [np.zeros((self.size, self._policy.state_size), "float32")] if self._policy.state_size else []

    def rollouts(self, steps: int, *, may_lag: bool) -> list[Rollout]:
        """Returns one rollout, with `steps` true transitions in each column.

        Where some steps are not real, the envs give unequal shares. Those are laid end to end down the columns, and a
        share that stops within a column ends in a truncation.
        """
        transitions, real = self._collect(self.held or self.snapshot(), steps * self.size)
        if not real.all():
            real.flat[np.flatnonzero(real)[steps * self.size :]] = False  # The last step may have given too many.
            envs, times = (each.reshape(self.size, steps).T for each in real.T.nonzero())
            transitions = transitions.map(lambda array: array[times, envs])
            transitions.truncations[:-1] |= (envs[1:] != envs[:-1]) & ~transitions.terminations[:-1]
        return [Rollout(transitions, slice(self.size))]

    def rows(self, count: int | None, *, at_random: bool) -> tuple[Transitions, list[int]]:
        transitions, real = self._collect(self._sample_at_random if at_random else self.held or self.snapshot(), count)
        return transitions.map(lambda array: array[real]), real.nonzero()[1].tolist()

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

    def _collect(self, sample: Sampler, count: int | None) -> tuple[Transitions, np.ndarray]:
        """Steps until `count` steps are real, or for None until an episode ends. Returns all, and which are real."""
        if self._seed is not None:
            self.envs.start(self._seed)
            self._seed = None
        # One flat list a field. Lists kept for each step would set off full garbage collections, which with
        # TensorFlow loaded take longer than a small env's whole rollout.
        fields: list[list[Any]] = [[] for _ in Transitions._fields]
        real: list[bool] = []
        made = 0
        while not (real and self.envs.has_ended if count is None else made >= count):
            values = self._step(sample)
            for field, value in zip((*fields, real), values, strict=True):
                field += value
            made += sum(values[-1])
        steps = len(real) // self.size
        stacked: Any = (
            _stacked(field, steps) if name in _LEAVES else np.array(field).reshape(steps, self.size)
            for name, field in zip(Transitions._fields, fields, strict=True)
        )
        return Transitions(*stacked), np.array(real).reshape(steps, self.size)

    def _step(self, sample: Sampler) -> tuple[Sequence[Any], ...]:
        """Returns the fields of `Transitions` for one step of every env, then which of them are real."""
        action, states = self.envs.spaces.action, self._states
        observations = self.envs.observe()
        outputs = sample(*self._policy.spaces.observation.as_tensors(observations), *states, self._noise.draw())
        parts = len(action.leaves)
        check_not_diverged(outputs[parts:])
        actions = action.from_tensors(outputs[:parts])
        next_states, samples = outputs[parts : parts + len(states)], outputs[parts + len(states) :]
        step = self.envs.step(actions)
        self._noise.end(step.terminations, step.truncations)
        self._states = list(map(step.carry, next_states))
        outcome = step.rewards, step.next_observations, step.terminations, step.truncations, step.lives_lost
        costs = [np.array(self.envs.costs)] if self.envs.cost_rule.is_needed else []
        return observations, actions, samples, *outcome, states, next_states, costs, step.real

    def _sample_at_random(self, *inputs: np.ndarray) -> list[np.ndarray]:
        """A `Sampler` of uniform legal actions. It gives no raw samples, and leaves any state as it is."""
        return [*draw_actions(self._policy.spaces, inputs, self._random), *self._states]


def _stacked(arrays: list[np.ndarray], steps: int) -> list[np.ndarray]:
    """Returns one array a leaf, from the leaves of each step in turn."""
    leaves = len(arrays) // steps
    return [np.array(arrays[leaf::leaves]) for leaf in range(leaves)]


def check_not_diverged(samples: Sequence[np.ndarray]) -> None:
    """Stops the training before a policy's NaN reaches an env."""
    for array in samples:
        if first_unusable_row(array) is not None:
            raise FloatingPointError(
                "Training has diverged: the policy's action is NaN or infinite, and was not sent to the env. "
                "Start again with a lower learning_rate."
            )
