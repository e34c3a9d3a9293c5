"""A device's side of `fit`: one env, and a history of its own. It needs Gymnasium."""

import math
from collections.abc import Callable

from tfrl.core import InputError
from tfrl.envs.factory import EnvSource, open_envs
from tfrl.envs.source import LocalSource, PolicyShape
from tfrl.learners.learner import Figures, Learner, Training
from tfrl.learners.loop import DEFAULT_EPOCHS, Loop, RunLength
from tfrl.runtime.learning.plan import Plan


class _DeviceLoop(Loop):
    """Gives each epoch's logs to `report`."""

    def __init__(
        self, learner: Learner, training: Training, updates: list[int], report: Callable[[Figures], None]
    ) -> None:
        super().__init__(learner, training, updates)
        self._report = report

    def on_epoch_end(self, logs: Figures) -> None:
        self._report(logs)


def fit(
    learner: Learner,
    plan: Plan,
    env: EnvSource,
    steps: int,
    max_episode_steps: int | None,
    counts: Callable[[], Figures],
    verbose: bool,
) -> dict[str, list[float]]:
    """Returns the logs of each tenth of the steps. A tenth whose updates were all discarded has NaN for their logs."""
    model, length = learner.model, RunLength(steps, DEFAULT_EPOCHS, None, 0)
    history: dict[str, list[float]] = {}

    def report(logs: Figures) -> None:
        for name, value in (dict.fromkeys(plan.logs, math.nan) | logs | counts()).items():
            history.setdefault(name, []).append(value)
        if verbose:
            print(f"{loop.position.steps:,} of {steps:,} steps: return {logs['episode_return']:.4g}")

    with open_envs(env, spaces=model.spaces, max_episode_steps=max_episode_steps, exact=True) as envs:
        if envs.size > 1:
            raise InputError(f"A device learns from one env and one agent, but this env runs {envs.size}. Give one.")
        training = learner.in_envs(LocalSource(envs, lambda: model.sample, PolicyShape(model.spaces, model.noise, 0)))
        loop = _DeviceLoop(learner, training, length.updates_by_epoch(training.steps_per_update), report)
        loop.run(decays=plan.decays)
    return history
