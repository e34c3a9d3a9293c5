"""TFLite's ops as loops. Each kernel takes an op of a graph whose shapes are fixed, and returns its outputs."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.lib.stride_tricks import sliding_window_view

from tfrl.export.c import text
from tfrl.export.c.loops import Operand, Program, View, new, viewed
from tfrl.export.flatbuffer import WEIGHTED_OPS, in_eight_bits
from tfrl.runtime.description import TensorSpec

_TANH = """\
/* libm's tanhf would take most of a small policy's time. This ratio is within 5e-7 of it. */
static float {name}_tanh(float x) {{
    const float z = x * x;
    const float above = 1 + z * (0.1338398f + z * (0.0034989964f + z * (2.0661266e-5f + z * 1.3419828e-8f)));
    const float below = 1 + z * (0.467173f + z * (0.025890207f + z * (3.2910387e-4f + z * 7.8047316e-7f)));
    return x * above / below;
}}"""
"""For |x| of at most 9. The coefficients come from a minimax fit of the relative error there."""
_ERF = """\
/* Abramowitz and Stegun 7.1.26, which is within 1e-6 in floats. Not every libm has erff. */
static float {name}_erf(float x) {{
    const float t = 1 / (1 + 0.3275911f * fabsf(x));
    const float sum = 0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f)));
    return (x < 0 ? -1 : 1) * (1 - t * sum * expf(-x * x));
}}"""
HELPERS = {"tanh": _TANH, "erf": _ERF}

_ACTIVATIONS = {
    "RELU": "{a} > 0 ? {a} : 0",
    "RELU6": "{a} > 6 ? 6 : {a} > 0 ? {a} : 0",
    "RELU_N1_TO_1": "{a} > 1 ? 1 : {a} > -1 ? {a} : -1",
    "RELU_0_TO_1": "{a} > 1 ? 1 : {a} > 0 ? {a} : 0",
}
_FUSED = {code: name for name, code in vars(schema.ActivationFunctionType).items() if name.isupper()}
_OPERATORS = {"ADD": "+", "SUB": "-", "MUL": "*", "DIV": "/", "EQUAL": "==", "NOT_EQUAL": "!=", "LESS": "<"}
_OPERATORS |= {"LESS_EQUAL": "<=", "GREATER": ">", "GREATER_EQUAL": ">=", "LOGICAL_AND": "&", "LOGICAL_OR": "|"}
_ELEMENTWISE = {
    **_ACTIVATIONS,
    **{name: f"{{a}} {sign} {{b}}" for name, sign in _OPERATORS.items()},
    **{name: f"{name.lower()}f({{a}})" for name in ("CEIL", "COS", "EXP", "FLOOR", "LOG", "SIN", "SQRT")},
    "ABS": "{a} < 0 ? -{a} : {a}",
    "ATAN2": "atan2f({a}, {b})",
    "ELU": "{a} < 0 ? expf({a}) - 1 : {a}",
    "HARD_SWISH": "{a} > 3 ? {a} : {a} > -3 ? {a} * ({a} + 3) / 6 : 0",
    "LOGICAL_NOT": "!{a}",
    "LOGISTIC": "1 / (1 + expf(-{a}))",
    "MAXIMUM": "{a} > {b} ? {a} : {b}",
    "MINIMUM": "{a} < {b} ? {a} : {b}",
    "NEG": "-{a}",
    "POW": "powf({a}, {b})",
    "PRELU": "{a} < 0 ? {a} * {b} : {a}",
    "ROUND": "fabsf(roundf({a}) - {a}) < 0.5f ? roundf({a}) : 2 * roundf({a} / 2)",
    "RSQRT": "1 / sqrtf({a})",
    "SELECT_V2": "{a} ? {b} : {c}",
    "SIGN": "{a} > 0 ? 1 : {a} < 0 ? -1 : 0",
    "SQUARE": "{a} * {a}",
    "SQUARED_DIFFERENCE": "({a} - {b}) * ({a} - {b})",
}
_IN_THE_SHAPES = {"depthMultiplier", "keepDims", "keepNumDims", "newShape", "num", "numSplits", "padding"}
_IN_THE_SHAPES |= {"squeezeDims", "valuesCount", "inDataType", "outDataType", "outputType"}
"""These options show in the shapes and dtypes of an op's tensors, which is where the kernels take them from."""
_OF_QUANTIZED_TENSORS = {"asymmetricQuantizeInputs", "potScaleInt16", "quantizedBiasType"}
_ONLY_OF_FLOATS = {"DIV", "POW"}
"""In integers C would trap on a zero divisor, and round a power."""


