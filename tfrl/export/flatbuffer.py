"""Reading and editing a converted TFLite model, where the converter has no option for the job.

A model lists its kinds of op in a table, which an op refers to by number. An unpacked op has its `name` and `version`
instead, and `packed` makes the table from those.
"""

import copy
import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tfrl.core.litert import Model
from tfrl.runtime import metadata
from tfrl.runtime.description import Description

IDENTIFIER = b"TFL3"
"""The second four bytes of every model."""
WEIGHTED_OPS = {"FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D"}
_OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_LAST_OLD_CODE = schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES


def unpacked(content: bytes) -> Any:
    """Returns a model as objects of the schema, which can be edited."""
    model = schema.ModelT.InitFromPackedBuf(content)
    for _, op in operators(model):
        code = model.operatorCodes[op.opcodeIndex]
        op.name, op.version = _OP_NAMES[max(code.builtinCode, code.deprecatedBuiltinCode)], code.version
    return model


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
    kinds: dict[tuple[int, int], int] = {}  # Only those in use: a runtime refuses a model that lists an op it lacks.
    for _, op in operators(model):
        op.opcodeIndex = kinds.setdefault((getattr(schema.BuiltinOperator, op.name), op.version), len(kinds))
    model.operatorCodes = [
        schema.OperatorCodeT(min(code, _LAST_OLD_CODE), None, version, code) for code, version in kinds
    ]
    builder = _Builder()
    builder.Finish(model.Pack(builder), file_identifier=IDENTIFIER)
    return bytes(builder.Output())


def finished(model: Any, description: Description, *, named: Collection[int] | None = None) -> bytes:
    """Returns the model with its description and its seal.

    Args:
        named: The tensors that keep their names, beside inputs and outputs. None keeps all, which can outweigh a small
            policy's weights.
    """
    for subgraph in model.subgraphs if named is not None else ():
        for index in set(range(len(subgraph.tensors))) - {*subgraph.inputs, *subgraph.outputs, *(named or ())}:
            subgraph.tensors[index].name = b"%d" % index
    add_metadata(model, {metadata.DESCRIPTION: description.dumps().encode(), metadata.SEAL: metadata.EMPTY_SEAL})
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


def declare_shapes(model: Any, description: Description) -> None:
    """Fixes the shapes at a batch of one, since LiteRT.js takes no free dimension. LiteRT can still resize the inputs.

    The converter makes a free dimension 1, also where it counts candidates, and a microcontroller does not work such
    shapes out. So with candidates they come from a run.
    """
    for signature in model.signatureDefs:
        tensors = model.subgraphs[signature.subgraphIndex].tensors
        for tensor in tensors:
            tensor.shapeSignature = None
        if description.spaces.candidates is not None:
            interpreter = after_one_run(packed(model), description, signature.signatureKey.decode()).interpreter
            for found in interpreter.get_tensor_details(signature.subgraphIndex):
                if found["index"] < len(tensors):
                    tensors[found["index"]].shape = found["shape"].tolist()


def after_one_run(content: bytes, description: Description, signature: str) -> Model:
    """Returns a model whose tensors can be read, after a signature has run on one row of zeros."""
    running, specs = Model(content, keep_tensors=True), replace(description, any_count=False).inputs(signature)
    running.run(signature, {name: np.zeros((1, *spec.shape), spec.dtype) for name, spec in specs.items()})
    return running


def in_eight_bits(weights: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns int8 weights, and a scale for each entry of the axis of the outputs."""
    others = tuple(set(range(weights.ndim)) - {axis % weights.ndim})
    scales = np.maximum(abs(weights).max(others, keepdims=True) / 127, np.finfo("float32").tiny)
    return np.rint(weights / scales).astype("int8"), scales


def operators(model: Any, *names: str) -> list[tuple[Any, Any]]:
    """Returns the ops with these names, or else all, each after its subgraph."""
    return [(graph, op) for graph in model.subgraphs for op in graph.operators if not names or op.name in names]


def op_names(model: Any) -> set[str]:
    return {op.name for _, op in operators(model)}


def origins(found: Iterable[tuple[Any, Any]]) -> list[tuple[str, str]]:
    """Returns the name of each of some `operators`, and the one that it had in TensorFlow's graph."""
    return [(op.name, graph.tensors[op.outputs[0]].name.decode(errors="replace")) for graph, op in found]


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


def become(op: Any, name: str, options: Any = None, *, version: int = 1) -> Any:
    """Turns an op into the builtin op of this name, with these options of the schema, and returns it."""
    op.name, op.version, op.builtinOptions = name, version, options
    op.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1]) if options else 0
    return op


def add_buffer(model: Any, content: bytes) -> int:
    """Stores bytes in the model, and returns their buffer's index."""
    model.buffers.append(schema.BufferT(np.frombuffer(content, "uint8")))
    return len(model.buffers) - 1


def add_metadata(model: Any, entries: dict[bytes, bytes]) -> None:
    model.metadata += [schema.MetadataT(name, add_buffer(model, content)) for name, content in entries.items()]
