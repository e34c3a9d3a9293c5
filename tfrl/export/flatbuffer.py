"""Reading and editing a converted TFLite model, where the converter has no option for the job."""

import copy
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tfrl.runtime import metadata
from tfrl.runtime.description import GREEDY, Description, Scaling

IDENTIFIER = b"TFL3"
"""The second four bytes of every model."""
WEIGHTED_OPS = {"FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D"}
_OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_FLOAT32, _FLOAT16 = schema.TensorType.FLOAT32, schema.TensorType.FLOAT16


def alias(signature: str) -> str:
    """The converter sorts subgraphs by name, and a plain `invoke()` runs the first. `finished` takes the alias back."""
    return f"a_{GREEDY}" if signature == GREEDY else signature


def unpacked(model: bytes) -> Any:
    return schema.ModelT.InitFromPackedBuf(model)


class _Builder(flatbuffers.Builder):
    def __init__(self) -> None:
        super().__init__()
        self._shared: dict[tuple[str, bytes], int] = {}

    def CreateNumpyVector(self, array: np.ndarray) -> int:
        if array.dtype == "uint8":  # The schema asks for weights on 16-byte boundaries, which its Python leaves out.
            self.Prep(16, array.nbytes)
        if array.dtype not in ("float32", "int64"):
            return super().CreateNumpyVector(array)
        if (key := (array.dtype.name, array.tobytes())) not in self._shared:  # Each signature has the same scales.
            self._shared[key] = super().CreateNumpyVector(array)
        return self._shared[key]


def packed(model: Any) -> bytes:
    builder = _Builder()
    builder.Finish(model.Pack(builder), file_identifier=IDENTIFIER)
    return bytes(builder.Output())


def inspector(model: bytes) -> Interpreter:
    """Returns an interpreter in which every tensor can be read after a run. A delegate would hide those within it."""
    return Interpreter(
        model_content=model,
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        experimental_preserve_all_tensors=True,
    )


def finished(model: Any, description: Description, *, named: Collection[int] | None = None) -> bytes:
    """Returns the model with its proper names, its description and its seal.

    Args:
        named: The tensors that keep their names, beside inputs and outputs. None keeps all, which can outweigh a small
            policy's weights.
    """
    _drop_unused_codes(model)
    wrong, right = alias(GREEDY).encode(), GREEDY.encode()
    for signature in model.signatureDefs:
        signature.signatureKey = signature.signatureKey.replace(wrong, right)
    for each in model.subgraphs[0], *model.subgraphs[0].tensors:
        each.name = each.name.replace(wrong, right)
    for subgraph in model.subgraphs if named is not None else ():
        for index in set(range(len(subgraph.tensors))) - {*subgraph.inputs, *subgraph.outputs, *(named or ())}:
            subgraph.tensors[index].name = b"%d" % index
    for name, content in (metadata.DESCRIPTION, description.dumps().encode()), (metadata.SEAL, metadata.EMPTY_SEAL):
        model.metadata.append(schema.MetadataT(name, add_buffer(model, content)))
    return metadata.sealed(packed(model))


def add_signature(model: Any, name: str, *, like: str, outputs: Collection[str]) -> None:
    """Adds a signature that gives some of another's outputs. CompiledModel wants a subgraph with just those."""
    place = [each.signatureKey.decode() for each in model.signatureDefs].index(like)
    signature = copy.copy(model.signatureDefs[place])
    subgraph = copy.copy(model.subgraphs[signature.subgraphIndex])
    signature.signatureKey = subgraph.name = name.encode()
    signature.outputs = [each for each in signature.outputs if each.name.decode() in outputs]
    signature.subgraphIndex, subgraph.outputs = len(model.subgraphs), [each.tensorIndex for each in signature.outputs]
    needed, ops, subgraph.operators = set(subgraph.outputs), subgraph.operators, []
    for op in reversed(ops):
        if not len(op.outputs) or needed & set(op.outputs):  # One without outputs sets the variables.
            needed.update(op.inputs)
            subgraph.operators.insert(0, copy.copy(op))
    model.signatureDefs.insert(place, signature)
    model.subgraphs.append(subgraph)


def computed_floats(model: Any, graph: Any, of_ops: set[str] | None) -> set[int]:
    """Returns the float tensors of a subgraph's ops, or of some of them, without the constants."""
    ops = [op for owner, op, name in operators(model) if owner is graph and (of_ops is None or name in of_ops)]
    tensors = {int(index): graph.tensors[index] for op in ops for index in [*op.inputs, *op.outputs] if index >= 0}
    return {i for i, each in tensors.items() if each.type == _FLOAT32 and model.buffers[each.buffer].data is None}


def op_names(model: Any) -> set[str]:
    return {name for _, _, name in operators(model)}


def float_ops(model: Any) -> list[tuple[Any, Any, str]]:
    """Returns the `operators` that compute in floats, without those that only convert for them."""
    found = [
        (subgraph, op, name)
        for subgraph, op, name in operators(model)
        if any(subgraph.tensors[index].type == _FLOAT32 for index in [*op.inputs, *op.outputs] if index >= 0)
    ]
    return [each for each in found if each[2] not in ("QUANTIZE", "DEQUANTIZE")] or found