class Unsupported(Exception):
    """Says in a few words what an op has that its kernel cannot do. Without words, there is no kernel."""


class Op(NamedTuple):
    """One op of the graph. The inputs that give shapes and axes are constants."""

    program: Program
    inputs: list[Any]
    outputs: list[TensorSpec]
    options: Any
    int8_weights: bool

    def result(self) -> View:
        return new(*self.outputs[0])


class _Options:
    """An op's options, and the names of those that differ from the schema's defaults and have not been read."""

    def __init__(self, options: Any) -> None:
        self._options = options
        defaults = {} if options is None else vars(type(options)())
        self.unread = {name for name, value in defaults.items() if not np.array_equal(getattr(options, name), value)}

    def __getattr__(self, name: str) -> Any:
        self.unread.discard(name)
        return getattr(self._options, name)


def translate(kind: str, op: Op) -> list[Operand]:
    """Adds an op's loops to its program and returns its outputs. It refuses whatever the kernel would overlook."""
    if kind not in KERNELS:
        raise Unsupported
    known = {"float32"} if kind in _ONLY_OF_FLOATS else text.TYPES.keys()
    if others := {str(each.dtype) for each in [*op.inputs, *op.outputs]} - known:
        raise Unsupported(f"{min(others)} numbers")
    computed = [place for place, each in enumerate(op.inputs) if isinstance(each, View)]
    if not all(place in DATA_INPUTS.get(kind, (0,)) for place in computed):
        raise Unsupported("a place, size or axis that depends on the observation")
    results = KERNELS[kind](op._replace(options=(options := _Options(op.options))))
    if unread := options.unread - _IN_THE_SHAPES - _OF_QUANTIZED_TENSORS:
        raise Unsupported(f"the option {min(unread)}")
    results = results if isinstance(results, list) else [results]
    if [(each.shape, each.dtype.name) for each in results] != op.outputs:
        raise Unsupported(f"inputs of the shapes {[each.shape for each in op.inputs]}")
    return results


def _elementwise(expression: str, op: Op) -> View:
    op.program.loop(f"{{y}} = {expression};", y=(y := op.result()), **dict(zip("abc", op.inputs, strict=False)))
    return _activated(op, y)


def _activated(op: Op, y: View) -> View:
    if (fused := _FUSED[getattr(op.options, "fusedActivationFunction", 0)]) in _ACTIVATIONS:
        op.program.loop(f"{{y}} = {_ACTIVATIONS[fused].replace('{a}', '{y}')};", y=y)
    elif fused != "NONE":
        raise Unsupported(f"a fused {fused}")
    return y


def _select(op: Op) -> View:
    """Translates SELECT, whose condition of rank 1 chooses along the first axis, unlike that of SELECT_V2."""
    condition, *choices = op.inputs
    missing = tuple(range(len(condition.shape), len(op.outputs[0].shape)))
    condition = viewed(condition, lambda array: np.expand_dims(array, missing))
    return _elementwise(_ELEMENTWISE["SELECT_V2"], op._replace(inputs=[condition, *choices]))


def _tanh(op: Op) -> View:
    """Clips in a loop of its own before the tanh, or a compiler would branch on the clip and not vectorise."""
    y = _elementwise("{a} > 9 ? 9 : {a} > -9 ? {a} : -9", op)
    op.program.loop("{y} = {name}_tanh({y});", y=y)
    return y


def _gelu(op: Op) -> View:
    exact, quick = "{name}_erf({a} * 0.70710678f)", "tanhf(0.79788456f * {a} * (1 + 0.044715f * {a} * {a}))"
    return _elementwise(f"0.5f * {{a}} * (1 + {quick if op.options.approximate else exact})", op)


