"""The TensorFlow backend: XLA for learning, LiteRT for collecting and for single actions."""

import contextlib
import contextvars
import functools
import math
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfrl.backend import litert, private
from tfrl.backend.common import ArraySpec, HostFunction, Logs, LoopBody, Tensor, Variables
from tfrl.core.library_logs import library_logs_hidden

tfd = tfp.distributions
linalg = tf.linalg
"""The linear operators that TensorFlow Probability's distributions take."""

# With weights as inputs, LiteRT packs them again at every call, and convolves without its fast kernels. Beyond either
# of these, that outweighs a call of TensorFlow.
_MOST_LITERT_WEIGHTS, _MOST_LITERT_PIXELS = 500_000, 25_000
_LARGEST_PACKED = 2**12
SELECTION = "tfrl_either"
"""The name of the op that stands for `either` in a flat graph."""
_IS_FLAT = contextvars.ContextVar("is_flat", default=False)

without_gradients = contextlib.nullcontext
"""A context in which tensors may be mixed with NumPy's arrays. PyTorch refuses that while it records gradients."""


def check_trains() -> None:
    """Refuses a backend on which agents cannot learn."""


@functools.cache
def start() -> None:
    """Starts the devices and the compilers quietly. They announce themselves on first use, across the progress bar."""
    with library_logs_hidden():
        tf.function(tf.nn.relu, jit_compile=True, autograph=False)(tf.zeros(()))


def suits_loop(layers: Sequence[keras.Layer]) -> bool:
    """Whether these layers should learn in a compiled loop. On a CPU, convolutions are several times slower in one."""
    return not any(hasattr(layer, "kernel_size") for layer in layers) or bool(tf.config.get_visible_devices("GPU"))


def fused(function: Callable[..., None]) -> Callable[..., None]:
    """Compiles one part of a plain graph with XLA."""
    return tf.function(function, jit_compile=True, autograph=False)


def argmax(scores: Tensor) -> Tensor:
    """Returns the int32 index of the last axis's largest entry. `keras.ops.argmax` does not convert to TFLite."""
    return tf.argmax(scores, -1, tf.int32)


