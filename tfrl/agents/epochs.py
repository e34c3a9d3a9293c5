"""The loop of epochs, validation and callbacks, which is the same for every algorithm."""

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import keras

from tfrl.agents.columns import report_epoch
from tfrl.agents.position import Position, ResumingCallback
from tfrl.agents.progress import Progress
from tfrl.agents.validation import ComparingCallback, Validation
from tfrl.backend import optimizers
from tfrl.backend.engine import Engine
from tfrl.backend.private import pop_restored_epoch
from tfrl.core import InputError
from tfrl.core.rate_decay import rate_share
from tfrl.learners.trainer import Trainer
from tfrl.runtime import Actor


class Trainee(NamedTuple):
    """What the loop needs of an agent, whose optimizer is built."""

    model: keras.Model
    """Is handed to the callbacks."""
    engine: Engine
    decays: Callable[[], bool]
    """Whether the learning rate falls to 0 at the end. A backup has a say in that."""
    dead_units: Callable[[], float]

    def figures(self) -> dict[str, float]:
        """Returns what is logged once an epoch."""
        figures = optimizers.figures(self.model.optimizer) | {"dead_units": self.dead_units()}
        return figures | {"learning_rate": figures["learning_rate"] * self.engine.rate_share}


def run_epochs(
    trainee: Trainee,
    trainer: Trainer,
    updates: list[int],
    initial_epoch: int,
    validation: Validation,
    callbacks: Sequence[keras.callbacks.Callback] | None,
    verbose: int | str,
) -> keras.callbacks.History:
    """`updates` has the number of updates in each epoch."""
    model, given = trainee.model, keras.tree.flatten(callbacks or [])
    backups = [each for each in given if isinstance(each, ResumingCallback)]
    others, position = [each for each in given if each not in backups], Position()

    def release_envs() -> None:
        if validation.envs is not None and validation.envs.origin is trainer.env:
            trainer.restart()

    def scores_of(actor: Actor) -> dict[str, float]:
        scores = validation.played(actor)
        release_envs()
        return {f"val_{name}": value for name, value in scores.items()}

    with contextlib.closing(Progress(verbose, validation.info_keys)) as progress, contextlib.ExitStack() as stack:
        listeners = keras.callbacks.CallbackList(
            [*others, progress, keras.callbacks.History(), *backups],
            model=model,
            verbose=progress.verbose,
            epochs=len(updates),
            steps=updates[0],
            validates=validation.envs is not None,
            scores=bool(validation.scorers),
        )
        model.stop_training = False
        pop_restored_epoch(model)
        averages = optimizers.Averages(model.optimizer)
        for callback in (each for each in others if isinstance(each, ComparingCallback) and validation.envs):
            callback.scores_of = scores_of
            stack.callback(delattr, callback, "scores_of")
        for backup in backups:
            stack.enter_context(backup.guarding(others, position, trainer.fingerprint))
        ends = [count * trainer.steps_per_update for count in itertools.accumulate(updates, initial=0)]
        position.epoch, position.steps = initial_epoch, ends[min(initial_epoch, len(updates))]
        listeners.on_train_begin()
        averages.start()
        if restored := pop_restored_epoch(model):
            position.epoch, position.steps = restored, ends[min(restored, len(updates))]
        ends = [end for end in ends if end > position.steps and not position.stopped]
        trainer.plan(ends[-1] - position.steps if ends else 0)
        progress.plan(position.steps, max(ends, default=0), trainer)
        decay_ends = ends[-1] if ends and trainee.decays() else None
        stack.callback(setattr, trainee.engine, "rate_share", 1.0)
        _check_apart(validation.info_keys, trainee.figures())  # This also compiles them before the first env step.
        trainer.restart()
        logs: dict[str, float] = {}
        for epoch, end in enumerate(ends, position.epoch):
            position.epoch = epoch
            listeners.on_epoch_begin(epoch)
            logs = _train_epoch(trainee, trainer, position, end, listeners, decay_ends)
            logs = trainee.figures() | logs
            if validation.is_due(epoch) and math.isfinite(logs["loss"]):
                listeners.on_test_begin()
                scores = validation.scores()
                listeners.on_test_end(scores)
                logs |= {f"val_{name}": value for name, value in scores.items()}
                release_envs()
            logs = {name: float(value) for name, value in logs.items()}
            for callback in listeners.callbacks:
                report_epoch(callback, epoch, logs)
            if model.stop_training or position.steps >= ends[-1]:
                break
        averages.finish()
        listeners.on_train_end(logs)
    return model.history


def _train_epoch(
    trainee: Trainee,
    trainer: Trainer,
    position: Position,
    end: int,
    listeners: keras.callbacks.CallbackList,
    decay_ends: int | None,
) -> dict[str, float]:
    """Returns the epoch's means. As in Keras, callbacks get the means so far after each batch."""
    model = trainee.model
    model.reset_metrics()
    totals: dict[str, float] = {}
    started, taken = time.perf_counter(), 0
    for done in itertools.count(1):
        if decay_ends:
            trainee.engine.rate_share = rate_share(position.steps / decay_ends)
        listeners.on_train_batch_begin(done - 1)
        totals = {name: totals.get(name, 0.0) + value for name, value in trainer.update().items()}
        taken += trainer.latest_steps
        position.steps += trainer.latest_steps
        position.ending = position.steps >= end
        logs = {
            **{name: total / done for name, total in totals.items()},
            "env_steps": model.env_steps,
            "steps_per_second": taken / (time.perf_counter() - started),
        }
        scores = trainer.scores(new_epoch=done == 1)
        _check_apart(scores, logs)
        logs |= scores
        for callback in listeners.callbacks:  # The list itself would take longer over the logs than a small update.
            callback.on_train_batch_end(done - 1, logs)
        if model.stop_training or position.ending:
            break
    position.ending = True
    return logs


def _check_apart(info_keys: Collection[str], logs: Collection[str]) -> None:
    for name in info_keys:
        if name in logs:
            raise InputError(f"info_keys has {name!r}, which the agent logs itself. Rename it in the env's info.")
