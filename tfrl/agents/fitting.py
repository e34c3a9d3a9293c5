"""Keras's side of `fit`: callbacks, validation and the history, around the loop that a device runs too."""

import contextlib
import inspect
import math
import warnings
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any

import keras

from tfrl.agents.progress import Progress
from tfrl.agents.validation import ComparingCallback, Validation
from tfrl.backend import optimizers
from tfrl.backend.private import pop_restored_epoch
from tfrl.core import InputError, internal, suggest
from tfrl.envs.fingerprint import Fingerprint
from tfrl.learners.learner import Figures, Training
from tfrl.learners.loop import Loop, Position, check_apart
from tfrl.runtime import Actor

if TYPE_CHECKING:
    from tfrl.agents.agent import Agent

_FORMULA_STARTS = "=", "+", "-", "@", "\t", "\r"


class ResumingCallback(keras.callbacks.Callback):
    """A callback that saves and restores the run. `fit` calls it after all the others."""

    @internal
    def prepare(self, model: "Agent") -> None:
        """Called before `fit` has made anything from the agent's networks, which a restored run may need otherwise."""

    @internal
    def guarding(
        self, others: Sequence[keras.callbacks.Callback], position: Position, fingerprint: Callable[[], Fingerprint]
    ) -> contextlib.AbstractContextManager[None]:
        """Returns the context within which `fit` runs its epochs. `on_train_begin` may then change the position."""
        raise NotImplementedError


class KerasLoop(Loop):
    """Runs one call of an agent's `fit`, and reports to Keras callbacks, for which a batch is one update."""

    def __init__(self, agent: "Agent", training: Training, updates: list[int], validation: Validation) -> None:
        super().__init__(agent.learner, training, updates, validation.info_keys, seeks_rewards=agent.needs_rewards())
        self._agent, self._validation = agent, validation
        self._params = {"epochs": len(updates), "steps": updates[0]}
        self._logs: Figures = {}

    def fit(
        self,
        callbacks: Sequence[keras.callbacks.Callback] | None,
        initial_epoch: int,
        verbose: int | str,
        fingerprint: Callable[[], Fingerprint],
    ) -> keras.callbacks.History:
        """Returns the history. `fingerprint` describes the envs or episodes, by which a backup knows its run."""
        agent, validation, given = self._agent, self._validation, keras.tree.flatten(callbacks or [])
        backups = [each for each in given if isinstance(each, ResumingCallback)]
        others = [each for each in given if each not in backups]
        with contextlib.ExitStack() as stack:
            progress = stack.enter_context(contextlib.closing(Progress(verbose, validation.info_keys, self.position)))
            self._callbacks = keras.callbacks.CallbackList(
                [*others, progress, keras.callbacks.History(), *backups],
                model=agent,
                verbose=progress.verbose,
                validates=validation.envs is not None,
                scores=bool(validation.scorers),
                **self._params,
            )
            agent.stop_training = False
            pop_restored_epoch(agent)
            averages = optimizers.Averages(agent.optimizer)
            for callback in (each for each in others if isinstance(each, ComparingCallback) and validation.envs):
                callback.scores_of = self._scores_of
                stack.callback(delattr, callback, "scores_of")
            for backup in backups:
                stack.enter_context(backup.guarding(others, self.position, fingerprint))
            self.skip_to(initial_epoch)
            self._callbacks.on_train_begin()
            averages.start()
            if restored := pop_restored_epoch(agent):
                self.skip_to(restored)
            progress.plan(self.ends)
            check_apart(validation.info_keys, self._figures())  # This also compiles them before the first env step.
            self.run(decays=agent.rate_rules(callbacks).decays())
            averages.finish()
            self._callbacks.on_train_end(self._logs)
        self._warn_over_limit(agent.history.history)
        return agent.history

    def _warn_over_limit(self, history: dict[str, list[float]]) -> None:
        name = "val_episode_cost" if "val_episode_cost" in history else "episode_cost"
        if (limit := self._agent.cost_rule().limit) is None or not (costs := history.get(name)):
            return
        if min(costs) > limit:
            message = f"This run never met cost_limit={limit:g}: its lowest {name} was {min(costs):.4g}."
            warnings.warn(f"{message} Train for longer, or check that any policy can meet it.", stacklevel=1)
        elif costs[-1] > limit:
            message = f"This run ended over cost_limit={limit:g}, with {name} at {costs[-1]:.4g}."
            warnings.warn(f"{message} ExportBest keeps the best policy that was within it.", stacklevel=1)

    def is_stopped(self) -> bool:
        return self._agent.stop_training

    def on_epoch_begin(self) -> None:
        self._callbacks.on_epoch_begin(self.position.epoch)
        self._agent.reset_metrics()

    def on_update_begin(self, index: int) -> None:
        self._callbacks.on_train_batch_begin(index)

    def on_update_end(self, index: int, logs: Figures) -> None:
        for callback in self._callbacks.callbacks:  # The list itself takes longer over the logs than a small update.
            callback.on_train_batch_end(index, logs)

    def on_epoch_end(self, logs: Figures) -> None:
        logs, epoch = self._figures() | logs, self.position.epoch
        if self._validation.is_due(epoch) and math.isfinite(logs["loss"]):
            self._callbacks.on_test_begin()
            scores = self._validation.scores()
            self._callbacks.on_test_end(scores)
            logs |= self._after_validation(scores)
        self._logs = {name: float(value) for name, value in logs.items()}
        for callback in self._callbacks.callbacks:
            report_epoch(callback, epoch, self._logs)

    def _figures(self) -> Figures:
        """Returns what is logged once an epoch."""
        agent = self._agent
        figures = optimizers.figures(agent.optimizer) | {"dead_units": agent.measure_dead_units()}
        return figures | {"learning_rate": figures["learning_rate"] * agent.learner.model.rate_share}

    def _scores_of(self, actor: Actor) -> Figures:
        return self._after_validation(self._validation.played(actor))

    def _after_validation(self, scores: Figures) -> Figures:
        """Names the scores. If the validation has used the training env, training begins a new episode there."""
        envs, source = self._validation.envs, self.training.source
        if envs is not None and source is not None and envs.origin is source.origin:
            self.restart()
        return {f"val_{name}": value for name, value in scores.items()}


