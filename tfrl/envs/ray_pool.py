"""The learner's side of the workers."""

import math
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tfrl.core import InputError, Transitions
from tfrl.envs.batch import Episode
from tfrl.envs.opening import open_envs
from tfrl.envs.ray_capacity import cpus_per_worker
from tfrl.envs.ray_worker import Assignment, Delivery, Worker
from tfrl.envs.source import Rollout, Source

_MOST_DEATHS = 3
"""Of one worker's replacements in a row, with nothing delivered."""
_CLOSING_SECONDS, _SLOW_START_SECONDS = 5, 120


class _Request(NamedTuple):
    """What a worker is to collect, and with which weights."""

    method: str
    amount: int
    options: dict[str, bool]
    weights: list[np.ndarray]
    stored_weights: Any


class _WorkerSlot:
    """A share of the envs, and the worker that has it now."""

    def __init__(self, envs: slice) -> None:
        self.envs = envs
        self.actor: Any = None
        self.starts = self.deaths_in_a_row = 0
        self.started_at = 0.0
        self.running: list[Episode] = []


class WorkerPool(Source):
    def __init__(self, ray: Any, count: int, assignment: Assignment, weights: Callable[[], list[np.ndarray]]) -> None:
        self._ray, self._weights, self._env = ray, weights, assignment.env
        each = assignment.num_envs
        self.size = count * each
        self._assignment = _stored(ray, assignment)
        self._actor_class = ray.remote(num_cpus=cpus_per_worker(ray, count), scheduling_strategy="SPREAD")(Worker)
        self._slots = [_WorkerSlot(slice(start, start + each)) for start in range(0, self.size, each)]
        self._pending: dict[Any, tuple[_WorkerSlot, _Request]] = {}
        self._finished: list[Episode] = []

    def restart(self, random: np.random.Generator) -> None:
        self.close()
        self._random = random
        for slot in self._slots:
            self._start_worker(slot)

    def example_env(self) -> Any:
        with open_envs(self._env) as envs:
            return envs.first

    def close(self) -> None:
        """Gives the envs a moment to close."""
        if actors := [slot.actor for slot in self._slots if slot.actor is not None]:
            closing = [actor.close.remote() for actor in actors]
            self._ray.wait(closing, num_returns=len(closing), timeout=_CLOSING_SECONDS)
        for slot in self._slots:
            if slot.actor is not None:
                self._ray.kill(slot.actor)
            slot.actor = None
        self._pending.clear()

    def rollouts(self, steps: int, *, may_lag: bool) -> list[Rollout]:
        request = self._request("rollouts", steps, may_lag=False)
        rollouts: list[Rollout] = []
        for _ in self._slots:
            slot, answered, (rollout,) = self._receive(request, again=may_lag, first=not rollouts)
            rollouts.append(Rollout(rollout.transitions, slot.envs, answered.weights if may_lag else None))
        return sorted(rollouts, key=lambda rollout: rollout.envs.start)

    def rows(self, count: int | None, *, at_random: bool) -> tuple[Transitions, list[int]]:
        """Workers go on collecting while the learner learns."""
        assert count is not None
        request = self._request("rows", max(1, math.ceil(count / len(self._slots))), at_random=at_random)
        parts: list[Transitions] = []
        sources: list[int] = []
        while not parts or len(sources) < count:
            slot, _, (transitions, envs) = self._receive(request, again=True, first=not parts)
            parts.append(transitions)
            sources += [slot.starts * self.size + slot.envs.start + env for env in envs]
        return Transitions.joined(parts, axis=0), sources

    def pop_finished(self) -> list[Episode]:
        finished, self._finished = self._finished, []
        return finished

    def running(self) -> list[Episode]:
        return [episode for slot in self._slots for episode in slot.running]

    def _request(self, method: str, amount: int, **options: bool) -> _Request:
        weights = self._weights()
        return _Request(method, amount, options, weights, self._ray.put(weights))

    def _receive(self, request: _Request, *, again: bool, first: bool) -> tuple[_WorkerSlot, _Request, Any]:
        """Returns the next delivery. The first call sets idle workers going, and `again` the one that has delivered."""
        if first and not self._pending:
            for slot in self._slots:
                self._send(slot, request)
        while True:
            ready = self._next_ready()
            slot, answered = self._pending.pop(ready)
            try:
                delivery: Delivery = self._ray.get(ready)
            except self._ray.exceptions.RayTaskError as error:
                raise error.cause from error
            except self._ray.exceptions.RayError as error:
                self._replace(slot, error)
                self._send(slot, request)
                continue
            slot.deaths_in_a_row, slot.running = 0, delivery.running
            self._finished += delivery.finished
            if again:
                self._send(slot, request)
            return slot, answered, delivery.steps

    def _next_ready(self) -> Any:
        while True:
            ready, _ = self._ray.wait(list(self._pending), timeout=_SLOW_START_SECONDS)
            long_ago = time.monotonic() - _SLOW_START_SECONDS
            if any(not slot.running and slot.started_at <= long_ago for slot in self._slots):
                message = f"A worker has delivered nothing in its first {_SLOW_START_SECONDS} s."
                warnings.warn(f"{message} If `ray status` shows no free CPU, lower workers.", stacklevel=1)
            if ready:
                return ready[0]

    def _send(self, slot: _WorkerSlot, request: _Request) -> None:
        task = slot.actor.collect.remote(request.stored_weights, request.method, request.amount, request.options)
        self._pending[task] = slot, request

    def _start_worker(self, slot: _WorkerSlot) -> None:
        slot.actor = self._actor_class.remote([self._assignment], self._random.spawn(1)[0])
        slot.starts, slot.started_at = slot.starts + 1, time.monotonic()

    def _replace(self, slot: _WorkerSlot, error: Exception) -> None:
        slot.deaths_in_a_row += 1
        if slot.deaths_in_a_row > _MOST_DEATHS:
            raise RuntimeError(
                f"A worker died {slot.deaths_in_a_row} times before it delivered a step. Run with workers=0 to see "
                "why, and check that each machine has tfrl and the env's packages."
            ) from error
        warnings.warn("A worker died and is being replaced. Its episodes in progress are lost.", stacklevel=1)
        self._ray.kill(slot.actor)
        self._start_worker(slot)


def _stored(ray: Any, assignment: Assignment) -> Any:
    """Returns a reference to the assignment in Ray's object store."""
    try:
        return ray.put(assignment)
    except ray.exceptions.RayError:
        raise
    except Exception as error:  # Each thing that cannot be pickled fails with a class of its own.
        raise InputError(
            "The env function cannot be sent to a worker, because it uses something that cannot be pickled, such as "
            "a lock, an open file or a connection. Let it make all that it needs itself. The cause: "
            f"{error.__cause__ or error}"
        ) from error
