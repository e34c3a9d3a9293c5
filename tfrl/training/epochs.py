"""The loop of epochs, validation and callbacks, which is the same for every algorithm."""

import abc
import contextlib
import itertools
import math
import time
from collections.abc import Sequence
from typing import Any

import keras

from tfrl.callbacks.backup import Backup, Position
from tfrl.callbacks.columns import report_epoch
from tfrl.errors import InputError
from tfrl.training.optimizers import Averages, learning_rate_of
from tfrl.training.progress import Progress
from tfrl.training.validation import Validation


class Course(abc.ABC):
    """Where an agent's steps come from during one call of `fit`, and how it learns from them."""

    steps_per_update: int
    """What epochs are planned in."""
    steps_of_update: int
    """What the latest update took. That is more where it waits for the end of an episode."""

    @abc.abstractmethod
    def restart(self) -> None:
        """Gets ready for the first update, or for the next after something else has used its envs."""

    @abc.abstractmethod
    def update(self) -> dict[str, float]:
        """Learns from more steps, and returns the logs."""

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
    given = keras.tree.flatten(callbacks or [])
    backups = [each for each in given if isinstance(each, Backup)]
    others, position = [each for each in given if each not in backups], Position()
    with contextlib.closing(Progress(verbose, validation.info_keys)) as progress, contextlib.ExitStack() as stack:
        listeners = keras.callbacks.CallbackList(
            [*others, progress, keras.callbacks.History(), *backups],
            model=agent,
            verbose=progress.verbose,
            epochs=len(updates),
            steps=updates[0],
            validates=validation.envs is not None,
        )
        agent.stop_training = False
        agent._initial_epoch = None
        agent._build_optimizer()
        averages = Averages(agent.optimizer)
        for backup in backups:
            stack.enter_context(backup._guarding(agent, others, position))
        ends = [count * course.steps_per_update for count in itertools.accumulate(updates, initial=0)]
        position.epoch, position.steps = initial_epoch, ends[min(initial_epoch, len(updates))]
        listeners.on_train_begin()
        averages.start()
        if agent._initial_epoch:  # Keras's BackupAndRestore has just set it.
            position.epoch, position.steps = agent._initial_epoch, ends[min(agent._initial_epoch, len(updates))]
        ends = [end for end in ends if end > position.steps and not position.stopped]
        course.expect(ends[-1] - position.steps if ends else 0)
        progress.expect(position.steps, max(ends, default=0), course)
        course.restart()
        logs: dict[str, float] = {}
        for epoch, end in enumerate(ends, position.epoch):
            position.epoch = epoch
            listeners.on_epoch_begin(epoch)
            logs = _train_epoch(agent, course, position, end, listeners)
            logs.setdefault("learning_rate", learning_rate_of(agent.optimizer))
            if validation.is_due(epoch) and math.isfinite(logs["loss"]):
                listeners.on_test_begin()
                scores = validation.scores()
                listeners.on_test_end(scores)
                logs |= {f"val_{name}": value for name, value in scores.items()}
                if course.shares_envs_with(validation):
                    course.restart()
            logs = {name: float(value) for name, value in logs.items()}
            for callback in listeners.callbacks:
                report_epoch(callback, epoch, logs)
            if agent.stop_training or position.steps >= ends[-1]:
                break
        averages.finish()
        listeners.on_train_end(logs)
    return agent.history


def _train_epoch(
    agent: Any, course: Course, position: Position, end: int, listeners: keras.callbacks.CallbackList
) -> dict[str, float]:
    """Returns the epoch's means. As in Keras, callbacks get the means so far after each batch."""
    agent.reset_metrics()
    totals: dict[str, float] = {}
    started, taken = time.perf_counter(), 0
    for done in itertools.count(1):
        listeners.on_train_batch_begin(done - 1)
        totals = {name: totals.get(name, 0.0) + value for name, value in course.update().items()}
        taken += course.steps_of_update
        position.steps += course.steps_of_update
        position.ending = position.steps >= end
        logs = {
            **{name: total / done for name, total in totals.items()},
            "env_steps": agent.env_steps,
            "steps_per_second": taken / (time.perf_counter() - started),
        }
        for name, score in course.scores(new_epoch=done == 1).items():
            if name in logs:
                raise InputError(f"info_keys has {name!r}, which the agent logs itself. Rename it in the env's info.")
            logs[name] = score
        for callback in listeners.callbacks:  # The list itself would take longer over the logs than a small update.
            callback.on_train_batch_end(done - 1, logs)
        if agent.stop_training or position.ending:
            break
    position.ending = True
    return logs
