"""Collecting steps without an agent."""

import numpy as np

from tfrl.core.noise import NoiseShape, draw_actions
from tfrl.envs.source import LocalSource, PolicyShape


def source_on(envs, sampler=None, *, state_size=0, random=None):
    """Returns a seeded source. Without a sampler, it takes legal actions at random."""
    random = random or np.random.default_rng(0)
    sampler = sampler or (lambda *inputs: draw_actions(envs.spaces, inputs, random))
    source = LocalSource(envs, lambda: sampler, PolicyShape(envs.spaces, NoiseShape(1), state_size))
    source.restart(random)
    return source


def rollout_of(source, steps):
    (rollout,) = source.rollouts(steps, may_lag=False)
    return rollout.transitions
