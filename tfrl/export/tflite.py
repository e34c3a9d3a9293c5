"""Converting a policy to TFLite, in each mode. Needs Keras on TensorFlow."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from tfrl.backend import litert
from tfrl.backend.private import quantized_model, replacing_ops
from tfrl.core import ExportError
from tfrl.core.library_logs import library_logs_hidden
from tfrl.export import flatbuffer, micro, pooling, saved_model
from tfrl.export.blame import ops_in_layers
from tfrl.export.calibrating import add_ranges
from tfrl.export.graphs import Act, Equalized, bounded_actions, chained, guarded
from tfrl.export.request import TFLITE
from tfrl.policies import FlatPolicy, Policy
from tfrl.runtime.description import GREEDY, SAMPLE, SAMPLE_WITH_LOG_PROB, Description, Range

_ELU_SLOPE = 12345 / 2**16


def tflite_model(policy: Policy, quantize: str | None, calibration: list[np.ndarray], kind: str) -> bytes:
    """Returns a model that is fit for a microcontroller and a browser too, as far as it can be."""
    description = dataclasses.replace(Description.of(policy), quantization=quantize)
    if greedy_only := kind != TFLITE or quantize == "full_int8":
        description = dataclasses.replace(description, signatures=(GREEDY,))
    if quantize == "full_int8":
        model, description = _full_int8(policy, description, calibration)
    else:
        act, ranges = _float_graph(policy, quantize, calibration)
        description = dataclasses.replace(description, ranges=ranges if quantize == "int8" else {})
        act = guarded(policy, act)
        signatures = saved_model.signatures(act, description, [GREEDY])
        if not greedy_only:
            with replacing_ops(pooling.REPLACEMENTS):
                signatures |= saved_model.signatures(act, description, [SAMPLE_WITH_LOG_PROB])
        model = _convert(policy, signatures, dynamic=quantize == "dynamic")
    if quantize == "float16":
        flatbuffer.halve_weights(model)
    elif quantize == "int8":  # The normaliser, the noise and the actions' bounds would not survive 8 bits.
        add_ranges(model, _by_signature(description, calibration), of_ops=flatbuffer.WEIGHTED_OPS)
        model = _quantized(model, denylisted_ops=sorted(flatbuffer.op_names(model) - flatbuffer.WEIGHTED_OPS))
    micro.lower(model)
    flatbuffer.declare_batch_of_one(model)
    if not greedy_only:
        flatbuffer.add_signature(model, SAMPLE, like=SAMPLE_WITH_LOG_PROB, outputs=description.outputs(SAMPLE))
    return flatbuffer.finished(model, description, named=[op.outputs[0] for _, op, _ in micro.missing_ops(model)])


def model_for_c(policy: Policy, quantize: str | None, calibration: list[np.ndarray]) -> bytes:
    """Returns the greedy signature in floats. If it is quantised, its kernels have the values that int8 will hold.

    It needs no guard, since the C function refuses what is not finite.
    """
    description = dataclasses.replace(Description.of(policy), quantization=quantize, signatures=(GREEDY,))
    act, _ = _float_graph(policy, quantize, calibration)
    model = _convert(policy, saved_model.signatures(act, description))
    if quantize:
        flatbuffer.round_weights(model)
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


def _float_graph(policy: Policy, quantize: str | None, calibration: list[np.ndarray]) -> tuple[Act, dict[str, Range]]:
    """Returns the function to convert, and for 8 bits the ranges that it was laid out for."""
    if quantize in ("dynamic", "int8"):
        graph = Equalized(policy, calibration)
        return graph.mixed, graph.ranges
    return functools.partial(bounded_actions, policy) if quantize else FlatPolicy(policy).actions, {}


def _full_int8(policy: Policy, description: Description, calibration: list[np.ndarray]) -> tuple[Any, Description]:
    graph = Equalized(policy, calibration)
    outer = graph.scalings
    specs = description.inputs(GREEDY)
    inputs = {name: spec._replace(dtype="float32") if name in outer else spec for name, spec in specs.items()}
    model = _convert(policy, {GREEDY: saved_model.trace(graph.integer, inputs, list(description.outputs(GREEDY)))})
    scaled = list(map(graph.for_integer, inputs, calibration))
    add_ranges(model, _by_signature(description, scaled))
    # The runtimes have an integer ELU, but the quantiser does not. So it is shown a leaky ReLU with a telltale slope.
    for _, op, name in flatbuffer.operators(model):
        if name == "ELU":
            flatbuffer.become(model, op, "LEAKY_RELU", schema.LeakyReluOptionsT(_ELU_SLOPE))
    model = _quantized(model, input_data_type=tf.int8, output_data_type=tf.int8)
    for _, op, name in flatbuffer.operators(model):
        if name == "LEAKY_RELU" and op.builtinOptions.alpha == _ELU_SLOPE:
            flatbuffer.become(model, op, "ELU")
    if floats := ops_in_layers(flatbuffer.origins(flatbuffer.float_ops(model)), policy):
        raise ExportError(
            f"full_int8 cannot make these ops integer: {floats}. Nothing was written. "
            "Use quantize='int8', which leaves them in floats and runs on a microcontroller too, or train without "
            "those layers: dense and convolutional ones with ReLU, ELU or tanh all have an integer form."
        )
    inner = flatbuffer.outer_quantization(model)
    scaling = {name: chained(inner[name], each) for name, each in outer.items()}
    return model, dataclasses.replace(description, scaling=scaling, ranges=graph.ranges)


def _convert(policy: Policy, signatures: Mapping[str, Any], *, dynamic: bool = False) -> Any:
    try:
        return saved_model.converted(policy.variables, signatures, dynamic=dynamic)
    except litert.NotConvertible as error:
        raise ExportError(
            f"The policy does not convert. {error} Change that part of the network, or export a SavedModel."
        ) from error


def _by_signature(description: Description, calibration: list[np.ndarray]) -> dict[str, dict[str, np.ndarray]]:
    noise = np.random.default_rng(0).random((len(calibration[0]), description.noise_size), "float32")
    return {
        flatbuffer.alias(name): dict(zip(description.inputs(name), [*calibration, noise], strict=False))
        for name in (GREEDY, SAMPLE_WITH_LOG_PROB)
    }


def _quantized(model: Any, **options: Any) -> Any:
    with library_logs_hidden():
        return flatbuffer.unpacked(quantized_model(flatbuffer.packed(model), **options))