def _cast(op: Op) -> View:
    dtype = op.outputs[0].dtype
    return _elementwise("{a} != 0" if dtype == "bool" else f"({text.TYPES[dtype]}) {{a}}", op)


def _copied(program: Program, x: Operand, y: Any) -> View:
    program.loop("{y} = {x};", y=y, x=x)
    return y


def _reshaped(program: Program, x: Operand, shape: tuple[int, ...]) -> Any:
    if isinstance(x, View) and not np.may_share_memory(x.places, x.places.reshape(shape)):
        x = _copied(program, x, new(x.shape, x.dtype))
    return viewed(x, lambda array: array.reshape(shape))


def _reshape(op: Op, x: Operand | None = None) -> View:
    return _reshaped(op.program, op.inputs[0] if x is None else x, op.outputs[0].shape)


def _part(x: Operand, axis: int, start: int, count: int) -> Any:
    return viewed(x, lambda array: array[(slice(None),) * (axis % array.ndim) + (slice(start, start + count),)])


def _strided_slice(op: Op) -> View:
    index: list[Any] = []
    for axis, (start, stop, step) in enumerate(zip(*op.inputs[1:], strict=True)):
        masks = ("begin", "end", "ellipsis", "newAxis", "shrinkAxis")
        has = {mask for mask in masks if getattr(op.options, f"{mask}Mask") >> axis & 1}
        span = slice(None if "begin" in has else start, None if "end" in has else stop, step)
        if "shrinkAxis" in has:
            span = slice(start, start + 1 or None)
        index.append(... if "ellipsis" in has else None if "newAxis" in has else span)
    return _reshape(op, viewed(op.inputs[0], lambda array: array[tuple(index)]))


def _slice(op: Op) -> Operand:
    spans = (slice(start, start + count) for start, count in zip(op.inputs[1], op.outputs[0].shape, strict=True))
    return viewed(op.inputs[0], lambda array: array[tuple(spans)])


def _split(op: Op, x: View, axis: int, *, drops_axis: bool = False) -> list[View]:
    parts, start = [], 0
    for shape, _ in op.outputs:
        count = 1 if drops_axis else shape[axis]
        parts.append(_reshaped(op.program, _part(x, axis, start, count), shape))
        start += count
    return parts


def _join(op: Op) -> View:
    """Concatenates the inputs, or stacks them if they have one axis fewer than the result."""
    y, axis, start = op.result(), op.options.axis, 0
    for x in op.inputs:
        x = viewed(x, lambda array: array if array.ndim == len(y.shape) else np.expand_dims(array, axis))
        _copied(op.program, x, _part(y, axis, start, x.shape[axis]))
        start += x.shape[axis]
    return _activated(op, y)


def _padded(program: Program, x: Any, widths: Any, filler: Any = 0) -> View:
    if not np.any(widths):
        return x
    y = new(tuple(int(each) for each in np.sum(widths, axis=1) + x.shape), x.dtype)
    _copied(program, filler if isinstance(filler, View) else np.asarray(filler, x.dtype), y)
    inside = tuple(slice(before, before + size) for (before, _), size in zip(widths, x.shape, strict=True))
    _copied(program, x, viewed(y, lambda array: array[inside]))
    return y


def _tile(op: Op) -> View:
    x, counts = op.inputs
    y = op.result()
    interleaved = tuple(int(size) for pair in zip(counts, x.shape, strict=True) for size in pair)
    spread = viewed(x, lambda array: np.expand_dims(array, tuple(range(0, len(interleaved), 2))))
    _copied(op.program, spread, _reshaped(op.program, y, interleaved))
    return y