def outer_quantization(model: Any) -> dict[str, Scaling]:
    """Returns the real numbers that the first signature's int8 tensors stand for."""
    signature, found = model.signatureDefs[0], {}
    for entry in [*signature.inputs, *signature.outputs]:
        tensor = model.subgraphs[0].tensors[entry.tensorIndex]
        if tensor.type == schema.TensorType.INT8:
            scale, zero = tensor.quantization.scale[0], tensor.quantization.zeroPoint[0]
            found[entry.name.decode()] = Scaling(scale, -zero * scale)
    return found


def declare_batch_of_one(model: Any) -> None:
    """LiteRT.js takes no input for a free dimension. LiteRT itself still resizes one, unless told to be strict."""
    for signature in model.signatureDefs:
        for tensor in model.subgraphs[signature.subgraphIndex].tensors:
            tensor.shapeSignature = None


def halve_weights(model: Any) -> None:
    """Stores the layers' kernels as float16. The converter would round and saturate the normaliser's numbers too."""
    halves: dict[bytes, int] = {}
    for subgraph, op, _, kernel in _kernels(model):
        content = model.buffers[kernel.buffer].data.view("float32").astype("float16").tobytes()
        if content not in halves:  # The signatures share their weights.
            halves[content] = add_buffer(model, content)
        subgraph.tensors.append(schema.TensorT(kernel.shape, _FLOAT16, halves[content], kernel.name + b"_float16"))
        restore = schema.OperatorT(0, [len(subgraph.tensors) - 1], [op.inputs[1]])
        become(model, restore, "DEQUANTIZE", version=3)
        subgraph.operators.insert(0, restore)
        kernel.buffer = 0
    used = {tensor.buffer for subgraph in model.subgraphs for tensor in subgraph.tensors}
    for index in set(range(len(model.buffers))) - used - {entry.buffer for entry in model.metadata}:
        model.buffers[index].data = None


def round_weights(model: Any) -> None:
    """Rounds the layers' kernels to what `in_eight_bits` holds, but leaves them as floats."""
    for _, _, name, kernel in _kernels(model):
        buffer = model.buffers[kernel.buffer]
        weights = buffer.data.view("float32").reshape(kernel.shape)
        integers, scales = in_eight_bits(weights, -1 if name == "DEPTHWISE_CONV_2D" else 0)
        buffer.data = np.frombuffer((integers * scales).tobytes(), "uint8")


def in_eight_bits(weights: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns int8 weights, and a scale for each entry of the axis of the outputs."""
    others = tuple(set(range(weights.ndim)) - {axis % weights.ndim})
    scales = np.maximum(abs(weights).max(others, keepdims=True) / 127, np.finfo("float32").tiny)
    return np.rint(weights / scales).astype("int8"), scales


def _kernels(model: Any) -> Iterator[tuple[Any, Any, str, Any]]:
    """Yields the `operators` that have a stored float32 kernel, with it."""
    for subgraph, op, name in list(operators(model)):
        kernel = subgraph.tensors[op.inputs[1]] if name in WEIGHTED_OPS else None
        if kernel is not None and kernel.type == _FLOAT32 and model.buffers[kernel.buffer].data is not None:
            yield subgraph, op, name, kernel


def operators(model: Any) -> Iterator[tuple[Any, Any, str]]:
    """Yields each op with its subgraph and its name."""
    for subgraph in model.subgraphs:
        for op in subgraph.operators:
            code = model.operatorCodes[op.opcodeIndex]
            yield subgraph, op, _OP_NAMES[max(code.builtinCode, code.deprecatedBuiltinCode)]


def origins(found: Iterable[tuple[Any, Any, str]]) -> list[tuple[str, str]]:
    """Returns each of some `operators` with the name that it had in TensorFlow's graph."""
    return [(name, graph.tensors[op.outputs[0]].name.decode(errors="replace")) for graph, op, name in found]


def become(model: Any, op: Any, name: str, options: Any = None, *, version: int = 1) -> None:
    """Makes an op another one, with these options of the schema."""
    code = getattr(schema.BuiltinOperator, name)
    model.operatorCodes.append(schema.OperatorCodeT(code, version=version, builtinCode=code))
    op.opcodeIndex, op.builtinOptions = len(model.operatorCodes) - 1, options
    op.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1]) if options else 0


def add_buffer(model: Any, content: bytes) -> int:
    model.buffers.append(schema.BufferT(np.frombuffer(content, "uint8")))
    return len(model.buffers) - 1


def _drop_unused_codes(model: Any) -> None:
    """A runtime refuses a model that lists an op which it lacks, whether or not that is used."""
    codes: dict[tuple[str, int], Any] = {}
    for _, op, name in list(operators(model)):
        code = model.operatorCodes[op.opcodeIndex]
        codes.setdefault(key := (name, code.version), code)
        op.opcodeIndex = list(codes).index(key)
    model.operatorCodes = list(codes.values())
