"""The loop of epochs, validation and callbacks, which is the same for every algorithm."""

import contextlib
import math
import time
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from tfrl.envs.batch import EnvBatch
from tfrl.envs.opening import EnvSource, open_envs
from tfrl.errors import InputError, whole_number
from tfrl.evaluation.evaluating import MOST_ENVS, play
from tfrl.evaluation.scores import mean_scores
from tfrl.training.learner import Learner
from tfrl.training.plan import Plan
from tfrl.training.progress import Progress

DEFAULT_NUM_ENVS = 8
RATE_CALLBACKS = keras.callbacks.LearningRateScheduler, keras.callbacks.ReduceLROnPlateau


class Validation:
    """When and where the greedy policy is scored."""

    def __init__(self, env: EnvSource | None, episodes: int, frequency: int) -> None:
        self.env = env
        self.episodes = whole_number("validation_episodes", episodes)
        self.frequency = whole_number("validation_freq", frequency)


def fit(
    agent: Any,
    env: EnvSource,
    plan: Plan,
    validation: Validation,
    *,
    num_envs: int | None,
    callbacks: Sequence[keras.callbacks.Callback] | None,
    info_keys: Sequence[str],
    max_episode_steps: int | None,
    render: bool,
    verbose: int | str,
) -> keras.callbacks.History:
    with contextlib.ExitStack() as stack:

        def opened(source: EnvSource, **options: Any) -> EnvBatch:
            batch = open_envs(source, spaces=agent.spaces, max_episode_steps=max_episode_steps, **options)
            return stack.enter_context(batch)

        progress = stack.enter_context(contextlib.closing(Progress(verbose)))
        envs = opened(
            env, num_envs=num_envs, default_num_envs=DEFAULT_NUM_ENVS, render_mode="human" if render else None
        )
        validation_envs = None
        if validation.env is not None:
            validation_envs = opened(validation.env, default_num_envs=min(validation.episodes, MOST_ENVS))
        learner = agent._learner(envs)
        updates = plan.updates_by_epoch(learner.steps_per_update)
        listeners = keras.callbacks.CallbackList(
            [*keras.tree.flatten(callbacks or []), progress],
            add_history=True,
            model=agent,
            verbose=progress.verbose,
            epochs=len(updates),
            steps=updates[0],
            validates=validation_envs is not None,
        )

        agent.stop_training = False
        agent._initial_epoch = None
        agent._build_optimizer()
        listeners.on_train_begin()
        first = agent._initial_epoch or plan.initial_epoch  # Keras's BackupAndRestore has just set it.
        progress.expect(sum(updates[first:]), learner.steps_per_update)
        learner.expect(sum(updates[first:]) * learner.steps_per_update)
        learner.restart()
        scores = _TrainingScores(envs, info_keys)
        logs: dict[str, float] = {}
        for epoch in range(first, len(updates)):
            listeners.on_epoch_begin(epoch)
            logs = _train_epoch(agent, learner, updates[epoch], scores, listeners)
            if validation_envs and (epoch + 1) % validation.frequency == 0 and math.isfinite(logs["loss"]):
                logs |= _validate(agent, validation_envs, validation.episodes, info_keys, listeners)
                if validation_envs.origin is envs.origin:
                    learner.restart()
            listeners.on_epoch_end(epoch, logs)
            if agent.stop_training:
                break
        agent.optimizer.finalize_variable_values(agent._learnable_variables())
        listeners.on_train_end(logs)
    return agent.history


class _TrainingScores:
    """The means over an epoch's episodes, with something finite to say when it has none."""

    def __init__(self, envs: EnvBatch, info_keys: Sequence[str]) -> None:
        self._envs = envs
        self._info_keys = info_keys
        self._latest: dict[str, float] = {}
        self.start_epoch()

    def start_epoch(self) -> None:
        self._count = 0

    def refresh(self) -> dict[str, float]:
        if finished := self._envs.pop_finished():
            self._count += len(finished)
            share = len(finished) / self._count
            for name, mean in mean_scores(finished, self._info_keys).items():
                self._latest[name] = (1 - share) * self._latest.get(name, 0.0) + share * mean
        scores = self._latest or mean_scores(self._envs.running(), ()) | dict.fromkeys(self._info_keys, 0.0)
        return {**scores, "episodes": self._count}


def _train_epoch(
    agent: Any, learner: Learner, updates: int, scores: _TrainingScores, listeners: keras.callbacks.CallbackList
) -> dict[str, float]:
    """Returns the epoch's means. As in Keras, callbacks get the means so far after each batch."""
    scores.start_epoch()
    agent.reset_metrics()
    totals: dict[str, float] = {}
    started = time.perf_counter()
    for done in range(1, updates + 1):
        listeners.on_train_batch_begin(done - 1)
        totals = {name: totals.get(name, 0.0) + value for name, value in learner.update().items()}
        logs = {
            **{name: total / done for name, total in totals.items()},
            "env_steps": agent.env_steps,
            "steps_per_second": done * learner.steps_per_update / (time.perf_counter() - started),
        }
        for name, score in scores.refresh().items():
            if name in logs:
                raise InputError(f"info_keys has {name!r}, which the agent logs itself. Rename it in the env's info.")
            logs[name] = score
        for (
            callback
        ) in listeners.callbacks:  # The list itself would spend longer on the logs than a small update takes.
            callback.on_train_batch_end(done - 1, logs)
        if agent.stop_training:
            break
    return logs


def _validate(
    agent: Any, envs: EnvBatch, episodes: int, info_keys: Sequence[str], listeners: keras.callbacks.CallbackList
) -> dict[str, float]:
    listeners.on_test_begin()
    # Far from the small seeds that people evaluate with, so that choosing the best epoch does not flatter that score.
    seed = int(np.random.default_rng(agent.seed).integers(2**20, 2**30))
    scores = mean_scores(play(agent, envs, episodes, deterministic=True, seed=seed), info_keys)
    listeners.on_test_end(scores)
    return {f"val_{name}": value for name, value in scores.items()}
