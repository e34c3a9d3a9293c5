"""Collecting the same number of consecutive transitions from each env."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.envs.batch import EnvBatch, Step
from tfrl.spaces.leaf import first_unusable_row

Sampler = Callable[..., Sequence[np.ndarray]]
"""From the leaves of observations, then noise, to the leaves of the env's actions, then those of the raw samples."""


class Rollout(NamedTuple):
    """Transitions in arrays of shape (steps, envs, ...). Observations and actions are lists of leaves."""

    observations: list[Any]
    actions: list[Any]
    """In the units of the policy's distribution, before any clipping."""
    rewards: Any
    next_observations: list[Any]
    """What each action led to: at an episode's end, its final observation."""
    terminations: Any
    truncations: Any


def collect(envs: EnvBatch, sample: Sampler, draw_noise: Callable[[int], np.ndarray], steps: int) -> Rollout:
    """Steps the envs until each has made `steps` true transitions. `draw_noise(n)` gives the noise for n steps.

    Where envs spend a step on each reset, those that reset less often get there first. What they do while they wait is
    left out, since the next rollout must come from the next policy.
    """
    observation_space, action_space = envs.spaces.observation, envs.spaces.action
    dtypes = [leaf.tensor_dtype for leaf in observation_space.leaves]
    parts = len(action_space.leaves)
    seen, samples = [], []
    outcomes: list[Step] = []
    made = np.zeros(envs.size, int)
    while missing := steps - made.min():
        for noise in draw_noise(missing):
            observations = list(map(np.asarray, envs.observe(), dtypes))
            outputs = sample(*observations, noise)
            _check_not_diverged(outputs[parts:])
            outcomes.append(envs.step(action_space.from_tensors(outputs[:parts])))
            seen.append(observations)
            samples.append(outputs[parts:])
        made += np.sum([outcome.real for outcome in outcomes[-missing:]], axis=0)

    next_observations, rewards, terminations, truncations, real = zip(*outcomes, strict=True)
    kept = np.argsort(~np.array(real), axis=0, kind="stable")[:steps], np.arange(envs.size)
    return Rollout(
        observations=[np.array(leaf)[kept] for leaf in zip(*seen, strict=True)],
        actions=[np.array(leaf)[kept] for leaf in zip(*samples, strict=True)],
        rewards=np.array(rewards, "float32")[kept],
        next_observations=[
            np.array(leaf, dtype)[kept]
            for leaf, dtype in zip(zip(*next_observations, strict=True), dtypes, strict=True)
        ],
        terminations=np.array(terminations)[kept],
        truncations=np.array(truncations)[kept],
    )


def _check_not_diverged(samples: Sequence[np.ndarray]) -> None:
    for array in samples:
        if first_unusable_row(array) is not None:
            raise FloatingPointError(
                "Training has diverged: the policy's action is NaN or infinite, and was not sent to the env. "
                "Start again with a lower learning_rate."
            )