def take(tensor: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Gathers by valid indices, without the ops that `keras.ops.take` spends on negative and stray ones."""
    return tf.gather(tensor, indices, axis=axis)


def either(condition: Tensor, compute: Callable[[], Tensor], otherwise: Tensor) -> Tensor:
    """Returns `compute()` if a scalar is true, and else `otherwise` without computing it."""
    if _IS_FLAT.get():
        return tf.where(condition, compute(), otherwise, name=SELECTION)
    return tf.cond(condition, compute, lambda: otherwise)


@contextlib.contextmanager
def without_branches() -> Iterator[None]:
    """Within the block, `either` computes both values and selects one, so that a traced graph is flat."""
    token = _IS_FLAT.set(True)
    try:
        yield
    finally:
        _IS_FLAT.reset(token)


def spread(tensor: Tensor) -> Tensor:
    """Shares the first axis among the devices of Keras's `distribution`, which only JAX has."""
    return tensor


def scan(
    step: Callable[[Tensor, Any], tuple[Tensor, Tensor]], start: Tensor, inputs: Sequence[Tensor]
) -> tuple[Tensor, Tensor]:
    """Runs `carry, output = step(carry, row of each input)`. Returns the last carry and the float32 outputs.

    Unlike `keras.ops.scan`, the outputs may have another shape than the carry, and XLA can differentiate it.
    """
    count = inputs[0].shape[0]
    rows = [tf.TensorArray(each.dtype, count, element_shape=each.shape[1:]).unstack(each) for each in inputs]

    def advance(index: Tensor, carry: Tensor, outputs: Any) -> tuple[Tensor, Tensor, Any]:
        carry, output = step(carry, [each.read(index) for each in rows])
        return index + 1, carry, outputs.write(index, output)

    first = 0, start, tf.TensorArray(tf.float32, count)
    _, carry, outputs = tf.while_loop(lambda index, *_: index < count, advance, first, maximum_iterations=count)
    return carry, outputs.stack()


def gradients(
    loss_fn: Callable[[], tuple[Tensor, Logs]], wrt: Variables, state: Variables
) -> tuple[list[Tensor], Logs]:
    """Returns the loss's dense gradients, zeros for a variable that it does not use, and its logs."""
    sources = [variable.value for variable in wrt]
    with tf.GradientTape() as tape:
        loss, logs = loss_fn()
    found = tape.gradient(loss, sources, unconnected_gradients="zero")
    return [tf.convert_to_tensor(gradient) for gradient in found], logs


def input_gradient(function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """Returns the gradient of a scalar function at `inputs`. A loss may depend on it."""
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(inputs)
        output = function(inputs)
    return tape.gradient(output, inputs)


def repeat(body: LoopBody, count: Tensor, most: int, state: Variables) -> tuple[Logs, list[Tensor]]:
    """Runs `body` up to `count` times, as one loop inside a compiled function.

    Returns the mean of its logs, and what each round kept, stacked into `most` rows.
    """
    traced = tf.function(body, autograph=False).get_concrete_function(tf.TensorSpec((), tf.int32))
    names = list(traced.structured_outputs[0])

    def advance(index: Tensor, _: Tensor, totals: Tensor, kept: list[Tensor]) -> tuple[Any, ...]:
        logs, stop, tensors = traced(index)
        kept = [tf.tensor_scatter_nd_update(rows, [[index]], [new]) for rows, new in zip(kept, tensors, strict=True)]
        return index + 1, stop, totals + tf.stack([logs[name] for name in names]), kept

    start = 0, False, tf.zeros(len(names)), [tf.zeros((most, *each.shape)) for each in traced.structured_outputs[2]]
    rounds, _, totals, kept = tf.while_loop(lambda index, stop, *_: (index < count) & ~stop, advance, start)
    return dict(zip(names, tf.unstack(totals / tf.cast(rounds, totals.dtype)), strict=True)), kept


def when(condition: Tensor, function: Callable[[], Any], state: Variables) -> None:
    """Runs a function for what it assigns, if the condition holds."""

    def run() -> None:
        function()

    tf.cond(condition, run, lambda: None)


def compiled(function: Callable[..., list[Tensor]], state: Variables, *, jit: bool) -> HostFunction:
    """Compiles a function of nested arrays that may assign variables, once for each set of shapes."""
    graphs: dict[tuple[Any, ...], HostFunction] = {}

    def call(*nests: Any) -> list[np.ndarray]:
        arrays = [leaf for leaf in keras.tree.flatten(nests) if leaf is not None]
        if (shapes := tuple(array.shape for array in arrays)) not in graphs:
            layout = keras.tree.map_structure(lambda _: 0, nests, none_is_leaf=False)
            packing = _Packing(arrays)

            def unpacked(*packed: Tensor) -> list[Tensor]:
                tensors = iter(packing.unpack(packed))
                leaves = [None if leaf is None else next(tensors) for leaf in keras.tree.flatten(layout)]
                return function(*keras.tree.pack_sequence_as(layout, leaves))

            graph = _graph(unpacked, packing.specs, jit=jit)
            graphs[shapes] = lambda *arrays: graph(*packing.pack(arrays))
        return graphs[shapes](*arrays)

    return call


def live_function(function: Callable[..., list[Tensor]], state: Variables, specs: Sequence[ArraySpec]) -> HostFunction:
    """Compiles a function from rows to rows that only reads variables. Each call sees their current values."""
    return _graph(without_lone_rows(function, state), specs, jit=False)


def reader(state: Variables) -> HostFunction:
    """Returns a function that gives the variables' current values, for a caller that needs them at each step."""
    read = private.variables_reader([variable.value for variable in state])
    return lambda: list(map(np.array, read()))


def _graph(function: Callable[..., list[Tensor]], specs: Sequence[ArraySpec], *, jit: bool) -> HostFunction:
    signature = [tf.TensorSpec(*spec) for spec in specs]
    traced = tf.function(function, jit_compile=jit, autograph=False).get_concrete_function(*signature)
    private.clear_bijector_cache(tfp)
    call = private.direct_call(traced)
    return lambda *arrays: list(map(np.array, call(arrays)))


def snapshot_function(
    function: Callable[..., list[Tensor]], state: Variables, specs: Sequence[ArraySpec], *, jit: bool
) -> Callable[[], HostFunction]:
    """Compiles a function of fixed shapes, whose calls cost far less than those of `live_function`.

    Call the result to load the variables' current values, and to get the compiled function. That keeps those values
    when the variables change, until the next load.
    """
    weights = sum(math.prod(variable.shape) for variable in state)
    pixels = sum(math.prod(filter(None, spec.shape)) for spec in specs if spec.dtype == "uint8")
    if weights <= _MOST_LITERT_WEIGHTS and pixels <= _MOST_LITERT_PIXELS:
        try:
            return litert.snapshot_function(function, state, specs)
        except litert.NotConvertible as error:
            message = "The policy does not convert to TFLite, so it acts more slowly and exports only as a SavedModel."
            warnings.warn(f"{message} {error}", stacklevel=1)
            jit = False  # XLA is likely to lack the op too.
    function = function if jit else without_lone_rows(function, state)
    graph = _graph(*litert.taking_weights(function, state, specs), jit=jit)
    read = private.variables_reader([variable.value for variable in state])

    def load_variables() -> HostFunction:
        values = read()
        return lambda *arrays: graph(*arrays, *values)

    return load_variables


class _Packing:
    """Joins the small arrays of each dtype into one, since making a tensor costs more than copying an array."""

    def __init__(self, arrays: Sequence[np.ndarray]) -> None:
        groups: dict[tuple[str, Hashable], list[int]] = {}
        for index, array in enumerate(arrays):
            dtype = "int32" if array.dtype == bool else array.dtype.name
            groups.setdefault((dtype, index if array.size > _LARGEST_PACKED else None), []).append(index)
        self._groups = list(groups.values())
        self._originals = [(array.shape, array.size, array.dtype.name) for array in arrays]
        self.specs = [ArraySpec((sum(arrays[i].size for i in group),), dtype) for (dtype, _), group in groups.items()]

    def pack(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [
            np.concatenate([arrays[index] for index in group], axis=None, dtype=spec.dtype)
            if len(group) > 1
            else arrays[group[0]].astype(spec.dtype, copy=False).ravel()
            for group, spec in zip(self._groups, self.specs, strict=True)
        ]

    def unpack(self, packed: Sequence[Tensor]) -> list[Tensor]:
        tensors = {}
        for group, joined in zip(self._groups, packed, strict=True):
            for index, part in zip(group, tf.split(joined, [self._originals[i][1] for i in group]), strict=True):
                shape, _, dtype = self._originals[index]
                tensors[index] = tf.cast(tf.reshape(part, shape), dtype)
        return [tensors[index] for index in sorted(tensors)]


def without_lone_rows(function: Callable[..., list[Tensor]], state: Variables) -> Callable[..., list[Tensor]]:
    """Wraps a function from rows to rows so that, if it convolves, it computes a batch of one row as a batch of two.

    For a batch of exactly one image, TensorFlow 2.22 asks for a layout of the weights that only oneDNN's reference
    kernel accepts, and that kernel is up to a hundred times slower.
    """
    if all(len(variable.shape) < 3 for variable in state):
        return function

    def padded(*inputs: Tensor, **options: Any) -> list[Tensor]:
        if inputs[0].shape[0] not in (1, None):
            return function(*inputs, **options)
        rows = inputs[0].shape[0] or tf.shape(inputs[0])[0]
        spare = 1 if inputs[0].shape[0] else tf.cast(rows == 1, tf.int32)
        return [each[:rows] for each in function(*(tf.concat([each, each[:spare]], 0) for each in inputs), **options)]

    return padded
