"""The loop of `fit` on a device. It needs Gymnasium."""

import math
from collections.abc import Callable

import numpy as np

from tfrl.core import InputError
from tfrl.core.rate_decay import rate_share
from tfrl.envs.factory import EnvSource, open_envs
from tfrl.envs.source import LocalSource, PolicyShape
from tfrl.runtime.learning.learners import EnvLearner, Lesson

_PARTS = 10


def fit(
    learner: EnvLearner,
    learn: Callable[[Lesson], dict[str, float]],
    counts: Callable[[], dict[str, float]],
    env: EnvSource,
    steps: int,
    max_episode_steps: int | None,
    random: np.random.Generator,
    verbose: bool,
) -> dict[str, list[float]]:
    """A figure that a part lacks, such as the return where no episode ended, is NaN."""
    graph, taken = learner.graph, 0
    history: dict[str, list[float]] = {name: [] for name in (*counts(), "episode_return", *learner.plan.logs)}
    with open_envs(env, spaces=learner.spaces, max_episode_steps=max_episode_steps, exact=True) as envs:
        if envs.size > 1:
            raise InputError(f"A device learns from one env and one agent, but this env runs {envs.size}. Give one.")
        source = LocalSource(envs, lambda: graph.sample, PolicyShape(learner.spaces, learner.noise, 0))
        source.restart(random)
        learner.restart()
        try:
            while taken < steps:
                end, updates = (taken * _PARTS // steps + 1) * steps / _PARTS, []
                while taken < end:
                    graph.rate_share = rate_share(taken / steps) if learner.plan.decays else 1.0
                    updates.append(learn(lesson := learner.collected(source, int(counts()["env_steps"]), random)))
                    taken += lesson[0]
                figures = {name: [logs[name] for logs in updates if logs] for name in learner.plan.logs}
                figures["episode_return"] = [episode.total_reward for episode in source.pop_finished()]
                latest = {
                    name: sum(each) / len(each) if each else math.nan for name, each in figures.items()
                } | counts()
                for name, value in latest.items():
                    history[name].append(value)
                if verbose:
                    print(f"{taken:,} of {steps:,} steps: return {latest['episode_return']:.4g}")
        finally:
            graph.rate_share = 1.0
    return history
