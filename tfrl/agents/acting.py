"""Running an agent's Keras policy as `Actor.run_policy` asks."""

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from tfrl import backend
from tfrl.backend.cache import Cache
from tfrl.policies import FlatPolicy, Policy
from tfrl.runtime import Actor
from tfrl.runtime.description import GREEDY, SAMPLE_WITH_LOG_PROB, SCORES

_Loader = Callable[[], backend.HostFunction]
"""Loads a policy's present weights into a compiled function, and returns that."""


def run_policy(
    policy: Policy, compiled: Cache, inputs: list[np.ndarray], signature: str, fixed_rows: bool
) -> list[np.ndarray]:
    """Runs a policy with its present weights. They are loaded at each call, since nothing reports an assignment."""
    if policy.spaces.candidates is not None:
        fixed_rows &= all(
            each.shape[1:] == leaf.shape for each, leaf in zip(inputs, policy.spaces.observation.leaves, strict=False)
        )
    load_weights, lock = _compiled(policy, compiled, signature, len(inputs[0]) if fixed_rows else None)
    with lock:
        return load_weights()(*inputs)


class Snapshot(Actor):
    """An actor that plays quickly on a fixed number of envs, with the weights that a policy had as episodes began."""

    def __init__(self, policy: Policy, compiled: Cache, gives_log_probs: bool = False) -> None:
        self.gives_log_probs = gives_log_probs
        self._policy, self._compiled, self._loaded = policy, compiled, Cache()
        self.spaces, self.state_size, self.noise_size = policy.spaces, policy.state_size, policy.noise_size

    def begin_episodes(self) -> None:
        self._loaded = Cache()

    def run_policy(self, inputs: list[np.ndarray], signature: str, fixed_rows: bool = False) -> list[np.ndarray]:
        load_weights, lock = _compiled(self._policy, self._compiled, signature, rows := len(inputs[0]))
        with lock:
            return self._loaded.get((signature, rows), load_weights)(*inputs)


def _compiled(policy: Policy, cache: Cache, signature: str, rows: int | None) -> tuple[_Loader, Any]:
    """Returns a signature compiled for so many rows, and the lock to hold while it is loaded and called.

    A fixed number of rows is quicker. Any number runs in the backend itself, where threads need not take turns, and
    where an export can be checked against another runtime than its own.
    """

    def make() -> tuple[_Loader, Any]:
        flat = FlatPolicy(policy)
        actions = functools.partial(
            flat.actions, with_log_prob=signature == SAMPLE_WITH_LOG_PROB, scores=signature == SCORES
        )
        specs = flat.input_specs(rows, noise=signature not in (GREEDY, SCORES))
        if rows is not None:
            return backend.snapshot_function(actions, flat.variables, specs, jit=False), threading.Lock()
        function = backend.live_function(actions, flat.variables, specs)
        return lambda: function, contextlib.nullcontext()

    return cache.get((signature, rows), make)