def _gather(op: Op) -> View:
    """Gathers with clipped indices, so that one which the policy computes never reads outside the array."""
    (x, indices), y, shared = op.inputs, op.result(), op.options.batchDims
    axis, rows = op.options.axis % len(x.shape), math.prod(indices.shape[:shared])
    count, after = x.shape[axis], math.prod(x.shape[axis + 1 :])
    x = _copied(op.program, x, new(x.shape, x.dtype)) if isinstance(x, View) else op.program.stored(x)
    shift = new(indices.shape, "int32")
    clipped = f"(int32_t) ({{k}} < 0 ? 0 : {{k}} < {count} ? {{k}} : {count - 1})"
    op.program.loop(f"{{y}} = {after} * {clipped};", y=shift, k=indices)
    x = _part(_reshaped(op.program, x, (rows, -1, count, after)), 2, 0, 1)
    shift = _reshaped(op.program, shift, (rows, 1, -1, 1))
    op.program.loop("{y} = {x};", y=_reshaped(op.program, y, (*x.shape[:2], -1, after)), x=x, shift=shift)
    return y


def _reduced(program: Program, expression: str, x: View, axes: Any) -> View:
    """Reduces some axes to a length of 1. The expression combines `{y}` with one more `{x}`."""
    axes = {axis % len(x.shape) for axis in np.ravel(axes).tolist()}
    first = viewed(x, lambda array: array[tuple(slice(1 if axis in axes else None) for axis in range(array.ndim))])
    y = new(first.shape, x.dtype)
    _copied(program, np.array(_NEUTRAL[expression], x.dtype) if expression in _NEUTRAL else first, y)
    program.loop(f"{{y}} = {expression};", y=y, x=x)
    return y


_SUM, _SQUARES, _PRODUCT = "{y} + {x}", "{y} + {x} * {x}", "{y} * {x}"
_MAX, _MIN = "{x} > {y} ? {x} : {y}", "{x} < {y} ? {x} : {y}"
_NEUTRAL = {_SUM: 0, _SQUARES: 0, _PRODUCT: 1}


def _reduce(expression: str, op: Op) -> View:
    return _reshape(op, _reduced(op.program, expression, *op.inputs))


def _mean(op: Op) -> View:
    y = _reduce(_SUM, op)
    op.program.loop(f"{{y}} /= {math.prod(op.inputs[0].shape) // math.prod(y.shape)};", y=y)
    return y


def _arg_best(sign: str, op: Op) -> View:
    """Finds the index of the largest or the smallest value, and among equal values the first."""
    x = viewed(op.inputs[0], lambda array: np.moveaxis(array, op.inputs[1].item(), -1))
    best = _copied(op.program, _part(x, -1, 0, 1), new((*x.shape[:-1], 1), op.inputs[0].dtype))
    y = _copied(op.program, np.array(0), new(best.shape, op.outputs[0].dtype))
    statement = f"if ({{x}} {sign} {{z}}) {{{{ {{z}} = {{x}}; {{y}} = {{k}}; }}}}"
    op.program.loop(statement, y=y, z=best, x=x, k=np.arange(x.shape[-1], dtype="int32"))
    return _reshape(op, y)


def _softmax(op: Op, *, log: bool = False) -> View:
    (x,), y, (beta,) = op.inputs, op.result(), text.literals(float(getattr(op.options, "beta", 1)))
    top = _reduced(op.program, _MAX, x, -1)
    op.program.loop(f"{{y}} = expf({beta} * ({{x}} - {{top}}));", y=y, x=x, top=top)
    total = _reduced(op.program, _SUM, y, -1)
    if log:
        op.program.loop("{y} = {x} - {top} - logf({total});", y=y, x=x, top=top, total=total)
    else:
        op.program.loop("{y} /= {total};", y=y, total=total)
    return y


def _unit_length(op: Op) -> View:
    squares = _reduced(op.program, _SQUARES, op.inputs[0], -1)
    return _elementwise("{a} / ({b} > 1e-12f ? sqrtf({b}) : 1e-6f)", op._replace(inputs=[op.inputs[0], squares]))


