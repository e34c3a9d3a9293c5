"""Running a TensorFlow function in LiteRT, where a call costs microseconds instead of hundreds of them."""

import re
from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from tfrl.backend.common import ArraySpec, HostFunction, Tensor, Variables
from tfrl.logs import native_logs_hidden


class NotConvertible(Exception):
    """The graph needs more than TFLite's builtin ops."""


def convert(make_converter: Callable[[], tf.lite.TFLiteConverter]) -> bytes:
    """Makes and runs a converter quietly, with builtin ops alone."""
    try:
        with native_logs_hidden():
            converter = make_converter()
            converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
            return converter.convert()
    except Exception as error:  # TensorFlow does not export the converter's error class.
        missing = sorted(set(re.findall(r"'tf\.(\w+)' op is neither", str(error))))
        cause = f"TFLite has no builtin op for {', '.join(missing)}." if missing else str(error)[:1000]
        if "TensorList" in str(error):
            cause = "TFLite has no builtin ops for a loop over a sequence: give recurrent layers unroll=True."
        raise NotConvertible(cause) from error


def snapshot_function(
    function: Callable[..., list[Tensor]], state: Variables, specs: Sequence[ArraySpec]
) -> Callable[[], HostFunction]:
    """Converts `function` once, with the variables as further inputs, so that new weights need no new conversion."""
    count = len(specs)

    def pure(*tensors: Tensor) -> list[Tensor]:
        with keras.StatelessScope(list(zip(state, tensors[count:], strict=True))):
            return function(*tensors[:count])

    everything = [*specs, *(ArraySpec(variable.shape, variable.dtype) for variable in state)]
    graph = tf.function(pure, autograph=False).get_concrete_function(*(tf.TensorSpec(*spec) for spec in everything))
    if graph.variables:
        raise NotConvertible("The network reads variables that Keras does not track.")
    model = convert(lambda: tf.lite.TFLiteConverter.from_concrete_functions([graph]))
    with native_logs_hidden():
        interpreter = Interpreter(model_content=model, num_threads=1)
        interpreter.allocate_tensors()
    inputs = [detail["index"] for detail in interpreter.get_input_details()]
    outputs = [detail["index"] for detail in interpreter.get_output_details()]
    sources = [(slot, variable.value) for slot, variable in zip(inputs[count:], state, strict=True)]

    def run(*arrays: np.ndarray) -> list[np.ndarray]:
        for slot, array in zip(inputs, arrays, strict=False):
            interpreter.set_tensor(slot, array)
        interpreter.invoke()
        return [interpreter.get_tensor(slot) for slot in outputs]

    def load_variables() -> HostFunction:
        for slot, variable in sources:  # In a quarter of the time of `variable.numpy()`.
            value = tf.raw_ops.ReadVariableOp(resource=variable.handle, dtype=variable.dtype)
            interpreter.set_tensor(slot, np.asarray(value))
        return run

    return load_variables
