"""Reading and editing a converted TFLite model, where the converter has no option for the job."""

import copy
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tfrl.core.litert import Model
from tfrl.runtime import metadata
from tfrl.runtime.description import GREEDY, Description

IDENTIFIER = b"TFL3"
"""The second four bytes of every model."""
WEIGHTED_OPS = {"FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D"}
_OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


def alias(signature: str) -> str:
    """Returns the name to convert a signature under, which `finished` takes back.

    The converter sorts subgraphs by name, and a plain `invoke()` runs the first, which must be the greedy one.
    """
    return f"a_{GREEDY}" if signature == GREEDY else signature


def unpacked(model: bytes) -> Any:
    """Returns a model as objects of the schema, which can be edited."""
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
    """Returns the bytes of an unpacked model. LiteRT's own writer neither aligns the weights nor shares scales."""
    builder = _Builder()
    builder.Finish(model.Pack(builder), file_identifier=IDENTIFIER)
    return bytes(builder.Output())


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


def op_names(model: Any) -> set[str]:
    return {name for _, _, name in operators(model)}


def declare_batch_of_one(model: Any) -> None:
    """Fixes the batch size, since LiteRT.js takes no free dimension. LiteRT itself can still resize the inputs."""
    for signature in model.signatureDefs:
        for tensor in model.subgraphs[signature.subgraphIndex].tensors:
            tensor.shapeSignature = None


def declare_inner_shapes(model: Any) -> None:
    """Gives the first subgraph's tensors their shapes for a batch of one. A microcontroller does not work them out.

    The converter makes a free dimension 1, also where that is the batch times the number of candidates.
    """
    (interpreter := Model(packed(model), keep_tensors=True).interpreter).allocate_tensors()
    for found in interpreter.get_tensor_details():
        if found["index"] < len(tensors := model.subgraphs[0].tensors):
            tensors[found["index"]].shape = found["shape"].tolist()


def declare_shapes(model: Any, description: Description) -> None:
    """Gives the inputs and outputs the shapes of a description. The converter makes a free dimension 1."""
    for signature in model.signatureDefs:
        name = signature.signatureKey.decode().replace(alias(GREEDY), GREEDY)
        specs = description.inputs(name) | description.outputs(name)
        for each in *signature.inputs, *signature.outputs:
            model.subgraphs[signature.subgraphIndex].tensors[each.tensorIndex].shape = [
                1,
                *specs[each.name.decode()].shape,
            ]


def in_eight_bits(weights: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns int8 weights, and a scale for each entry of the axis of the outputs."""
    others = tuple(set(range(weights.ndim)) - {axis % weights.ndim})
    scales = np.maximum(abs(weights).max(others, keepdims=True) / 127, np.finfo("float32").tiny)
    return np.rint(weights / scales).astype("int8"), scales


def operators(model: Any) -> Iterator[tuple[Any, Any, str]]:
    """Yields each op with its subgraph and its name."""
    for subgraph in model.subgraphs:
        for op in subgraph.operators:
            code = model.operatorCodes[op.opcodeIndex]
            yield subgraph, op, _OP_NAMES[max(code.builtinCode, code.deprecatedBuiltinCode)]


def origins(found: Iterable[tuple[Any, Any, str]]) -> list[tuple[str, str]]:
    """Returns each of some `operators` with the name that it had in TensorFlow's graph."""
    return [(name, graph.tensors[op.outputs[0]].name.decode(errors="replace")) for graph, op, name in found]


def ops_in_layers(found: Iterable[tuple[str, str]], layers: Iterable[Any]) -> str:
    """Lists ops and their Keras layers, from pairs of an op and its name in the graph, like `torso/dense_1/Gelu/mul`.

    TensorFlow adds a number to a layer's scope where that has been used before, and has scopes of its own.
    """
    names, owners = {layer.name for layer in layers}, dict[str, set[str]]()
    for op, path in found:
        scopes = path.partition(";")[0].split("/")[:-1]
        spellings = [name for scope in scopes for name in (re.sub(r"_\d+$", "", scope), scope)]
        owners.setdefault(op, set()).update([name for name in spellings if name in names][-1:])
    return ", ".join(op + f" (in {', '.join(sorted(each))})" * bool(each) for op, each in sorted(owners.items()))


def become(model: Any, op: Any, name: str, options: Any = None, *, version: int = 1) -> None:
    """Turns an op into the builtin op of this name, with these options of the schema."""
    code = getattr(schema.BuiltinOperator, name)
    model.operatorCodes.append(schema.OperatorCodeT(code, version=version, builtinCode=code))
    op.opcodeIndex, op.builtinOptions = len(model.operatorCodes) - 1, options
    op.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1]) if options else 0


def add_buffer(model: Any, content: bytes) -> int:
    """Stores bytes in the model, and returns their buffer's index."""
    model.buffers.append(schema.BufferT(np.frombuffer(content, "uint8")))
    return len(model.buffers) - 1


def _drop_unused_codes(model: Any) -> None:
    """Lists only the ops in use, since a runtime refuses a model that so much as lists an op which it lacks."""
    codes: dict[tuple[str, int], Any] = {}
    for _, op, name in list(operators(model)):
        code = model.operatorCodes[op.opcodeIndex]
        codes.setdefault(key := (name, code.version), code)
        op.opcodeIndex = list(codes).index(key)
    model.operatorCodes = list(codes.values())
