"""A device's side of `fit`: one env, and a history of its own. It needs Gymnasium."""

import math

from tfrl.core import InputError
from tfrl.envs.factory import EnvSource, open_envs
from tfrl.envs.source import LocalSource, PolicyShape
from tfrl.learners.learner import Figures, Learner
from tfrl.learners.loop import DEFAULT_EPOCHS, Loop, RunLength
from tfrl.runtime.learning.file import TrainableFile


def fit(
    learner: Learner, file: TrainableFile, env: EnvSource, steps: int, max_episode_steps: int | None, verbose: bool
) -> dict[str, list[float]]:
    """Returns the logs of each tenth of the steps. A tenth whose updates were all discarded has NaN for their logs."""
    model, length = learner.model, RunLength(steps, DEFAULT_EPOCHS, None, 0)
    history: dict[str, list[float]] = {}

    class DeviceLoop(Loop):
        def on_epoch_end(self, logs: Figures) -> None:
            for name, value in (dict.fromkeys(file.plan.logs, math.nan) | logs | file.counts()).items():
                history.setdefault(name, []).append(value)
            if verbose:
                print(f"{self.position.steps:,} of {steps:,} steps: return {logs['episode_return']:.4g}")

    with open_envs(env, spaces=model.spaces, max_episode_steps=max_episode_steps, exact=True) as envs:
        if envs.size > 1:
            raise InputError(f"A device learns from one env and one agent, but this env runs {envs.size}. Give one.")
        training = learner.in_envs(LocalSource(envs, lambda: model.sample, PolicyShape(model.spaces, model.noise, 0)))
        DeviceLoop(learner, training, length.updates_by_epoch(training.steps_per_update)).run(decays=file.plan.decays)
    return history
