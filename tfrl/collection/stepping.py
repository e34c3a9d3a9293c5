"""Stepping envs with a policy."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfrl.collection.transitions import Transitions
from tfrl.envs.batch import EnvBatch
from tfrl.spaces import Spaces
from tfrl.spaces.drawing import draw_actions
from tfrl.spaces.leaf import first_unusable_row

Sampler = Callable[..., Sequence[np.ndarray]]
"""From the leaves of observations, then noise, to the leaves of the env's actions, then those of the raw samples."""
NoiseSource = Callable[[int], np.ndarray]
"""Gives the noise for so many steps of all envs."""


def collect(envs: EnvBatch, sample: Sampler, draw_noise: NoiseSource, steps: int) -> Transitions:
    """Returns `steps` consecutive true transitions from each env, in arrays of shape (steps, envs, ...).

    Where envs spend a step on each reset, those that reset less often get there first. What they do while they wait is
    left out, since the next rollout must come from the next policy.
    """
    transitions, real = _step_until(envs, sample, draw_noise, lambda made: steps - min(made))
    if len(real) == steps:
        return transitions
    kept = np.argsort(~real, axis=0, kind="stable")[:steps], np.arange(envs.size)
    return transitions.map(lambda array: array[kept])


def collect_all(envs: EnvBatch, sample: Sampler, draw_noise: NoiseSource, count: int) -> tuple[Transitions, list[int]]:
    """Returns at least `count` true transitions, one a row and none left out, and the env that each came from."""
    transitions, real = _step_until(envs, sample, draw_noise, lambda made: math.ceil((count - sum(made)) / envs.size))
    return transitions.map(lambda array: array[real]), real.nonzero()[1].tolist()


def random_sampler(spaces: Spaces, random: np.random.Generator) -> Sampler:
    """Takes legal actions uniformly at random. It gives no raw samples."""
    return lambda *inputs: draw_actions(spaces, inputs[:-1], random)


def _step_until(
    envs: EnvBatch, sample: Sampler, draw_noise: NoiseSource, missing: Callable[[list[int]], int]
) -> tuple[Transitions, np.ndarray]:
    """Returns all steps, and which are real. From each env's count of those, `missing` says how many more to take."""
    observation_space, action_space = envs.spaces.observation, envs.spaces.action
    parts = len(action_space.leaves)
    rows: list[tuple[Any, ...]] = []
    made = [0] * envs.size
    while (steps := missing(made)) > 0:
        for noise in draw_noise(steps):
            observations = envs.observe()
            outputs = sample(*observation_space.as_tensors(observations), noise)
            _check_not_diverged(outputs[parts:])
            actions = action_space.from_tensors(outputs[:parts])
            rows.append((observations, actions, outputs[parts:], *envs.step(actions)))
        made = list(map(sum, zip(*(row[-1] for row in rows), strict=True)))
    observations, actions, samples, next_observations, rewards, *flags, real = zip(*rows, strict=True)  # type: ignore[assignment]
    leaves = _stacked(observations), _stacked(actions), _stacked(samples)
    return Transitions(*leaves, np.array(rewards), _stacked(next_observations), *map(np.array, flags)), np.array(real)


def _stacked(steps: Sequence[Any]) -> list[np.ndarray]:
    return list(map(np.array, zip(*steps, strict=True)))


def _check_not_diverged(samples: Sequence[np.ndarray]) -> None:
    for array in samples:
        if first_unusable_row(array) is not None:
            raise FloatingPointError(
                "Training has diverged: the policy's action is NaN or infinite, and was not sent to the env. "
                "Start again with a lower learning_rate."
            )
