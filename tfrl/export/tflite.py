"""Converting a policy to TFLite, in each mode. Needs Keras on TensorFlow."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.lite.python import convert

from tfrl.backend import litert
from tfrl.errors import ExportError
from tfrl.export import flatbuffer, saved_model
from tfrl.export.calibrating import add_ranges
from tfrl.export.graphs import Equalized, bounded_actions, chained
from tfrl.logs import library_logs_hidden
from tfrl.policies import FlatPolicy, Policy
from tfrl.runtime.description import GREEDY, SAMPLE, Description


def tflite_model(policy: Policy, quantize: str | None, calibration: list[np.ndarray], *, greedy_only: bool) -> bytes:
    description = dataclasses.replace(Description.of(policy), quantization=quantize)
    if greedy_only or quantize == "full_int8":
        description = dataclasses.replace(description, signatures=(GREEDY,))
    if quantize == "full_int8":
        return _full_int8(policy, description, calibration)
    if quantize in ("dynamic", "int8"):
        act = Equalized(policy, calibration).mixed
    else:
        act = functools.partial(bounded_actions, policy) if quantize else FlatPolicy(policy).actions
    model = _convert(policy, saved_model.signatures(act, description), dynamic=quantize == "dynamic")
    if quantize == "float16":
        flatbuffer.halve_weights(model)
    elif quantize == "int8":  # The normaliser, the noise and the actions' bounds would not survive 8 bits.
        add_ranges(model, _by_signature(description, calibration), of_ops=flatbuffer.WEIGHTED_OPS)
        model = _quantized(model, denylisted_ops=sorted(flatbuffer.op_names(model) - flatbuffer.WEIGHTED_OPS))
    return flatbuffer.finished(model, description)


def collecting_model(policy: Policy, batch_size: int) -> bytes:
    try:
        return litert.weighted_model(
            FlatPolicy(policy).actions_and_samples,
            policy.variables,
            FlatPolicy(policy).input_specs(batch_size, noise=True),
        )
    except litert.NotConvertible as error:
        raise ExportError(f"The policy does not convert. {error} Change that part of the network.") from error


def _full_int8(policy: Policy, description: Description, calibration: list[np.ndarray]) -> bytes:
    graph = Equalized(policy, calibration)
    outer = graph.scalings
    specs = description.inputs(GREEDY)
    inputs = {name: spec._replace(dtype="float32") if name in outer else spec for name, spec in specs.items()}
    model = _convert(policy, {GREEDY: saved_model.trace(graph.integer, inputs, list(description.outputs(GREEDY)))})
    scaled = list(map(graph.for_integer, inputs, calibration))
    add_ranges(model, _by_signature(description, scaled))
    model = _quantized(model, input_data_type=tf.int8, output_data_type=tf.int8)
    if names := flatbuffer.float_ops(model):
        raise ExportError(
            f"full_int8 cannot make these ops integer: {', '.join(sorted(names))}. Nothing was written. Change that "
            "part of the network, or use quantize='int8', which leaves them in floats."
        )
    inner = flatbuffer.outer_quantization(model)
    scaling = {name: chained(inner[name], each) for name, each in outer.items()}
    return flatbuffer.finished(model, dataclasses.replace(description, scaling=scaling))


def _convert(policy: Policy, signatures: Mapping[str, Any], *, dynamic: bool = False) -> Any:
    def make_converter() -> tf.lite.TFLiteConverter:
        converter = tf.lite.TFLiteConverter.from_saved_model(str(folder))
        converter.optimizations = [tf.lite.Optimize.DEFAULT] if dynamic else []
        return converter

    with saved_model.saved(policy, {flatbuffer.alias(name): each for name, each in signatures.items()}) as folder:
        try:
            return flatbuffer.unpacked(litert.convert(make_converter))
        except litert.NotConvertible as error:
            raise ExportError(
                f"The policy does not convert. {error} Change that part of the network, or export a SavedModel."
            ) from error


def _by_signature(description: Description, calibration: list[np.ndarray]) -> dict[str, dict[str, np.ndarray]]:
    noise = np.random.default_rng(0).random((len(calibration[0]), description.noise_size), "float32")
    return {
        flatbuffer.alias(name): dict(zip(description.inputs(name), [*calibration, noise], strict=False))
        for name in (GREEDY, SAMPLE)
    }


def _quantized(model: Any, **options: Any) -> Any:
    """The converter's last stage. It has no public way to quantise some ops alone."""
    with library_logs_hidden():
        return flatbuffer.unpacked(convert.mlir_quantize(flatbuffer.packed(model), **options))
