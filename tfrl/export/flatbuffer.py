"""Reading and editing a converted TFLite model, where the converter has no option for the job."""

from collections.abc import Iterator
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tfrl.runtime import metadata
from tfrl.runtime.description import GREEDY, Description, Scaling

WEIGHTED_OPS = {"FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D"}
_OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_FLOAT32, _FLOAT16 = schema.TensorType.FLOAT32, schema.TensorType.FLOAT16


def alias(signature: str) -> str:
    """The converter sorts subgraphs by name, and a plain `invoke()` runs the first. `finished` takes the alias back."""
    return f"a_{GREEDY}" if signature == GREEDY else signature


def unpacked(model: bytes) -> Any:
    return schema.ModelT.InitFromPackedBuf(model)


class _Builder(flatbuffers.Builder):
    def CreateNumpyVector(self, array: np.ndarray) -> int:
        """The schema asks for weights on 16-byte boundaries, which the generated Python leaves out."""
        self.Prep(16, array.nbytes)
        return super().CreateNumpyVector(array)


def packed(model: Any) -> bytes:
    builder = _Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def finished(model: Any, description: Description) -> bytes:
    """Returns the model with its proper names, its description and its seal."""
    wrong, right = alias(GREEDY).encode(), GREEDY.encode()
    for signature in model.signatureDefs:
        signature.signatureKey = signature.signatureKey.replace(wrong, right)
    for named in model.subgraphs[0], *model.subgraphs[0].tensors:
        named.name = named.name.replace(wrong, right)
    for subgraph in model.subgraphs if description.quantization else ():  # They outweigh a small policy's weights.
        for index in set(range(len(subgraph.tensors))) - {*subgraph.inputs, *subgraph.outputs}:
            subgraph.tensors[index].name = b"%d" % index
    for name, content in (metadata.DESCRIPTION, description.dumps().encode()), (metadata.SEAL, metadata.EMPTY_SEAL):
        model.metadata.append(schema.MetadataT(name, _add_buffer(model, content)))
    return metadata.sealed(packed(model))


def computed_floats(model: Any, graph: Any, of_ops: set[str] | None) -> set[int]:
    """Returns the float tensors of a subgraph's ops, or of some of them, without the constants."""
    ops = [op for owner, op, name in _ops(model) if owner is graph and (of_ops is None or name in of_ops)]
    tensors = {int(index): graph.tensors[index] for op in ops for index in [*op.inputs, *op.outputs] if index >= 0}
    return {i for i, each in tensors.items() if each.type == _FLOAT32 and model.buffers[each.buffer].data is None}


def op_names(model: Any) -> set[str]:
    return {name for _, _, name in _ops(model)}


def float_ops(model: Any) -> set[str]:
    """Returns the ops that compute in floats, without those that only convert for them."""
    names = {
        name
        for subgraph, op, name in _ops(model)
        if any(subgraph.tensors[index].type == _FLOAT32 for index in [*op.inputs, *op.outputs] if index >= 0)
    }
    return names - {"QUANTIZE", "DEQUANTIZE"} or names


def outer_quantization(model: Any) -> dict[str, Scaling]:
    """Returns the real numbers that the first signature's int8 tensors stand for."""
    signature, found = model.signatureDefs[0], {}
    for entry in [*signature.inputs, *signature.outputs]:
        tensor = model.subgraphs[0].tensors[entry.tensorIndex]
        if tensor.type == schema.TensorType.INT8:
            scale, zero = tensor.quantization.scale[0], tensor.quantization.zeroPoint[0]
            found[entry.name.decode()] = Scaling(scale, -zero * scale)
    return found


def halve_weights(model: Any) -> None:
    """Stores the layers' kernels as float16. The converter would round and saturate the normaliser's numbers too."""
    dequantize = schema.BuiltinOperator.DEQUANTIZE
    model.operatorCodes.append(schema.OperatorCodeT(dequantize, version=3, builtinCode=dequantize))
    halves: dict[bytes, int] = {}
    for subgraph, op, name in list(_ops(model)):
        kernel = subgraph.tensors[op.inputs[1]] if name in WEIGHTED_OPS else None
        if kernel is None or kernel.type != _FLOAT32 or model.buffers[kernel.buffer].data is None:
            continue
        content = model.buffers[kernel.buffer].data.view("float32").astype("float16").tobytes()
        if content not in halves:  # The signatures share their weights.
            halves[content] = _add_buffer(model, content)
        subgraph.tensors.append(schema.TensorT(kernel.shape, _FLOAT16, halves[content], kernel.name + b"_float16"))
        restore = schema.OperatorT(len(model.operatorCodes) - 1, [len(subgraph.tensors) - 1], [op.inputs[1]])
        subgraph.operators.insert(0, restore)
        kernel.buffer = 0
    used = {tensor.buffer for subgraph in model.subgraphs for tensor in subgraph.tensors}
    for index in set(range(len(model.buffers))) - used - {entry.buffer for entry in model.metadata}:
        model.buffers[index].data = None


def _ops(model: Any) -> Iterator[tuple[Any, Any, str]]:
    for subgraph in model.subgraphs:
        for op in subgraph.operators:
            code = model.operatorCodes[op.opcodeIndex]
            yield subgraph, op, _OP_NAMES[max(code.builtinCode, code.deprecatedBuiltinCode)]


def _add_buffer(model: Any, content: bytes) -> int:
    model.buffers.append(schema.BufferT(np.frombuffer(content, "uint8")))
    return len(model.buffers) - 1
