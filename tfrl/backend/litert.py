"""Running a TensorFlow function in LiteRT, where a call costs microseconds instead of hundreds of them."""

import re
from collections.abc import Callable, Sequence

import keras
import tensorflow as tf

from tfrl.backend import private
from tfrl.backend.common import ArraySpec, HostFunction, Tensor, Variables
from tfrl.core.library_logs import library_logs_hidden
from tfrl.core.litert import WeightedModel


class NotConvertible(Exception):
    """The graph needs more than TFLite's builtin ops."""


def convert(make_converter: Callable[[], tf.lite.TFLiteConverter]) -> bytes:
    """Makes and runs a converter quietly, with builtin ops alone."""
    try:
        with library_logs_hidden():
            converter = make_converter()
            converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
            return converter.convert()
    except Exception as error:  # TensorFlow does not export the converter's error class.
        missing = sorted(set(re.findall(r"'tf\.(\w+)' op is neither", str(error))))
        cause = f"TFLite has no builtin op for {', '.join(missing)}." if missing else str(error)[:1000]
        if "TensorList" in str(error):
            cause = "TFLite has no builtin ops for a loop over a sequence: give recurrent layers unroll=True."
        raise NotConvertible(cause) from error


def taking_weights(
    function: Callable[..., list[Tensor]], state: Variables, specs: Sequence[ArraySpec]
) -> tuple[Callable[..., list[Tensor]], list[ArraySpec]]:
    """Returns `function` with the variables as further inputs, and the specs of all its inputs."""
    count = len(specs)

    def pure(*tensors: Tensor) -> list[Tensor]:
        with keras.StatelessScope(list(zip(state, tensors[count:], strict=True))):
            return function(*tensors[:count])

    return pure, [*specs, *(ArraySpec(variable.shape, variable.dtype) for variable in state)]


def weighted_model(function: Callable[..., list[Tensor]], state: Variables, specs: Sequence[ArraySpec]) -> bytes:
    """Converts `function` for a `WeightedModel`."""
    pure, everything = taking_weights(function, state, specs)
    graph = tf.function(pure, autograph=False).get_concrete_function(*(tf.TensorSpec(*spec) for spec in everything))
    if graph.variables:
        raise NotConvertible("The network reads variables that Keras does not track.")
    return convert(lambda: tf.lite.TFLiteConverter.from_concrete_functions([graph]))


def snapshot_function(
    function: Callable[..., list[Tensor]], state: Variables, specs: Sequence[ArraySpec]
) -> Callable[[], HostFunction]:
    model = WeightedModel(weighted_model(function, state, specs), len(state))
    read = private.variables_reader([variable.value for variable in state])

    def load_variables() -> HostFunction:
        model.load(read())
        return model

    return load_variables
