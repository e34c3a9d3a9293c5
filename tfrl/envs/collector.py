"""Stepping envs with a policy."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfrl.core import Spaces, Transitions
from tfrl.core.leaf import first_unusable_row
from tfrl.core.noise import Noise, NoiseShape, draw_actions
from tfrl.envs.batch import EnvBatch

Sampler = Callable[..., Sequence[np.ndarray]]
"""From the observations' leaves, any state, and noise, to the actions' leaves, any next state, and the raw samples'."""
_LEAVES = {"observations", "actions", "samples", "next_observations", "states", "next_states"}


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
