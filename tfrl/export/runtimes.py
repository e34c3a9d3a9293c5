"""Which runtimes take a TFLite model, and why the others do not. It needs no Keras, so that a device can ask too."""

import ctypes
import json
import math
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.compiled_model import CompiledModel

from tfrl.core import InputError
from tfrl.core.library_logs import library_logs_hidden
from tfrl.core.litert import Model
from tfrl.export import flatbuffer, micro
from tfrl.runtime import metadata
from tfrl.runtime.description import Description

INTERPRETER, COMPILED_MODEL = "LiteRT's Interpreter", "LiteRT's CompiledModel"
BROWSER, MICRO = "a browser with LiteRT.js", "LiteRT for Microcontrollers"
_BROWSER_TYPES = schema.TensorType.FLOAT32, schema.TensorType.INT32, schema.TensorType.UINT8
_MICRO_FAULT = b"tfrl_micro_fault"
ALIKE = 0.75
"""The share of a few steps on which two runtimes must agree. One that only rounds another way reaches that."""
_CLOSE = 1e-2


def obstacles(content: bytes, layers: Iterable[Any] = ()) -> dict[str, str | None]:
    """Returns for each runtime why it cannot run the model, or None. An op that it lacks is traced to `layers`."""
    model, entries = flatbuffer.unpacked(content), metadata.entries(content)
    description = json.loads(bytes(entries.get(metadata.DESCRIPTION, b"{}")))
    signatures = [(each, model.subgraphs[each.subgraphIndex]) for each in model.signatureDefs]
    ends = [graph.tensors[index] for _, graph in signatures for index in [*graph.inputs, *graph.outputs]]
    found: dict[str, str | None] = dict.fromkeys([INTERPRETER, COMPILED_MODEL, BROWSER, MICRO])
    older = "it is from an earlier release of tfrl, so export it again"
    if any(len(signature.outputs) < len(graph.outputs) for signature, graph in signatures):
        found[COMPILED_MODEL] = older
    in_neither = {
        "it is trainable": "VAR_HANDLE" in flatbuffer.op_names(model),
        "it takes any number of candidates, unlike one with portable=True": description.get("any_count"),
        older: any(tensor.type == schema.TensorType.STRING for tensor in ends),
    }
    for reason in filter(in_neither.get, in_neither):
        return found | dict.fromkeys([BROWSER, MICRO], reason)
    if any(tensor.type not in _BROWSER_TYPES for tensor in ends):
        found[BROWSER] = "that takes no int8 inputs or outputs, which quantize='full_int8' has"
    elif any(tensor.shapeSignature is not None for tensor in ends):
        found[BROWSER] = older
    fault = entries.get(_MICRO_FAULT)
    return found | {MICRO: str(fault, "utf-8") if fault else _lacking_on_micro(model, layers)}


def summary(found: dict[str, str | None]) -> str:
    """Returns the result of `obstacles` as sentences."""
    *others, last = (name for name, obstacle in found.items() if not obstacle)
    refusals = (f" It does not run in {name}: {obstacle}." for name, obstacle in found.items() if obstacle)
    return f"It runs in {', '.join(others)}{' and ' * bool(others)}{last}.{''.join(refusals)}"


def _lacking_on_micro(model: Any, layers: Iterable[Any]) -> str | None:
    if not (missing := micro.missing_ops(model)):
        return None
    if {op.name for _, op in missing} <= {"DEQUANTIZE", *flatbuffer.WEIGHTED_OPS}:
        return "that computes in float32, 'int8' or 'full_int8', and has no other mode of quantize"
    lacks = f"that lacks {flatbuffer.ops_in_layers(flatbuffer.origins(missing), layers)}"
    only_to_sample = all(graph is not model.subgraphs[0] for graph, _ in missing) and len(model.signatureDefs) > 1
    return lacks + ", which an export with portable=True leaves out" * only_to_sample


def with_micro_fault(content: bytes, fault: str) -> bytes:
    """Notes in a model what went wrong when LiteRT for Microcontrollers tried it, which its ops do not show."""
    model = flatbuffer.unpacked(content)
    flatbuffer.add_metadata(model, {_MICRO_FAULT: fault.encode()})
    return metadata.sealed(flatbuffer.packed(model))


def compare_interfaces(model: bytes, description: Description, rows: list[np.ndarray]) -> None:
    """Runs every acting signature on some inputs in Interpreter and in the stricter CompiledModel, which must agree."""
    noise = np.random.default_rng(0).random((len(rows[0]), description.noise_size), "float32")
    with library_logs_hidden():
        for signature in description.signatures:
            inputs = {
                name: description.scaling[name].to_integers(array) if name in description.scaling else array
                for name, array in zip(description.inputs(signature), [*rows, noise], strict=False)
            }
            try:
                compiled = _compiled_outputs(model, signature, inputs)
            except RuntimeError as error:
                raise InputError(f"LiteRT's CompiledModel said: {error}") from error
            finally:
                _hide_last_logs()
            for name, wanted in Model(model).run(signature, inputs).items():
                if np.isclose(compiled[name], wanted, _CLOSE, _CLOSE, equal_nan=True).mean() < ALIKE:
                    raise InputError(f"LiteRT's Interpreter and CompiledModel differ in the {name} of {signature}.")


def _compiled_outputs(content: bytes, signature: str, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Runs a signature in CompiledModel row by row, since the file declares a batch of one."""
    model = CompiledModel.from_buffer(content)
    details = model.get_output_tensor_details(signature)
    taken = {name: model.create_input_buffer_by_name(signature, name) for name in inputs}
    given = {name: model.create_output_buffer_by_name(signature, name) for name in details}
    rows: dict[str, list[np.ndarray]] = {name: [] for name in details}
    for row in zip(*inputs.values(), strict=True):
        for buffer, values in zip(taken.values(), row, strict=True):
            buffer.write(np.array([values]))
        model.run_by_name(signature, taken, given)
        for name, each in details.items():
            rows[name].append(given[name].read(math.prod(each["shape"]), each["dtype"]).reshape(each["shape"]))
    return {name: np.concatenate(each) for name, each in rows.items()}


def _hide_last_logs() -> None:
    """Closes standard error once Python is done, since CompiledModel has no log level and logs as the process ends."""
    if sys.platform != "win32":
        libc = ctypes.CDLL(None)
        libc["__cxa_atexit"](libc.close, ctypes.c_void_p(2), None)
