"""Converting a policy to ONNX, with tf2onnx. Needs Keras on TensorFlow, and the `onnx` extra."""

import dataclasses
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
import tf2onnx

from tfrl.backend.private import all_layers
from tfrl.backend.tensorflow import SELECTION, without_branches
from tfrl.core import ExportError
from tfrl.core.library_logs import library_logs_hidden
from tfrl.export.branches import skippable
from tfrl.export.flatbuffer import ops_in_layers
from tfrl.export.graphs import guarded
from tfrl.policies import FlatPolicy, Policy
from tfrl.runtime.description import DESCRIBE, GREEDY, Description
from tfrl.runtime.onnx import empty_seal, sealed

OPSET = 17
_IDENTITIES = {
    "Erfc": [("Erf", "x"), ("Sub", "one", "last")],
    "Expm1": [("Exp", "x"), ("Sub", "last", "one")],
    "Log1p": [("Add", "x", "one"), ("Log", "last")],
}
"""Ops of Keras's activations that this opset lacks, each as two that it has."""


def onnx_model(policy: Policy) -> bytes:
    """Returns the greedy signature, with a free dimension `batch`."""
    any_count = policy.spaces.candidates is not None
    description = dataclasses.replace(Description.of(policy), signatures=(GREEDY,), any_count=any_count)
    specs = [tf.TensorSpec((None, *shape), dtype, name) for name, (shape, dtype) in description.inputs(GREEDY).items()]
    outputs = description.outputs(GREEDY)
    actions = guarded(policy, FlatPolicy(policy).actions)

    @tf.function(autograph=False)
    def act(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        return dict(zip(outputs, actions(*tensors), strict=True))

    with without_branches():  # tf2onnx loses the shapes within a branch.
        traced = act.get_concrete_function(*specs)  # Outside the next block, which would hide the user's warnings.
    with library_logs_hidden(), without_branches():
        model, _ = tf2onnx.convert.from_function(act, specs, opset=OPSET, custom_rewriter=[_keep_selections])
    nodes = [each for node in model.graph.node for each in _spelled_out(node)]
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    # tf2onnx leaves an op that it cannot convert as it was, in a file that no runtime loads.
    if unknown := [(node.op_type, node.name) for node in nodes if not onnx.defs.has(node.op_type, OPSET, node.domain)]:
        raise ExportError(
            f"ONNX has no op for {ops_in_layers(unknown, all_layers(policy))}, so nothing was written. Change that "
            "part of the network, or export a .tflite file or a SavedModel."
        )
    _make_conditional(model.graph)
    by_name = {tensor.name: tensor for tensor in model.graph.output}
    ordered = [
        onnx.helper.make_tensor_value_info(name, by_name[name].type.tensor_type.elem_type, ["batch", *spec.shape])
        for name, spec in outputs.items()
    ]
    model.graph.ClearField("output")
    model.graph.output.extend(ordered)
    # A tensor that a layer keeps, as Keras's Normalization does, comes out as a further input.
    kept = {inner.name: outer for outer, inner in traced.graph.captures}
    for tensor in list(model.graph.input):
        if tensor.name in kept:
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(kept[tensor.name]), tensor.name))
            model.graph.input.remove(tensor)
        else:
            tensor.type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.helper.set_model_props(model, {DESCRIBE: description.dumps(), "tfrl_seal": empty_seal(0).decode()})
    return sealed(model.SerializeToString())


def _keep_selections(graph: Any, nodes: list[Any]) -> list[Any]:
    """Keeps tf2onnx from selecting by multiplying with 0 and 1, which would let NaN through."""
    for node in nodes:
        if node.type == "SelectV2" and graph.get_dtype(node.output[0]) == onnx.TensorProto.FLOAT:
            node.set_attr("handles_nan", True)
    return nodes


def _make_conditional(graph: onnx.GraphProto) -> None:
    """Turns the selection that stands for `backend.either` into an If. Its branches see the outer graph's tensors."""
    nodes = list(graph.node)
    for select in [node for node in nodes if node.op_type == "Where" and node.name.endswith(SELECTION)]:
        inner = skippable(nodes, select, [each.name for each in graph.output], lambda node: (node.input, node.output))
        branches = {}
        for name, own, value in ("then_branch", inner, select.input[1]), ("else_branch", [], select.input[2]):
            result = onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
            last = onnx.helper.make_node("Identity", [value], [name])
            branches[name] = onnx.helper.make_graph([*own, last], name, [], [result])
        choice = onnx.helper.make_node("If", select.input[:1], select.output, **branches)
        nodes = [choice if node is select else node for node in nodes if all(node is not each for each in inner)]
    graph.ClearField("node")
    graph.node.extend(nodes)


def _spelled_out(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    if node.op_type not in _IDENTITIES:
        return [node]
    names = {"x": node.input[0], "one": f"{node.name}/one", "last": f"{node.name}/last"}
    steps = zip(_IDENTITIES[node.op_type], [names["last"], node.output[0]], strict=True)
    return [
        onnx.helper.make_node("Constant", [], [names["one"]], value_float=1.0),
        *(onnx.helper.make_node(op, [names[key] for key in inputs], [output]) for (op, *inputs), output in steps),
    ]
