"""The learner's side of the workers."""

import math
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tfrl.collection import Transitions
from tfrl.collection.source import Rollout, Source
from tfrl.envs.batch import Episode
from tfrl.errors import InputError
from tfrl.workers.worker import Assignment, Delivery, Worker

_MOST_DEATHS = 3
"""Of one worker's replacements in a row, with nothing delivered."""
_CLOSING_SECONDS, _PATIENCE = 5, 120


class _Order(NamedTuple):
    method: str
    amount: int
    options: dict[str, bool]
    weights: list[np.ndarray]
    stored_weights: Any


class _Seat:
    """One worker, or its replacement."""

    def __init__(self, envs: slice) -> None:
        self.envs = envs
        self.actor: Any = None
        self.lives = self.deaths = 0
        self.hired_at = 0.0
        self.running: list[Episode] = []


class WorkerPool(Source):
    def __init__(self, ray: Any, count: int, assignment: Assignment, weights: Callable[[], list[np.ndarray]]) -> None:
        self._ray, self._weights = ray, weights
        self._each = each = assignment.num_envs
        self.size = count * each
        try:
            self._assignment = ray.put(assignment)
        except TypeError as error:
            raise InputError(
                f"The env function cannot be sent to a worker. Let it make all that it needs itself. Ray said: {error}"
            ) from error
        # A whole CPU each where there are enough, or else equal parts of one. Asking for more would wait for ever.
        cpus = math.floor(ray.cluster_resources().get("CPU", 0))
        share = math.floor(1000 / math.ceil(count / cpus)) / 1000 if cpus else 0
        self._class = ray.remote(num_cpus=share, scheduling_strategy="SPREAD")(Worker)
        self._seats = [_Seat(slice(start, start + each)) for start in range(0, self.size, each)]
        self._pending: dict[Any, tuple[_Seat, _Order]] = {}
        self._finished: list[Episode] = []

    def restart(self, random: np.random.Generator) -> None:
        self.close()
        self._random = random
        for seat in self._seats:
            self._hire(seat)

    def close(self) -> None:
        """Gives the envs a moment to close."""
        if actors := [seat.actor for seat in self._seats if seat.actor is not None]:
            closing = [actor.close.remote() for actor in actors]
            self._ray.wait(closing, num_returns=len(closing), timeout=_CLOSING_SECONDS)
        for seat in self._seats:
            if seat.actor is not None:
                self._ray.kill(seat.actor)
            seat.actor = None
        self._pending.clear()

    def rollouts(self, steps: int, *, may_lag: bool) -> list[Rollout]:
        order = self._order("rollouts", steps, may_lag=False)
        rollouts: list[Rollout] = []
        for _ in self._seats:
            seat, done, (rollout,) = self._receive(order, again=may_lag, first=not rollouts)
            rollouts.append(Rollout(rollout.transitions, seat.envs, done.weights if may_lag else None))
        return sorted(rollouts, key=lambda rollout: rollout.envs.start)

    def rows(self, count: int | None, *, at_random: bool) -> tuple[Transitions, list[int]]:
        """Workers go on collecting while the learner learns."""
        assert count is not None
        order = self._order("rows", max(1, math.ceil(count / len(self._seats))), at_random=at_random)
        parts: list[Transitions] = []
        sources: list[int] = []
        while not parts or len(sources) < count:
            seat, _, (transitions, envs) = self._receive(order, again=True, first=not parts)
            parts.append(transitions)
            sources += [seat.lives * self.size + seat.envs.start + env for env in envs]
        return Transitions.joined(parts, axis=0), sources

    def pop_finished(self) -> list[Episode]:
        finished, self._finished = self._finished, []
        return finished

    def running(self) -> list[Episode]:
        return [episode for seat in self._seats for episode in seat.running]

    def _order(self, method: str, amount: int, **options: bool) -> _Order:
        weights = self._weights()
        return _Order(method, amount, options, weights, self._ray.put(weights))

    def _receive(self, order: _Order, *, again: bool, first: bool) -> tuple[_Seat, _Order, Any]:
        """Returns the next delivery. The first call sets idle workers going, and `again` the one that has delivered."""
        if first and not self._pending:
            for seat in self._seats:
                self._send(seat, order)
        while True:
            ready = self._next_ready()
            seat, done = self._pending.pop(ready)
            try:
                delivery: Delivery = self._ray.get(ready)
            except self._ray.exceptions.RayTaskError as error:
                raise error.cause from error
            except self._ray.exceptions.RayError as error:
                self._replace(seat, error)
                self._send(seat, order)
                continue
            seat.deaths, seat.running = 0, delivery.running
            self._finished += delivery.finished
            if again:
                self._send(seat, order)
            return seat, done, delivery.steps

    def _next_ready(self) -> Any:
        while True:
            ready, _ = self._ray.wait(list(self._pending), timeout=_PATIENCE)
            if any(not seat.running and time.monotonic() - seat.hired_at >= _PATIENCE for seat in self._seats):
                message = f"A worker has delivered nothing in its first {_PATIENCE} s."
                warnings.warn(f"{message} If `ray status` shows no free CPU, lower workers.", stacklevel=1)
            if ready:
                return ready[0]

    def _send(self, seat: _Seat, order: _Order) -> None:
        task = seat.actor.collect.remote(order.stored_weights, order.method, order.amount, order.options)
        self._pending[task] = seat, order

    def _hire(self, seat: _Seat) -> None:
        seat.actor = self._class.remote(self._assignment, self._random.spawn(1)[0])
        seat.lives, seat.hired_at = seat.lives + 1, time.monotonic()

    def _replace(self, seat: _Seat, error: Exception) -> None:
        seat.deaths += 1
        if seat.deaths > _MOST_DEATHS:
            raise RuntimeError(
                f"A worker died {seat.deaths} times before it delivered a step. Run with workers=0 to see why, and "
                "check that each machine has tfrl and the env's packages."
            ) from error
        warnings.warn("A worker died and is being replaced. Its episodes in progress are lost.", stacklevel=1)
        self._ray.kill(seat.actor)
        self._hire(seat)
