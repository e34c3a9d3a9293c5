"""How a search spends its time: on trials, and then on comparing the best of them with the defaults."""

import dataclasses
import functools
import itertools
import math
import statistics
import time
from collections.abc import Callable, Collection
from concurrent import futures
from pathlib import Path

from tfrl.core import InputError
from tfrl.tuning import processes
from tfrl.tuning.space import SearchSpace
from tfrl.tuning.study import RECORD, Study, Trial
from tfrl.tuning.trial import Task

SEEDS = 3
"""The winner and the defaults each train on so many fresh seeds."""
_SHORTEST_TRIAL = 15
"""Loading Keras and compiling take most of so many seconds."""
_LEADERS, _SAVING_SECONDS, _MARGIN = 3, 5, 0.95


def plan(minutes: float, workers: int) -> tuple[float, float]:
    """Returns the seconds of one trial and of all before the confirmation. More time gives more and longer trials."""
    seconds, searching = _divide(minutes, workers)
    if seconds < _SHORTEST_TRIAL:
        enough = next(more for more in itertools.count(1) if _divide(more, workers)[0] >= _SHORTEST_TRIAL)
        raise InputError(
            f"minutes is {minutes:g}, which with workers={workers} leaves a trial {seconds:.0f} s, but it needs "
            f"{_SHORTEST_TRIAL} s. Give more minutes: {enough} will do."
        )
    return seconds, searching


def _divide(minutes: float, workers: int) -> tuple[float, float]:
    rounds = math.ceil(1.8 * math.sqrt(minutes))
    seconds = 60 * minutes / (rounds + math.ceil(2 * SEEDS / workers))
    return seconds, rounds * seconds


@dataclasses.dataclass
class Search:
    """Runs the trials that a study still lacks.

    Attributes:
        origin: The clock's reading at which the study would have begun, had it never been interrupted.
    """

    study: Study
    folder: Path
    task: Task
    submit: processes.Submit
    workers: int
    origin: float
    report: Callable[[str], None]

    def explore(self, space: SearchSpace) -> Trial | None:
        """Returns the best trial besides the defaults, if any has a score."""
        study, most = self.study, self.study.command["trials"] or math.inf

        def next_trial(running: Collection[Trial]) -> Trial | None:
            fits = self._spent() + 0.75 * study.trial_seconds <= study.search_seconds or not study.trials
            if fits and len(study.trials) + len(running) < most and not self._is_hopeless():
                return space.propose(study.trials, running, study.command["seed"])
            return None

        self._run(next_trial, study.trials, study.trial_seconds, self._bar)
        if all(trial.score is None for trial in study.trials):
            (self.folder / RECORD).unlink(missing_ok=True)  # So the corrected command can have the folder.
            cause = study.trials[0].error if study.trials else "The time ran out."
            raise InputError(f"No trial finished. Check that fit runs, or give more minutes. The cause: {cause}")
        return max(
            (each for each in study.trials if each.number and each.score is not None), key=Trial.rank, default=None
        )

    def confirm(self, winner: Trial) -> list[tuple[Trial, Trial]]:
        """Returns the winner's and the defaults' runs on each fresh seed. The two of a seed get the same time."""
        study = self.study
        study.confirmations[:] = [trial for pair in self._pairs() for trial in pair]
        seeds = {winner.seed + 1 + index for index in range(SEEDS)} - {trial.seed for trial in study.confirmations}
        queue = [Trial(*each, seed) for seed in sorted(seeds) for each in ((winner.number, winner.settings), (0, {}))]
        seconds = _MARGIN * self._left() / max(1, math.ceil(len(queue) / self.workers))
        if seconds >= study.trial_seconds / 2:  # A far shorter run would favour settings that learn quickly at first.
            seconds = min(seconds, 2 * study.trial_seconds)
            self._run(lambda _: queue.pop(0) if queue else None, study.confirmations, seconds, lambda: -math.inf)
        return self._pairs()

    def _pairs(self) -> list[tuple[Trial, Trial]]:
        runs = self.study.confirmations
        return [(own, other) for own in runs for other in runs if own.seed == other.seed and own.number > other.number]

    def _bar(self) -> float:
        """Returns the score below which a trial stops halfway: the lowest that any of the leaders had by then.

        The usual median of all trials would cut off settings that start slowly and end best, such as a long horizon.
        """
        timed = [trial for trial in self.study.trials if trial.score is not None and trial.halfway_score is not None]
        halfway = [trial.halfway_score or 0.0 for trial in sorted(timed, key=Trial.rank)[-_LEADERS:]]
        return min(halfway) if len(halfway) == _LEADERS else -math.inf

    def _is_hopeless(self) -> bool:
        return len(self.study.trials) >= max(_LEADERS, self.workers) and all(each.error for each in self.study.trials)

    def _run(
        self,
        next_trial: Callable[[Collection[Trial]], Trial | None],
        finished: list[Trial],
        seconds: float,
        bar: Callable[[], float],
    ) -> None:
        """Keeps the workers busy until there is no next trial or no time."""
        running: dict[futures.Future, Trial] = {}
        while self._left() > 0:
            while len(running) < self.workers and (trial := next_trial(running.values())):
                run = functools.partial(
                    self.task.run, settings=trial.settings, seed=trial.seed, seconds=seconds, bar=bar()
                )
                running[self.submit(processes.packed(run), 1.25 * seconds + _SHORTEST_TRIAL)] = trial
            if not running:
                return
            done, _ = futures.wait(running, min(_SAVING_SECONDS, self._left()), futures.FIRST_COMPLETED)
            for future in [each for each in running if each in done]:
                figures = {"error": repr(future.exception())} if future.exception() else future.result()
                finished.append(dataclasses.replace(running.pop(future), **figures))
                self.report(f"{time.strftime('%H:%M:%S', time.gmtime(self._spent()))} {finished[-1]}")
            self.study.spent_seconds = self._spent()
            self.study.save(self.folder)

    def _spent(self) -> float:
        return time.monotonic() - self.origin

    def _left(self) -> float:
        return 60 * self.study.command["minutes"] - self._spent()


def beats(pairs: Collection[tuple[Trial, Trial]]) -> bool:
    """Whether the first of each pair has the higher mean. A run that fails loses, unless the other fails too."""
    ranks = [(own.rank(), other.rank()) for own, other in pairs if not (own.error and other.error)]
    return bool(ranks) and statistics.fmean(own for own, _ in ranks) > statistics.fmean(other for _, other in ranks)
