"""Taking the next steps while another thread learns from the last ones."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from tfrl.core import Transitions
from tfrl.envs.scores import Episode
from tfrl.envs.source import LocalSource, Result, Rollout, Source

_HEAD_START = 0.0005
"""The seconds in which an update reaches its compiled call. Beside busy envs it would wait longer for Python's lock."""


class OverlappingSource(Source):
    """Repeats the latest request for steps during each update, with the weights from before that update.

    So the steps are exactly one update old, however fast either thread is. The envs stay on the caller's thread.

    Args:
        weights: Returns the present values of the policy's variables.
    """

    def __init__(self, source: LocalSource, weights: Callable[[], list[np.ndarray]]) -> None:
        self._source, self._weights = source, weights
        self.size, self.origin, self.fingerprint = source.size, source.origin, source.fingerprint
        self._pool, self._has_compiled = ThreadPoolExecutor(1, "tfrl-update"), False
        self._prepare: Callable[[], Callable[[], Any]] | None = None
        self._count = 0
        self._ready: list[Any] = []
        self._finished: list[Episode] = []
        self._error: BaseException | None = None

    def restart(self, random: np.random.Generator) -> None:
        if self._ready:
            self._finished += self._source.pop_finished()
            self._ready.clear()
        self._source.restart(random)

    def rollouts(self, steps: int, *, may_lag: bool) -> list[Rollout]:
        def prepare() -> Callable[[], list[Rollout]]:
            weights = self._weights()
            return lambda: [each._replace(weights=weights) for each in self._source.rollouts(steps, may_lag=False)]

        return self._take(prepare)

    def rows(self, count: int | None, *, at_random: bool) -> tuple[Transitions, list[int]]:
        self._count = max(self._count, count or 0)  # A smaller count makes up for earlier steps, and is not repeated.
        rows = self._take(lambda: functools.partial(self._source.rows, self._count, at_random=at_random))
        if at_random:  # The policy may be due to act next.
            self._prepare = None
        return rows

    def _take(self, prepare: Callable[[], Callable[[], Result]]) -> Result:
        """Returns the steps that are ready, or else takes them. `prepare` notes what an update would change."""
        self._raise_error()
        self._prepare = prepare
        return self._ready.pop() if self._ready else prepare()()

    def during(self, update: Callable[[], Result]) -> Result:
        """An env's error, or Ctrl-C, waits for the next request, so that the update is whole and is counted."""
        if self._ready or self._error or not (self._prepare and self.is_needed_again):
            return update()
        self._finished += self._source.pop_finished()
        collect, self._source.held = self._prepare(), self._source.snapshot()
        # The first update is traced, which must see Keras's settings. Each thread has its own of those.
        future = self._pool.submit(update) if self._has_compiled else None
        try:
            wait([future] if future else [], _HEAD_START)
            self._ready.append(collect())
        except BaseException as error:
            self._error = error
        self._source.held, self._has_compiled = None, True
        while future and not future.done():
            try:
                future.exception()
            except KeyboardInterrupt as error:
                self._error = error
        return future.result() if future else update()

    def _raise_error(self) -> None:
        if error := self._error:
            self._error = None
            raise error

    def close(self) -> None:
        self._pool.shutdown()
        self._raise_error()

    def example_env(self) -> Any:
        return self._source.example_env()

    def pop_finished(self) -> list[Episode]:
        """Leaves out the episodes that have ended in steps which nothing has asked for yet."""
        finished, self._finished = self._finished, []
        return finished if self._ready else finished + self._source.pop_finished()

    def running(self) -> list[Episode]:
        return self._source.running()
