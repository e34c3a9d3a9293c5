"""The PyTorch backend, on which agents act and export. TensorFlow Probability has nothing for it, so none trains."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import keras
import torch
from keras import ops
from tensorflow_probability.substrates import numpy as tfp  # So that classes can derive from its own.

from tfrl.backend.common import ArraySpec, HostFunction, Tensor, Variables, eager
from tfrl.core import InputError

tfd, linalg = tfp.distributions, tfp.tf2numpy.linalg
without_gradients = torch.no_grad


def check_trains(*unused: Any, **also_unused: Any) -> NoReturn:
    raise InputError(
        "Keras runs on torch, where an agent can load, act and export, but not learn or make distributions. "
        "Set KERAS_BACKEND to tensorflow or jax."
    )


compiled = fused = gradients = input_gradient = reader = repeat = scan = when = check_trains


def start() -> None:
    pass


def suits_loop(layers: Sequence[keras.Layer]) -> bool:
    return False


def argmax(scores: Tensor) -> Tensor:
    return ops.cast(torch.argmax(scores, -1), "int32")


def take(tensor: Tensor, indices: Tensor, axis: int) -> Tensor:
    return ops.take(tensor, indices, axis=axis)


def either(condition: Tensor, compute: Callable[[], Tensor], otherwise: Tensor) -> Tensor:
    return compute() if condition else otherwise


def spread(tensor: Tensor) -> Tensor:
    return tensor


def live_function(function: Callable[..., list[Tensor]], state: Variables, specs: Sequence[ArraySpec]) -> HostFunction:
    return without_gradients()(eager(function))


def snapshot_function(
    function: Callable[..., list[Tensor]], state: Variables, specs: Sequence[ArraySpec], *, jit: bool
) -> Callable[[], HostFunction]:
    return lambda: live_function(function, state, specs)
