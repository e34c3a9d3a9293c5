"""The compiled forms in which an agent's policy acts."""

import functools
import threading

import numpy as np

from tfrl import backend
from tfrl.policies import FlatPolicy, Policy


def for_batches(policy: Policy, *, noise: bool, with_log_prob: bool) -> backend.HostFunction:
    """Takes any number of rows. It runs in the backend itself, so that an export is checked against another runtime."""
    flat = FlatPolicy(policy)
    actions = functools.partial(flat.actions, with_log_prob=with_log_prob)
    return backend.live_function(actions, flat.variables, flat.input_specs(noise=noise))


def for_one_row(policy: Policy, *, noise: bool) -> backend.HostFunction:
    """Is quicker. It loads the weights at each call, since nothing reports when a variable is assigned."""
    flat, lock = FlatPolicy(policy), threading.Lock()
    load_variables = backend.snapshot_function(
        flat.actions, flat.variables, flat.input_specs(1, noise=noise), jit=False
    )

    def run(*inputs: np.ndarray) -> list[np.ndarray]:
        with lock:  # A LiteRT interpreter holds one call's tensors.
            return load_variables()(*inputs)

    return run
