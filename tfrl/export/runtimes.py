"""Which runtimes take a TFLite model, and why the others do not. It needs no Keras, so that a device can ask too."""

from collections.abc import Callable
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from tfrl.export import flatbuffer, micro
from tfrl.runtime import metadata

INTERPRETER, COMPILED_MODEL = "LiteRT's Interpreter", "LiteRT's CompiledModel"
BROWSER, MICRO = "a browser with LiteRT.js", "LiteRT for Microcontrollers"
_BROWSER_TYPES = schema.TensorType.FLOAT32, schema.TensorType.INT32, schema.TensorType.UINT8
_MICRO_FAULT = b"tfrl_micro_fault"
_SpellOps = Callable[[list[tuple[str, str]]], str]


def obstacles(content: bytes, spell: _SpellOps | None = None) -> dict[str, str | None]:
    """Returns for each runtime why it cannot run the model, or None. `spell` lists some `flatbuffer.origins`."""
    model = flatbuffer.unpacked(content)
    signatures = [(each, model.subgraphs[each.subgraphIndex]) for each in model.signatureDefs]
    ends = [graph.tensors[index] for _, graph in signatures for index in [*graph.inputs, *graph.outputs]]
    found: dict[str, str | None] = dict.fromkeys([INTERPRETER, COMPILED_MODEL, BROWSER, MICRO])
    older = "it is from an earlier release of tfrl, so export it again"
    if any(len(signature.outputs) < len(graph.outputs) for signature, graph in signatures):
        found[COMPILED_MODEL] = older
    if "VAR_HANDLE" in flatbuffer.op_names(model):
        return found | dict.fromkeys([BROWSER, MICRO], "it is trainable")
    if any(tensor.type == schema.TensorType.STRING for tensor in ends):
        return found | dict.fromkeys([BROWSER, MICRO], older)
    if any(tensor.type not in _BROWSER_TYPES for tensor in ends):
        found[BROWSER] = "that takes no int8 inputs or outputs, which quantize='full_int8' has"
    elif any(tensor.shapeSignature is not None for tensor in ends):
        found[BROWSER] = older
    fault = metadata.entries(content).get(_MICRO_FAULT)
    return found | {MICRO: str(fault, "utf-8") if fault else _lacking_on_micro(model, spell)}


def summary(found: dict[str, str | None]) -> str:
    """Puts `obstacles` into sentences."""
    *others, last = (name for name, obstacle in found.items() if not obstacle)
    refusals = (f" It does not run in {name}: {obstacle}." for name, obstacle in found.items() if obstacle)
    return f"It runs in {', '.join(others)}{' and ' * bool(others)}{last}.{''.join(refusals)}"


def _lacking_on_micro(model: Any, spell: _SpellOps | None) -> str | None:
    if not (missing := micro.missing_ops(model)):
        return None
    if {name for _, _, name in missing} <= {"DEQUANTIZE", *flatbuffer.WEIGHTED_OPS}:
        return "that computes in float32, 'int8' or 'full_int8', and has no other mode of quantize"
    origins = flatbuffer.origins(missing)
    lacks = f"that lacks {spell(origins) if spell else ', '.join(sorted({op for op, _ in origins}))}"
    only_to_sample = all(graph is not model.subgraphs[0] for graph, _, _ in missing) and len(model.signatureDefs) > 1
    return lacks + ", which an export with portable=True leaves out" * only_to_sample


def with_micro_fault(content: bytes, fault: str) -> bytes:
    """Notes in a model what went wrong when LiteRT for Microcontrollers tried it, which its ops do not show."""
    model = flatbuffer.unpacked(content)
    model.metadata.append(schema.MetadataT(_MICRO_FAULT, flatbuffer.add_buffer(model, fault.encode())))
    return metadata.sealed(flatbuffer.packed(model))
