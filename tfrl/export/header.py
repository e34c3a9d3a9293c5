"""A TFLite model as a C header, for firmware that has no file system."""

import re
import textwrap
import zlib
from collections.abc import Iterable

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from tfrl.logs import library_logs_hidden
from tfrl.runtime.description import GREEDY, Description, TensorSpec
from tfrl.runtime.litert import greedy_slots

_PREAMBLE = """\
/* A policy from tfrl, as a TFLite model with the greedy signature alone.
 *
 * For each tensor: INDEX is its place among the interpreter's inputs or outputs, and SIZE its elements in a batch of
 * one. An int8 tensor has a scale and an offset, SCALING_SIZE of each: element i uses entry i % SCALING_SIZE.
 *     real = int8 * scale + offset        int8 = clamp(round((real - offset) / scale), -128, 127)
 * Clamp a continuous action to low and high. Each episode starts from a state of real zeros.
 */
#ifndef {GUARD}
#define {GUARD}
#define {NAME}_H_

#include <stdint.h>
#ifndef __cplusplus
#include <stdalign.h>
#endif

#define {NAME}_FORMAT_VERSION {version}
#define {NAME}_MODEL_SIZE {size}
"""
_C_TYPES = {"float32": "float", "int32": "int32_t", "int8": "int8_t", "uint8": "uint8_t"}
_FLOAT_MAX = np.finfo("float32").max
FORMAT_VERSION = 1


def header_text(stem: str, model: bytes, description: Description) -> str:
    """Every name starts with the file's, so that one program can hold several policies."""
    spelled = re.sub(r"[^\0-\x7f]", lambda match: f"u{ord(match[0]):04x}", stem)
    name = re.sub(r"^(?![a-z])", "policy_", re.sub(r"[^a-z0-9]+", "_", spelled.lower())).rstrip("_")
    # The guard is the model's own, so that two policies of one name do not compile, where one would hide the other.
    guard = f"{name.upper()}_{zlib.crc32(model):08X}_H_"
    parts = [_PREAMBLE.format(NAME=name.upper(), GUARD=guard, version=FORMAT_VERSION, size=len(model))]
    places = _places(model)
    leaves = dict(zip(description.action_names, description.spaces.action.leaves, strict=True))
    for tensor, spec in (description.inputs(GREEDY) | description.outputs(GREEDY)).items():
        prefix = f"{name}_{tensor}"
        lines = _tensor(prefix, spec, places[tensor])
        if scaling := description.scaling.get(tensor):
            uniform = scaling.scale.size == scaling.offset.size == 1
            fields = {
                key: np.broadcast_to(each, np.shape(each) if uniform else spec.shape)
                for key, each in scaling._asdict().items()
            }
            lines.append(f"#define {prefix.upper()}_SCALING_SIZE {fields['scale'].size}")
            lines += [_floats(f"{prefix}_{key}", values) for key, values in fields.items()]
        if (leaf := leaves.get(tensor)) and leaf.kind == "Box":
            lines += [_floats(f"{prefix}_low", leaf.low), _floats(f"{prefix}_high", leaf.high)]
        parts.append("\n".join(lines) + "\n")
    parts.append(_array(f"alignas(16) static const unsigned char {name}_model", map(str, model)))
    return "\n".join([*parts, "\n#endif\n"])


def _places(model: bytes) -> dict[str, int]:
    with library_logs_hidden():
        interpreter = Interpreter(model_content=model)
    sides = interpreter.get_input_details(), interpreter.get_output_details()
    places = {detail["index"]: place for side in sides for place, detail in enumerate(side)}
    return {name: places[slot] for name, slot in greedy_slots(interpreter).items()}


def _tensor(prefix: str, spec: TensorSpec, place: int) -> list[str]:
    return [
        f"typedef {_C_TYPES[spec.dtype]} {prefix}_t;",
        f"#define {prefix.upper()}_INDEX {place}",
        f"#define {prefix.upper()}_SIZE {int(np.prod(spec.shape))}",
        f"#define {prefix.upper()}_RANK {1 + len(spec.shape)}",
        _array(f"static const int {prefix}_shape", map(str, (1, *spec.shape))),
    ]


def _floats(name: str, values: np.ndarray) -> str:
    finite = np.clip(values.astype("float64"), -_FLOAT_MAX, _FLOAT_MAX)
    return _array(f"static const float {name}", (f"{value:.8e}f" for value in finite.ravel()))


def _array(declaration: str, items: Iterable[str]) -> str:
    cells = list(items)
    per_line = 100 // (max(map(len, cells)) + 2)
    lines = [", ".join(cells[start : start + per_line]) for start in range(0, len(cells), per_line)]
    body = lines[0] if len(lines) == 1 else "\n" + textwrap.indent(",\n".join(lines), "    ") + "\n"
    return f"{declaration}[] = {{{body}}};"
