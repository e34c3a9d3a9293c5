"""Converting a policy to ONNX, with tf2onnx. Needs Keras on TensorFlow, and the `onnx` extra."""

import dataclasses

import onnx
import tensorflow as tf
import tf2onnx

from tfrl.errors import ExportError
from tfrl.export.blame import ops_in_layers
from tfrl.logs import library_logs_hidden
from tfrl.policies import FlatPolicy, Policy
from tfrl.runtime.description import DESCRIBE, GREEDY, Description
from tfrl.runtime.onnx import empty_seal, sealed

OPSET = 17


def onnx_model(policy: Policy) -> bytes:
    """Returns the greedy signature, with a free dimension `batch`."""
    description = dataclasses.replace(Description.of(policy), signatures=(GREEDY,))
    specs = [tf.TensorSpec((None, *shape), dtype, name) for name, (shape, dtype) in description.inputs(GREEDY).items()]
    outputs = description.outputs(GREEDY)

    @tf.function(autograph=False)
    def act(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        return dict(zip(outputs, FlatPolicy(policy).actions(*tensors), strict=True))

    act.get_concrete_function(*specs)  # Outside the next block, which would hide the warnings of the user's layers.
    with library_logs_hidden():
        model, _ = tf2onnx.convert.from_function(act, specs, opset=OPSET)
    # tf2onnx leaves an op that it cannot convert as it was, in a file that no runtime loads.
    if unknown := [
        (node.op_type, node.name) for node in model.graph.node if not onnx.defs.has(node.op_type, node.domain)
    ]:
        raise ExportError(
            f"ONNX has no op for {ops_in_layers(unknown, policy)}, so nothing was written. Change that part of the "
            "network, or export a .tflite file or a SavedModel."
        )
    by_name = {tensor.name: tensor for tensor in model.graph.output}
    ordered = [
        onnx.helper.make_tensor_value_info(name, by_name[name].type.tensor_type.elem_type, ["batch", *spec.shape])
        for name, spec in outputs.items()
    ]
    model.graph.ClearField("output")
    model.graph.output.extend(ordered)
    for tensor in model.graph.input:
        tensor.type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.helper.set_model_props(model, {DESCRIBE: description.dumps(), "tfrl_seal": empty_seal(0).decode()})
    return sealed(model.SerializeToString())