def _weighted(op: Op, x: Operand, weights: Any, shape: tuple[int, ...], outputs: int = 1) -> View:
    """Adds up x × weights into a result that is viewed in `shape`, with the bias and the activation.

    The last axes of the weights, as many as `outputs`, are the layer's outputs. With those innermost, each sum keeps
    its order when it is vectorised, so no compiler needs -ffast-math for it.
    """
    y, bias = op.result(), [*op.inputs[2:], np.zeros((), "float32")][0]
    total = _reshaped(op.program, y, shape)
    if op.int8_weights and isinstance(weights, np.ndarray):
        integers, scales = in_eight_bits(weights.reshape(-1, math.prod(weights.shape[-outputs:])), -1)
        _copied(op.program, np.zeros((), "float32"), y)
        op.program.loop("{y} += {x} * (float) {w};", y=total, x=x, w=integers.reshape(weights.shape))
        op.program.loop("{y} = {y} * {scale} + {bias};", y=y, scale=scales.ravel(), bias=bias)
    else:
        _copied(op.program, bias, y)
        op.program.loop("{y} += {x} * {w};", y=total, x=x, w=weights)
    return _activated(op, y)


def _fully_connected(op: Op) -> View:
    outputs, inputs = op.inputs[1].shape
    x = _reshaped(op.program, op.inputs[0], (-1, inputs, 1))
    return _weighted(op, x, viewed(op.inputs[1], np.transpose), (-1, 1, outputs))


def _matmul(op: Op) -> View:
    a = viewed(op.inputs[0], lambda array: (array.mT if op.options.adjX else array)[..., None])
    b = viewed(op.inputs[1], lambda array: (array.mT if op.options.adjY else array)[..., None, :, :])
    *rows, columns = op.outputs[0].shape
    return _weighted(op._replace(int8_weights=False), a, b, (*rows, 1, columns))


