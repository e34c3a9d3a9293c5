"""Giving an op to its kernel, so that nothing about the op passes unseen."""

from typing import Any

import numpy as np

from tfrl.export.c import text
from tfrl.export.c.kernels import DATA_INPUTS, KERNELS, Op, Unsupported
from tfrl.export.c.loops import Operand, View

_IN_THE_SHAPES = {"depthMultiplier", "keepDims", "keepNumDims", "newShape", "num", "numSplits", "padding"}
_IN_THE_SHAPES |= {"squeezeDims", "valuesCount", "inDataType", "outDataType", "outputType"}
"""These options show in the shapes and dtypes of an op's tensors, which is where the kernels take them from."""
_OF_QUANTIZED_TENSORS = {"asymmetricQuantizeInputs", "potScaleInt16", "quantizedBiasType"}
_ONLY_OF_FLOATS = {"DIV", "POW"}
"""In integers C would trap on a zero divisor, and round a power."""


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
    """Adds an op's loops to its program and returns its outputs, or raises `Unsupported`."""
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