def report_epoch(callback: keras.callbacks.Callback, epoch: int, logs: dict[str, Any]) -> None:
    """Calls `on_epoch_end`. A `CSVLogger` gets harmless names for those that an env's info may have brought."""
    if isinstance(callback, keras.callbacks.CSVLogger):
        logs = {_column(name): value for name, value in logs.items()}
    callback.on_epoch_end(epoch, logs)


def _column(name: str) -> str:
    """The logger has a column `epoch` of its own, and a spreadsheet takes what follows an apostrophe for text."""
    if name == "epoch":
        return "info_epoch"
    return f"'{name}" if name.startswith(_FORMULA_STARTS) else name


def with_keyword(fit: Callable[..., Any], name: str) -> inspect.Signature:
    """Returns the signature that `help` shows for a `fit` that passes all else on to this one."""
    agent, env, steps, *keywords = (signature := inspect.signature(fit)).parameters.values()
    added = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None)
    return signature.replace(parameters=[agent, env, steps, added, *keywords])


def refuse_unknown_arguments(
    unknown: Collection[str], fit: Callable[..., Any], settings: Collection[str], instead: dict[str, str], what: str
) -> None:
    """Refuses the first keyword that `fit` lacks. `instead` has advice for some names, and `what` begins the error."""
    for name in unknown:
        advice = instead.get(name) or suggest(name, inspect.signature(fit).parameters.keys() - {"self", "unknown"})
        if name in settings:
            advice = f"It is a setting: give {name} to the agent's constructor."
        raise InputError(f"{what} has no argument {name!r}. {advice}")
