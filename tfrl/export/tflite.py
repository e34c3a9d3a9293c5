"""Converting a policy to TFLite, in each mode. Needs Keras on TensorFlow."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.backend import litert
from tfrl.backend.private import replacing_ops
from tfrl.backend.tensorflow import without_branches
from tfrl.core import ExportError
from tfrl.export import branches, flatbuffer, micro, quantization
from tfrl.export.graphs import Act, guarded, signatures, trace
from tfrl.export.op_replacements import REDUCTIONS
from tfrl.export.saved_model import saved
from tfrl.policies import FlatPolicy, Policy
from tfrl.policies.flow import FlowPolicy
from tfrl.runtime.description import ACTING, GREEDY, SAMPLE, SAMPLE_WITH_LOG_PROB, Description, Range

_REFUSAL = "The policy does not convert. {} Change that part of the network, or export a SavedModel."
_FIRST = f"a_{GREEDY}"
"""The greedy signature's name in the converter, which sorts the subgraphs. A plain `invoke()` runs the first."""


def tflite_model(policy: Policy, *calibration: np.ndarray, quantize: str | None, greedy_only: bool) -> bytes:
    """Returns a model that is fit for a microcontroller and a browser too, as far as it can be."""
    description = replace(Description.of(policy), quantization=quantize)
    greedy_only = greedy_only or quantize == "full_int8"
    names = (
        (GREEDY,) if greedy_only else tuple(each for each in description.signatures if each in ACTING or not quantize)
    )
    any_count = policy.spaces.candidates is not None and not greedy_only and quantize != "int8"
    description = replace(description, signatures=names, any_count=any_count)
    derived = {SAMPLE} if SAMPLE_WITH_LOG_PROB in names else set()
    if quantize == "full_int8":
        model, description = _full_int8(policy, description, calibration)
    else:
        act, ranges = _float_graph(policy, quantize, calibration)
        description = replace(description, ranges=ranges if quantize == "int8" else {})
        act = guarded(policy, act)
        with without_branches():
            traced = signatures(act, description, [GREEDY])
            with replacing_ops(REDUCTIONS):
                traced |= signatures(act, description, sorted({*names} - {GREEDY} - derived))
        model = converted(policy.variables, traced, dynamic=quantize == "dynamic")
    if quantize == "float16":
        quantization.halve_weights(model)
    elif quantize == "int8":
        model = quantization.quantize_layers(model, description, calibration)
    micro.lower(model)
    flatbuffer.declare_shapes(model, description)
    branches.make_conditional(model)
    if derived:
        flatbuffer.add_signature(model, SAMPLE, like=SAMPLE_WITH_LOG_PROB, outputs=description.outputs(SAMPLE))
    return flatbuffer.finished(model, description, named=[op.outputs[0] for _, op in micro.missing_ops(model)])


def model_for_c(policy: Policy, *calibration: np.ndarray, quantize: str | None) -> bytes:
    """Returns the greedy signature in floats. If it is quantised, its kernels have the values that int8 will hold.

    It needs no guard, since the C function refuses what is not finite.
    """
    description = replace(Description.of(policy), quantization=quantize, signatures=(GREEDY,))
    act, _ = _float_graph(policy, quantize, calibration)
    with without_branches():
        traced = signatures(act, description, [GREEDY])
    model = converted(policy.variables, traced)
    if quantize:
        quantization.round_weights(model)
    return flatbuffer.finished(model, description)


def collecting_model(policy: Policy, *, batch_size: int) -> bytes:
    """Returns the model that Ray's workers collect with, whose last inputs are the policy's weights."""
    flat = FlatPolicy(policy)
    try:
        return litert.weighted_model(flat.actions_and_samples, flat.variables, flat.input_specs(batch_size, noise=True))
    except litert.NotConvertible as error:
        raise ExportError(f"The policy does not convert. {error} Change that part of the network.") from error


def converted(
    variables: Sequence[Any], traced: Mapping[str, Any], refusal: str = _REFUSAL, *, dynamic: bool = False
) -> Any:
    """Returns the unpacked TFLite model of these signatures, or raises the `refusal` with the cause in its braces."""

    def make_converter() -> tf.lite.TFLiteConverter:
        converter = tf.lite.TFLiteConverter.from_saved_model(str(folder))
        converter.optimizations = [tf.lite.Optimize.DEFAULT] if dynamic else []
        return converter

    with saved(variables, {_FIRST if name == GREEDY else name: each for name, each in traced.items()}) as folder:
        try:
            model = flatbuffer.unpacked(litert.convert(make_converter))
        except litert.NotConvertible as error:
            raise ExportError(refusal.format(error)) from error
    model.signatureDefs[0].signatureKey = GREEDY.encode()
    for each in model.subgraphs[0], *model.subgraphs[0].tensors:
        each.name = each.name.replace(_FIRST.encode(), GREEDY.encode())
    return model


def _float_graph(
    policy: Policy, quantize: str | None, calibration: Sequence[np.ndarray]
) -> tuple[Act, dict[str, Range]]:
    """Returns the function to convert, and for 8 bits the ranges that it was laid out for."""
    if quantize in ("dynamic", "int8"):
        graph = quantization.Equalized(policy, calibration)
        return graph.mixed, graph.ranges
    return functools.partial(quantization.bounded_actions, policy) if quantize else FlatPolicy(policy).actions, {}


def _full_int8(policy: Policy, description: Description, calibration: Sequence[np.ndarray]) -> tuple[Any, Description]:
    if any(policy.encoder.is_listed) or policy.encoder.has_ids:
        raise ExportError("full_int8 does not work with candidates, strings or embeddings. Use quantize='int8'.")
    if isinstance(policy, FlowPolicy):
        raise ExportError(
            "full_int8 does not work with FlowBC, whose planned actions need floats. Use quantize='int8'."
        )
    graph = quantization.Equalized(policy, calibration)
    specs = description.inputs(GREEDY)
    inputs = {name: spec._replace(dtype="float32") if name in graph.scalings else spec for name, spec in specs.items()}
    model = converted(policy.variables, {GREEDY: trace(graph.integer, inputs, list(description.outputs(GREEDY)))})
    model = quantization.quantize_fully(model, policy, description, list(map(graph.for_integer, inputs, calibration)))
    return model, replace(description, scaling=graph.scalings_in(model), ranges=graph.ranges)
