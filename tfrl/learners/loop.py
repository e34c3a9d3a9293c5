"""The loop of epochs, which is the same for every algorithm, in Keras and on a device."""

import dataclasses
import itertools
import math
import time
import warnings
from collections.abc import Collection, Sequence

from tfrl.core import InputError, whole_number
from tfrl.envs.scores import mean_scores
from tfrl.envs.source import Source
from tfrl.learners.early_failure import EarlyFailureWatch
from tfrl.learners.learner import Figures, Learner, Training

DEFAULT_EPOCHS = 10
LONGEST_DEFAULT_EPOCH = 100_000
MOST_EPOCHS = 10**7
_DECAYING_SHARE = 0.5
"""The last share of a run's steps, over which the learning rate falls to 0."""


def decayed_share(progress: float) -> float:
    """Returns the share of the learning rate that is left when this share of a run is done."""
    return min(1.0, (1 - progress) / _DECAYING_SHARE)


def checked_epochs(epochs: object) -> int:
    """Refuses a huge number of epochs, which would fill the memory because all are planned before the first."""
    if (count := whole_number("epochs", epochs)) > MOST_EPOCHS:
        raise InputError(f"The run has {count:,} epochs, but at most {MOST_EPOCHS:,} are allowed. Give fewer epochs.")
    return count


