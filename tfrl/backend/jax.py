"""The JAX backend. `backend/tensorflow.py` documents the functions."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np

from tfrl.backend import private
from tfrl.backend.common import ArraySpec, HostFunction, Logs, LoopBody, Tensor, Variables

# Every result is needed at once, and handing a small call to another thread takes longer than the call itself.
jax.config.update("jax_cpu_enable_async_dispatch", False)
private.keep_convolutions_fast_in_loops()

with warnings.catch_warnings(), private.tensorflow_hidden():
    warnings.simplefilter("ignore", DeprecationWarning)
    private.prepare_jax_for_tfp()
    from tensorflow_probability.substrates import jax as tfp

    tfd, linalg = tfp.distributions, tfp.tf2jax.linalg  # TFP loads on first use, which must be in this block.

_jit = functools.partial(jax.jit, compiler_options=private.JAX_COMPILER_OPTIONS)

without_gradients = contextlib.nullcontext


def check_trains() -> None:
    pass


def start() -> None:
    pass


def suits_loop(layers: Sequence[keras.Layer]) -> bool:
    return True


def fused(function: Callable[..., None]) -> Callable[..., None]:
    return function


def argmax(scores: Tensor) -> Tensor:
    return jnp.argmax(scores, -1).astype("int32")


def take(tensor: Tensor, indices: Tensor, axis: int) -> Tensor:
    return jnp.take(tensor, indices, axis=axis, mode="clip")


def either(condition: Tensor, compute: Callable[[], Tensor], otherwise: Tensor) -> Tensor:
    return jax.lax.cond(condition, compute, lambda: otherwise)


def spread(tensor: Tensor) -> Tensor:
    if (distribution := keras.distribution.distribution()) is None or not tensor.ndim:
        return tensor
    sharding = distribution.get_data_layout(tensor.shape).backend_layout
    is_even = len(tensor) % sharding.mesh.shape[sharding.spec[0]] == 0
    return jax.lax.with_sharding_constraint(tensor, sharding) if is_even else tensor


def scan(
    step: Callable[[Tensor, Any], tuple[Tensor, Tensor]], start: Tensor, inputs: Sequence[Tensor]
) -> tuple[Tensor, Tensor]:
    return jax.lax.scan(step, start, tuple(inputs))


def gradients(
    loss_fn: Callable[[], tuple[Tensor, Logs]], wrt: Variables, state: Variables
) -> tuple[list[Tensor], Logs]:
    differentiated = {id(variable) for variable in wrt}
    others = [variable for variable in state if id(variable) not in differentiated]
    pure = _pure(loss_fn, [*wrt, *others])

    def objective(weights: list[Tensor], rest: list[Tensor]) -> tuple[Tensor, Any]:
        (loss, logs), values = pure([*weights, *rest])
        return loss, (logs, values[len(wrt) :])

    found, (logs, updated) = jax.grad(objective, has_aux=True)(_read(wrt), _read(others))
    _write(others, updated)  # What the loss itself assigned, such as a random seed.
    return found, logs


def input_gradient(function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    return jax.grad(function)(inputs)


def repeat(body: LoopBody, count: Tensor, most: int, state: Variables) -> tuple[Logs, list[Tensor]]:
    traced = jax.jit(_pure(body, state))  # So that finding the logs' names and looping share one trace.
    first = jnp.zeros((), "int32")
    (names, _, shapes), _ = traced.eval_shape(_read(state), first)

    def advance(carry: Any) -> Any:
        index, _, totals, kept, values = carry
        (logs, stop, tensors), values = traced(values, index)
        kept = [rows.at[index].set(new) for rows, new in zip(kept, tensors, strict=True)]
        return index + 1, stop, totals + jnp.stack([logs[name] for name in names]), kept, values

    kept = [jnp.zeros((most, *each.shape), "float32") for each in shapes]
    start = first, False, jnp.zeros(len(names), "float32"), kept, _read(state)
    rounds, _, totals, kept, values = jax.lax.while_loop(lambda carry: (carry[0] < count) & ~carry[1], advance, start)
    _write(state, values)
    return dict(zip(names, totals / rounds, strict=True)), kept


def when(condition: Tensor, function: Callable[[], Any], state: Variables) -> None:
    pure = _pure(function, state)
    _write(state, jax.lax.cond(condition, lambda values: pure(values)[1], lambda values: values, _read(state)))


def compiled(function: Callable[..., list[Tensor]], state: Variables, *, jit: bool) -> HostFunction:
    pure = _jit(_pure(function, state))  # JAX has no graph mode without XLA, so `jit` changes nothing.

    def call(*args: Any) -> list[np.ndarray]:
        results, values = pure(_read(state), *args)
        for variable, value in zip(state, values, strict=True):
            private.assign_unchecked(variable, value)
        return list(map(np.asarray, results))

    return call


def live_function(function: Callable[..., list[Tensor]], state: Variables, specs: Sequence[ArraySpec]) -> HostFunction:
    load_variables = snapshot_function(function, state, specs, jit=True)
    return lambda *arrays: load_variables()(*arrays)


def reader(state: Variables) -> HostFunction:
    return lambda: list(map(np.asarray, _read(state)))


def snapshot_function(
    function: Callable[..., list[Tensor]], state: Variables, specs: Sequence[ArraySpec], *, jit: bool
) -> Callable[[], HostFunction]:
    @_jit
    def pure(values: list[Tensor], *tensors: Tensor) -> list[Tensor]:
        # A GPU would round products to ten bits, and then act unlike the exported policy.
        with jax.default_matmul_precision("highest"):
            return _pure(function, state)(values, *tensors)[0]

    def load_variables() -> HostFunction:
        values = _read(state)
        return lambda *arrays: [np.array(tensor) for tensor in pure(values, *arrays)]

    return load_variables


def _pure(function: Callable[..., Any], state: Variables) -> Callable[..., Any]:
    """Returns `(values, *args) -> (result, new values)`. Scopes do not inherit, so each one maps all of `state`."""

    def pure(values: list[Tensor], *args: Any) -> tuple[Any, list[Tensor]]:
        with keras.StatelessScope(list(zip(state, values, strict=True)), collect_losses=True):
            return function(*args), _read(state)

    return pure


def _read(variables: Variables) -> list[Tensor]:
    return [variable.value for variable in variables]


def _write(variables: Variables, values: Sequence[Tensor]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
