"""Collecting steps in Ray's actors: what runs in each worker, and the learner's side of them."""

import contextlib
import dataclasses
import math
import time
import warnings
from collections.abc import Callable, Sequence
from operator import methodcaller
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import load_env_creator

from tfrl.core import InputError, Transitions
from tfrl.core.litert import WeightedModel
from tfrl.envs.batch import EnvBatch
from tfrl.envs.ray_cluster import cpus_per_worker
from tfrl.envs.scores import Episode
from tfrl.envs.source import LocalSource, PolicyShape, Rollout, Source

_Call = Callable[[Source], Any]
_MOST_DEATHS = 3
"""How often in a row a worker that has delivered nothing is replaced."""
_CLOSING_SECONDS, _SLOW_START_SECONDS = 5, 120


class Assignment(NamedTuple):
    """All that a worker needs to start."""

    open_envs: Callable[..., contextlib.AbstractContextManager[EnvBatch]]
    """Takes `num_envs`."""
    spec: Any
    """The id's entry in the learner's registry. A worker has not run the code that registered it."""
    num_envs: int
    model: bytes
    weight_count: int
    policy: PolicyShape


class Worker:
    """A Ray actor with some envs. It opens them at the first call, so that their errors reach the caller unchanged."""

    def __init__(self, references: list[Any], random: np.random.Generator) -> None:
        # The assignment's reference comes in a list. Ray would unpickle a bare one itself, and die if it cannot.
        (self._reference,), self._random = references, random
        self._stack = contextlib.ExitStack()
        self._source: LocalSource | None = None

    def collect(self, weights: list[np.ndarray], call: _Call) -> tuple[Any, list[Episode], list[Episode]]:
        """Makes a call on the source, and returns its result, the finished episodes and the running ones."""
        source = self._source = self._source or self._open()
        self._model.load(weights)
        return call(source), source.pop_finished(), source.running()

    def close(self) -> None:
        self._stack.close()

    def _open(self) -> LocalSource:
        job = _fetched(self._reference)
        self._model: WeightedModel = WeightedModel(job.model, job.weight_count)
        if job.spec is not None:
            if isinstance(job.spec.entry_point, str):  # Its package may register the id, and warn if that is taken.
                load_env_creator(job.spec.entry_point)
            gym.registry.setdefault(job.spec.id, job.spec)
        if (envs := self._stack.enter_context(job.open_envs(num_envs=job.num_envs))).size != job.num_envs:
            raise InputError("workers cannot run an env with several agents. Leave out workers.")
        source = LocalSource(envs, lambda: self._model, job.policy)
        source.restart(self._random)
        return source


def _fetched(reference: Any) -> Assignment:
    import ray

    try:
        return ray.get(reference)
    except ray.exceptions.RaySystemError as error:
        raise InputError(
            "A worker could not unpickle the env function. Install the modules that it uses on each machine, and let "
            f"it make all that it needs itself. The cause: {error.client_exc!r}"
        ) from None


class _Request(NamedTuple):
    """What a worker is to collect, and with which weights."""

    call: _Call
    weights: list[np.ndarray]
    stored_weights: Any


@dataclasses.dataclass
class _WorkerSlot:
    """A share of the envs, and the worker that has it now."""

    envs: slice
    actor: Any = None
    starts: int = 0
    started_at: float = 0.0
    deaths_in_a_row: int = 0
    running: Sequence[Episode] = ()


class WorkerPool(Source):
    """The envs of some workers. `weights` returns the policy's present weights, which go with each request."""

    def __init__(self, ray: Any, count: int, assignment: Assignment, weights: Callable[[], list[np.ndarray]]) -> None:
        self._ray, self._weights, self._open_envs = ray, weights, assignment.open_envs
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
        with self._open_envs() as envs:
            return envs.first

    def close(self) -> None:
        """Gives the envs a moment to close, and then ends the workers."""
        if actors := [slot.actor for slot in self._slots if slot.actor is not None]:
            closing = [actor.close.remote() for actor in actors]
            self._ray.wait(closing, num_returns=len(closing), timeout=_CLOSING_SECONDS)
        for slot in self._slots:
            if slot.actor is not None:
                self._ray.kill(slot.actor)
            slot.actor = None
        self._pending.clear()

    def rollouts(self, steps: int, *, may_lag: bool) -> list[Rollout]:
        request = self._request(methodcaller("rollouts", steps, may_lag=False))
        rollouts: list[Rollout] = []
        for _ in self._slots:
            slot, answered, (rollout,) = self._receive(request, again=may_lag)
            rollouts.append(Rollout(rollout.transitions, slot.envs, answered.weights if may_lag else None))
        return sorted(rollouts, key=lambda rollout: rollout.envs.start)

    def rows(self, count: int | None, *, at_random: bool) -> tuple[Transitions, list[int]]:
        """Returns at least `count` steps. The workers go on collecting while the learner learns from those."""
        assert count is not None
        request = self._request(methodcaller("rows", max(1, math.ceil(count / len(self._slots))), at_random=at_random))
        parts: list[Transitions] = []
        sources: list[int] = []
        while not parts or len(sources) < count:
            slot, _, (transitions, envs) = self._receive(request, again=True)
            parts.append(transitions)
            sources += [slot.starts * self.size + slot.envs.start + env for env in envs]
        return Transitions.joined(parts, axis=0), sources

    def pop_finished(self) -> list[Episode]:
        finished, self._finished = self._finished, []
        return finished

    def running(self) -> list[Episode]:
        return [episode for slot in self._slots for episode in slot.running]

    def _request(self, call: _Call) -> _Request:
        """Returns a request with the present weights. If the workers are idle, it sends them that."""
        weights = self._weights()
        request = _Request(call, weights, self._ray.put(weights))
        if not self._pending:
            for slot in self._slots:
                self._send(slot, request)
        return request

    def _receive(self, request: _Request, *, again: bool) -> tuple[_WorkerSlot, _Request, Any]:
        """Returns the next worker to deliver, its request and its steps. `again` sends it the new request at once."""
        while True:
            ready = self._next_ready()
            slot, answered = self._pending.pop(ready)
            try:
                steps, finished, slot.running = self._ray.get(ready)
            except self._ray.exceptions.RayTaskError as error:
                raise error.cause from error
            except self._ray.exceptions.RayError as error:
                self._replace(slot, error)
                self._send(slot, request)
                continue
            slot.deaths_in_a_row = 0
            self._finished += finished
            if again:
                self._send(slot, request)
            return slot, answered, steps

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
        self._pending[slot.actor.collect.remote(request.stored_weights, request.call)] = slot, request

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