class RunLength:
    """The length of a call of `fit`, as its arguments give it."""

    def __init__(self, steps: int | None, epochs: int | None, steps_per_epoch: int | None, initial_epoch: int) -> None:
        if (steps is None) == (steps_per_epoch is None):
            raise InputError("fit needs either steps, as in fit(env, steps=100_000), or steps_per_epoch and epochs.")
        self._each_epoch = steps is None
        self._steps = (
            whole_number("steps_per_epoch", steps_per_epoch) if steps is None else whole_number("steps", steps)
        )
        self._epochs = None if epochs is None else whole_number("epochs", epochs)
        self.initial_epoch = whole_number("initial_epoch", initial_epoch, minimum=0)

    def updates_by_epoch(self, steps_per_update: int) -> list[int]:
        """Returns the number of updates in each epoch. `steps` is never cut into more epochs than it has updates."""
        updates = math.ceil(self._steps / steps_per_update)
        if self._each_epoch:
            updates *= self._epochs or 1
        longest = max(1, LONGEST_DEFAULT_EPOCH // steps_per_update)
        default = 1 if self._each_epoch else max(DEFAULT_EPOCHS, math.ceil(updates / longest))
        epochs = checked_epochs(min(updates, self._epochs or default))
        if self.initial_epoch > epochs:
            raise InputError(
                f"initial_epoch is {self.initial_epoch}, but there are only {epochs} epochs, with {updates} updates of "
                f"{steps_per_update} steps in all. Ask for more steps or epochs."
            )
        return [updates // epochs + (epoch < updates % epochs) for epoch in range(epochs)]


@dataclasses.dataclass
class Position:
    """How far a call of `fit` has come. A backup saves it, and moves it when a run is resumed.

    Attributes:
        epoch: The epoch in progress.
        steps: How many env steps are done.
        ending: Whether the epoch's steps are done, but not yet its validation and its logs.
        stopped: Whether a callback has ended the run.
    """

    epoch: int = 0
    steps: int = 0
    ending: bool = False
    stopped: bool = False


class Loop:
    """Runs one call of `fit`. A subclass reports on it from the four `on_` methods.

    Args:
        updates: The number of updates in each epoch.
        info_keys: The entries of each episode's last info whose means are logged.
        seeks_rewards: Whether the agent learns from the env's rewards, and so may learn to escape from them.
    """

    def __init__(
        self,
        learner: Learner,
        training: Training,
        updates: list[int],
        info_keys: Sequence[str] = (),
        *,
        seeks_rewards: bool = True,
    ) -> None:
        self._learner, self.training, self.position = learner, training, Position()
        self.ends = [count * training.steps_per_update for count in itertools.accumulate(updates, initial=0)]
        watch = EarlyFailureWatch() if seeks_rewards else None
        self._scores = _EpochScores(training.source, info_keys, watch, learner) if training.source else None
        self.restart()

    def restart(self) -> None:
        """Makes the next update begin new episodes, as it must after something else has used the envs."""
        self._updates = self.training.updates()

    def skip_to(self, epoch: int) -> None:
        """Counts the epochs before this one as done."""
        self.position.epoch, self.position.steps = epoch, self.ends[min(epoch, len(self.ends) - 1)]

    def run(self, *, decays: bool) -> None:
        """Runs the epochs that are left. With `decays`, the learning rate falls to 0 over the second half of all."""
        position, ends = self.position, [end for end in self.ends if end > self.position.steps]
        if position.stopped or not ends:
            return
        if (steps := ends[-1] - position.steps) < (missing := self._learner.warmup_left):
            warnings.warn(
                f"Nothing will be learned in these {steps:,} steps: the replay buffer needs {missing:,} more first. "
                "Train for longer, lower warmup_steps, or use replay.add.",
                stacklevel=1,
            )
        try:
            for epoch, end in enumerate(ends, position.epoch):
                position.epoch = epoch
                self.on_epoch_begin()
                self.on_epoch_end(self._run_epoch(end, decays))
                if self.is_stopped() or position.steps >= ends[-1]:
                    break
        finally:
            self._learner.model.rate_share = 1.0

    def _run_epoch(self, end: int, decays: bool) -> Figures:
        """Returns the means of the epoch's logs. As in Keras, `on_update_end` gets the means so far."""
        model, position = self._learner.model, self.position
        started, first_step, learned = time.perf_counter(), position.steps, 0
        totals: Figures = {}
        for index in itertools.count():
            if decays:
                model.rate_share = decayed_share(position.steps / self.ends[-1])
            if source := self.training.source:
                source.is_needed_again = position.steps + self.training.steps_per_update < self.ends[-1]
            self.on_update_begin(index)
            before = model.env_steps
            if latest := next(self._updates):  # An update that a device has discarded has no logs.
                totals = {name: totals.get(name, 0.0) + value for name, value in latest.items()}
                learned += 1
            position.steps += model.env_steps - before
            position.ending = position.steps >= end
            logs = {name: total / learned for name, total in totals.items()}
            logs["env_steps"] = model.env_steps
            logs["steps_per_second"] = (position.steps - first_step) / (time.perf_counter() - started)
            if self._scores:
                check_apart(scores := self._scores.so_far(new_epoch=not index), logs)
                logs |= scores
            self.on_update_end(index, logs)
            if position.ending or self.is_stopped():
                break
        position.ending = True
        return logs

    def is_stopped(self) -> bool:
        return False

    def on_epoch_begin(self) -> None: ...

    def on_update_begin(self, index: int) -> None: ...

    def on_update_end(self, index: int, logs: Figures) -> None: ...

    def on_epoch_end(self, logs: Figures) -> None: ...


class _EpochScores:
    """The mean return, length and infos of the episodes that the envs finish within an epoch."""

    def __init__(
        self, source: Source, info_keys: Sequence[str], watch: EarlyFailureWatch | None, learner: Learner
    ) -> None:
        self._model = learner.model
        self._source, self._info_keys, self._watch, self._episodes = source, info_keys, watch, 0
        self._means: Figures = {}

    def so_far(self, *, new_epoch: bool) -> Figures:
        """An epoch without a finished episode keeps the last means. Before any, they are those of the running ones."""
        if new_epoch:
            self._episodes = 0
        if finished := self._source.pop_finished():
            self._model.note_episodes(finished)
            if self._watch:
                self._watch.add(finished)
            self._episodes += len(finished)
            share = len(finished) / self._episodes
            for name, mean in mean_scores(finished, self._info_keys).items():
                self._means[name] = (1 - share) * self._means.get(name, 0.0) + share * mean
        scores = self._means or mean_scores(self._source.running(), ()) | dict.fromkeys(self._info_keys, 0.0)
        return {**scores, "episodes": self._episodes}


def check_apart(info_keys: Collection[str], logs: Collection[str]) -> None:
    """Refuses a key of the env's info that would overwrite one of the agent's own logs."""
    for name in info_keys:
        if name in logs:
            raise InputError(f"info_keys has {name!r}, which the agent logs itself. Rename it in the env's info.")