def _windows(op: Op, x: View, sizes: tuple[int, ...], filler: float = 0) -> Any:
    """Returns (batch, height, width, the window's height, its width, channels)."""
    options, sides = op.options, op.outputs[0].shape[1:3]
    strides = np.array([options.strideH, options.strideW])
    gaps = np.array([getattr(options, f"dilation{side}Factor", 1) for side in "HW"])
    spans = (np.array(sizes) - 1) * gaps + 1
    missing = np.maximum((np.array(sides) - 1) * strides + spans - x.shape[1:3], 0)
    x = _padded(op.program, x, [(0, 0), *((each // 2, each - each // 2) for each in missing), (0, 0)], filler)
    chosen = np.s_[:, :: strides[0], :: strides[1], :, :: gaps[0], :: gaps[1]]
    return viewed(x, lambda array: np.moveaxis(sliding_window_view(array, tuple(spans), (1, 2))[chosen], 3, -1))


def _convolution(op: Op) -> View:
    weights = viewed(op.inputs[1], lambda array: np.moveaxis(array, 0, -1))
    *pixels, outputs = op.outputs[0].shape
    x = _windows(op, op.inputs[0], weights.shape[:2])
    groups = x.shape[-1] // weights.shape[2]
    x = viewed(x, lambda array: array.reshape(*array.shape[:-1], groups, -1).mT[..., None])
    weights = _reshaped(op.program, weights, (*weights.shape[:3], groups, -1))
    return _weighted(op, x, weights, (*pixels, 1, 1, 1, groups, outputs // groups), outputs=2)


def _depthwise(op: Op) -> View:
    """Translates a depthwise convolution as an ordinary one with a group for each channel."""
    weights = viewed(op.inputs[1], lambda array: array.swapaxes(0, 3))
    return _convolution(op._replace(inputs=[op.inputs[0], weights, *op.inputs[2:]]))


def _space_to_batch(op: Op) -> View:
    """Moves blocks of pixels into the batch, which with `_batch_to_space` is how TensorFlow dilates a convolution."""
    x, blocks, widths = op.inputs
    x = _padded(op.program, x, [(0, 0), *widths, (0, 0)])
    split = [size for side, block in zip(x.shape[1:-1], blocks, strict=True) for size in (side // block, block)]
    x = _reshaped(op.program, x, (x.shape[0], *split, -1))
    inner = range(2, len(split) + 1, 2)
    return _reshape(op, viewed(x, lambda array: np.moveaxis(array, inner, range(len(blocks)))))


def _batch_to_space(op: Op) -> Operand:
    x, blocks, crops = op.inputs
    sides, inner = x.shape[1:-1] * blocks, range(2, 2 * len(blocks) + 1, 2)
    x = _reshaped(op.program, x, (*blocks, -1, *x.shape[1:]))
    x = viewed(x, lambda array: np.moveaxis(array, range(len(blocks)), inner))
    kept = (slice(before, side - after) for side, (before, after) in zip(sides, crops, strict=True))
    return viewed(_reshaped(op.program, x, (x.shape[0], *sides, -1)), lambda array: array[:, *kept])


def _pool(op: Op, *, averages: bool) -> View:
    """Pools each window. An average counts only the pixels that are inside the image."""
    x, sizes = op.inputs[0], (op.options.filterHeight, op.options.filterWidth)
    windows = _windows(op, x, sizes, 0 if averages else -text.FLOAT_MAX)
    y = _reduced(op.program, _SUM if averages else _MAX, windows, (3, 4))
    if averages:
        ones = _copied(op.program, np.ones((), "float32"), new((*x.shape[:3], 1), "float32"))
        op.program.loop("{y} /= {count};", y=y, count=_reduced(op.program, _SUM, _windows(op, ones, sizes), (3, 4)))
    return _activated(op, _reshape(op, y))


KERNELS: dict[str, Callable[[Op], Any]] = {
    **{name: functools.partial(_elementwise, expression) for name, expression in _ELEMENTWISE.items()},
    **dict.fromkeys(["RESHAPE", "SQUEEZE", "EXPAND_DIMS"], _reshape),
    **dict.fromkeys(["CONCATENATION", "PACK"], _join),
    **dict.fromkeys(["PAD", "PADV2"], lambda op: _padded(op.program, *op.inputs)),
    **dict.fromkeys(["REDUCE_MAX", "REDUCE_ANY"], functools.partial(_reduce, _MAX)),
    **dict.fromkeys(["REDUCE_MIN", "REDUCE_ALL"], functools.partial(_reduce, _MIN)),
    "ARG_MAX": functools.partial(_arg_best, ">"),
    "ARG_MIN": functools.partial(_arg_best, "<"),
    "AVERAGE_POOL_2D": functools.partial(_pool, averages=True),
    "BATCH_MATMUL": _matmul,
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "BROADCAST_TO": lambda op: _copied(op.program, op.inputs[0], op.result()),
    "CAST": _cast,
    "CONV_2D": _convolution,
    "DEPTHWISE_CONV_2D": _depthwise,
    "FULLY_CONNECTED": _fully_connected,
    "GATHER": _gather,
    "GELU": _gelu,
    "L2_NORMALIZATION": _unit_length,
    "LEAKY_RELU": lambda op: _elementwise(
        _ELEMENTWISE["PRELU"], op._replace(inputs=[*op.inputs, np.array(op.options.alpha, "float32")])
    ),
    "LOG_SOFTMAX": functools.partial(_softmax, log=True),
    "MAX_POOL_2D": functools.partial(_pool, averages=False),
    "MEAN": _mean,
    "REDUCE_PROD": functools.partial(_reduce, _PRODUCT),
    "REVERSE_V2": lambda op: viewed(op.inputs[0], lambda array: np.flip(array, op.inputs[1].tolist())),
    "SELECT": _select,
    "SLICE": _slice,
    "SOFTMAX": _softmax,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "SPLIT": lambda op: _split(op, op.inputs[1], op.inputs[0].item()),
    "SPLIT_V": lambda op: _split(op, op.inputs[0], op.inputs[2].item()),
    "STRIDED_SLICE": _strided_slice,
    "SUM": functools.partial(_reduce, _SUM),
    "TANH": _tanh,
    "TILE": _tile,
    "TRANSPOSE": lambda op: viewed(op.inputs[0], lambda array: array.transpose(op.inputs[1])),
    "UNPACK": lambda op: _split(op, op.inputs[0], op.options.axis, drops_axis=True),
}
_TAKE_ONLY_DATA = [*_ELEMENTWISE, *WEIGHTED_OPS, "BATCH_MATMUL", "CONCATENATION", "GATHER", "PACK", "SELECT"]
DATA_INPUTS = {"SPLIT": (1,), "PADV2": (0, 2), **dict.fromkeys(_TAKE_ONLY_DATA, range(sys.maxsize))}
"""The inputs that may depend on the observation, where that is not the first alone. The others must be constants."""
