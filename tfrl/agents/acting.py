"""The compiled forms in which an agent's policy acts."""

import functools
import threading
from collections.abc import Callable

import numpy as np

from tfrl import backend
from tfrl.backend.cache import Cache
from tfrl.policies import FlatPolicy, Policy
from tfrl.runtime import Actor


def for_batches(policy: Policy, *, noise: bool, with_log_prob: bool) -> backend.HostFunction:
    """Takes any number of rows. It runs in the backend itself, so that an export is checked against another runtime."""
    flat = FlatPolicy(policy)
    actions = functools.partial(flat.actions, with_log_prob=with_log_prob)
    return backend.live_function(actions, flat.variables, flat.input_specs(noise=noise))


def for_one_row(policy: Policy, *, noise: bool) -> backend.HostFunction:
    """Is quicker. It loads the weights at each call, since nothing reports when a variable is assigned."""
    load_variables, lock = _for_rows(policy, 1, noise=noise), threading.Lock()

    def run(*inputs: np.ndarray) -> list[np.ndarray]:
        with lock:  # A LiteRT interpreter holds one call's tensors.
            return load_variables()(*inputs)

    return run


class Snapshot(Actor):
    """Plays quickly on a fixed number of envs, with the weights that a policy had when the episodes began."""

    def __init__(self, policy: Policy, compiled: Cache) -> None:
        self._policy, self._compiled, self._loaded = policy, compiled, Cache()
        self.spaces, self.state_size, self.noise_size = policy.spaces, policy.state_size, policy.noise_size

    def begin_episodes(self) -> None:
        self._loaded = Cache()

    def run_policy(self, inputs: list[np.ndarray], sample: bool) -> list[np.ndarray]:
        key = Snapshot, len(inputs[0]), sample
        compile_policy = functools.partial(_for_rows, self._policy, len(inputs[0]), noise=sample)
        return self._loaded.get(key, self._compiled.get(key, compile_policy))(*inputs)


def _for_rows(policy: Policy, rows: int, *, noise: bool) -> Callable[[], backend.HostFunction]:
    flat = FlatPolicy(policy)
    return backend.snapshot_function(flat.actions, flat.variables, flat.input_specs(rows, noise=noise), jit=False)
