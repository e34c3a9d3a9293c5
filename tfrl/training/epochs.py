"""The loop of epochs, validation and callbacks, which is the same for every algorithm."""

import abc
import contextlib
import math
import time
from collections.abc import Sequence
from typing import Any

import keras

from tfrl.errors import InputError
from tfrl.training.progress import Progress
from tfrl.training.validation import Validation


class Course(abc.ABC):
    """Where an agent's steps come from during one call of `fit`, and how it learns from them."""

    steps_per_update: int

    @abc.abstractmethod
    def restart(self) -> None:
        """Gets ready for the first update, or for the next after something else has used its envs."""

    @abc.abstractmethod
    def update(self) -> dict[str, float]:
        """Learns from `steps_per_update` more steps, and returns the logs."""

    def scores(self, *, new_epoch: bool) -> dict[str, float]:
        """Returns the figures of the epoch's episodes so far."""
        return {}

    def expect(self, steps: int) -> None:  # noqa: B027
        """Hears how many steps are planned."""

    def shares_envs_with(self, validation: Validation) -> bool:
        return False


def run_epochs(
    agent: Any,
    course: Course,
    updates: list[int],
    initial_epoch: int,
    validation: Validation,
    callbacks: Sequence[keras.callbacks.Callback] | None,
    verbose: int | str,
) -> keras.callbacks.History:
    """`updates` has the number of updates in each epoch."""
    with contextlib.closing(Progress(verbose)) as progress:
        listeners = keras.callbacks.CallbackList(
            [*keras.tree.flatten(callbacks or []), progress],
            add_history=True,
            model=agent,
            verbose=progress.verbose,
            epochs=len(updates),
            steps=updates[0],
            validates=validation.envs is not None,
        )
        agent.stop_training = False
        agent._initial_epoch = None
        agent._build_optimizer()
        listeners.on_train_begin()
        first = agent._initial_epoch or initial_epoch  # Keras's BackupAndRestore has just set it.
        course.expect(sum(updates[first:]) * course.steps_per_update)
        progress.expect(sum(updates[first:]), course.steps_per_update)
        course.restart()
        logs: dict[str, float] = {}
        for epoch in range(first, len(updates)):
            listeners.on_epoch_begin(epoch)
            logs = _train_epoch(agent, course, updates[epoch], listeners)
            if validation.is_due(epoch) and math.isfinite(logs["loss"]):
                listeners.on_test_begin()
                scores = validation.scores()
                listeners.on_test_end(scores)
                logs |= {f"val_{name}": value for name, value in scores.items()}
                if course.shares_envs_with(validation):
                    course.restart()
            listeners.on_epoch_end(epoch, logs)
            if agent.stop_training:
                break
        agent.optimizer.finalize_variable_values(agent._learnable_variables())
        listeners.on_train_end(logs)
    return agent.history


def _train_epoch(agent: Any, course: Course, updates: int, listeners: keras.callbacks.CallbackList) -> dict[str, float]:
    """Returns the epoch's means. As in Keras, callbacks get the means so far after each batch."""
    agent.reset_metrics()
    totals: dict[str, float] = {}
    started = time.perf_counter()
    for done in range(1, updates + 1):
        listeners.on_train_batch_begin(done - 1)
        totals = {name: totals.get(name, 0.0) + value for name, value in course.update().items()}
        logs = {
            **{name: total / done for name, total in totals.items()},
            "env_steps": agent.env_steps,
            "steps_per_second": done * course.steps_per_update / (time.perf_counter() - started),
        }
        for name, score in course.scores(new_epoch=done == 1).items():
            if name in logs:
                raise InputError(f"info_keys has {name!r}, which the agent logs itself. Rename it in the env's info.")
            logs[name] = score
        for callback in listeners.callbacks:  # The list itself would take longer over the logs than a small update.
            callback.on_train_batch_end(done - 1, logs)
        if agent.stop_training:
            break
    return logs
