"""Compile, differentiate and repeat on the Keras backend in use. Nothing else asks which one that is.

Code above this package mutates Keras variables as if it ran eagerly. `state` always lists every variable that the
code may read or assign: JAX needs that list to make the code a pure function.
"""

import keras

from tfrl.backend.common import ArraySpec, HostFunction, Logs, Tensor, eager, repeat_eagerly
from tfrl.core import InputError

if keras.backend.backend() == "tensorflow":
    from tfrl.backend import tensorflow as _backend
elif keras.backend.backend() == "jax":
    from tfrl.backend import jax as _backend  # type: ignore[no-redef]
elif keras.backend.backend() == "torch":
    from tfrl.backend import torch as _backend  # type: ignore[no-redef]
else:
    raise InputError(f"The Keras backend is {keras.backend.backend()!r}. Set KERAS_BACKEND to tensorflow or jax.")

tfp, linalg = _backend.tfp, _backend.linalg
tfd = tfp.distributions
COMPILES_ENVS = keras.backend.backend() == "jax"
"""Whether a policy and an env that is written in JAX can be one compiled function."""
TRACES_TO_TENSORFLOW = _backend.TRACES_TO_TENSORFLOW
argmax = _backend.argmax
check_trains = _backend.check_trains
compiled = _backend.compiled
fused = _backend.fused
gradients = _backend.gradients
input_gradient = _backend.input_gradient
live_function = _backend.live_function
reader = _backend.reader
repeat = _backend.repeat
scan = _backend.scan
snapshot_function = _backend.snapshot_function
spread = _backend.spread
start = _backend.start
suits_loop = _backend.suits_loop
take = _backend.take
when = _backend.when
without_gradients = _backend.without_gradients

__all__ = [
    "COMPILES_ENVS",
    "TRACES_TO_TENSORFLOW",
    "ArraySpec",
    "HostFunction",
    "Logs",
    "Tensor",
    "argmax",
    "check_trains",
    "compiled",
    "eager",
    "fused",
    "gradients",
    "input_gradient",
    "linalg",
    "live_function",
    "reader",
    "repeat",
    "repeat_eagerly",
    "scan",
    "snapshot_function",
    "spread",
    "start",
    "suits_loop",
    "take",
    "tfd",
    "tfp",
    "when",
    "without_gradients",
]
