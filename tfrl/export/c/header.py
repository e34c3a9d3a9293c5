"""A TFLite model as a C header, for firmware that has no file system."""

import zlib

import numpy as np

from tfrl.export import flatbuffer, micro
from tfrl.export.c import text
from tfrl.export.c.interface import Interface, for_each
from tfrl.runtime.description import GREEDY, Description, TensorSpec
from tfrl.runtime.exported import ExportedActor
from tfrl.runtime.litert import greedy_places

_PREAMBLE = """\
/* A policy from tfrl, as a TFLite model with the greedy signature alone.
 *
 * In C++, the functions at the end of this file run it on an interpreter. The rest is for those who do that themselves.
 * For each tensor: INDEX is its place among the interpreter's inputs or outputs, and SIZE its elements in a batch of
 * one. An int8 tensor has a scale and an offset, SCALING_SIZE of each: element i uses entry i % SCALING_SIZE.
 *     real = int8 * scale + offset        int8 = clamp(round((real - offset) / scale), -128, 127)
 * Clamp a continuous action to low and high. Each episode starts from a state of real zeros.
 */
#ifndef {GUARD}
#define {GUARD}
#define {NAME}_H_

#include <stdint.h>

#ifdef __cplusplus
#define {NAME}_ALIGNED alignas(16)
#elif defined(_MSC_VER)
#define {NAME}_ALIGNED __declspec(align(16))
#else
#define {NAME}_ALIGNED _Alignas(16)
#endif

#define {NAME}_FORMAT_VERSION {version}
#define {NAME}_MODEL_SIZE {size}
"""
_FUNCTIONS = """\
#ifdef __cplusplus
extern "C++" {{
#include <math.h>
#include <string.h>

{code}
}}
#endif

#endif
"""
_ARENA_COMMENT = "/* As measured with the reference kernels on a 64-bit machine. Optimised kernels may ask for more. */"
FORMAT_VERSION = 1


def header_text(
    stem: str, model: bytes, actor: ExportedActor, examples: list[np.ndarray], arena_size: int | None
) -> str:
    """Returns a header with the model, the constants of its tensors, and C++ functions that run it."""
    name, description = text.identifier(stem), actor.description
    # The guard is the model's own, so that two policies of one name do not compile, where one would hide the other.
    guard = f"{name.upper()}_{zlib.crc32(model):08X}_H_"
    parts = [_PREAMBLE.format(NAME=name.upper(), GUARD=guard, version=FORMAT_VERSION, size=len(model))]
    if arena_size:
        parts.append(f"{_ARENA_COMMENT}\n#define {name.upper()}_ARENA_SIZE {arena_size}\n")
    places, interface = greedy_places(model), Interface(name, actor, examples, interpreted=True)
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
        if (leaf := interface.actions.get(tensor)) and leaf.kind == "Box":
            lines += [_floats(f"{prefix}_low", leaf.low), _floats(f"{prefix}_high", leaf.high)]
        parts.append("\n".join(lines) + "\n")
    declaration = f"{name.upper()}_ALIGNED static const unsigned char {name}_model"
    parts.append(text.array(declaration, np.frombuffer(model, "uint8")) + "\n")
    code = [text.MACROS, interface.types({}), *_resolver(name, model), _run(name, interface, description)]
    return "\n".join([*parts, _FUNCTIONS.format(code="\n\n".join([*code, *interface.definitions]))])


def _tensor(prefix: str, spec: TensorSpec, place: int) -> list[str]:
    return [
        f"typedef {text.TYPES[spec.dtype]} {prefix}_t;",
        f"#define {prefix.upper()}_INDEX {place}",
        f"#define {prefix.upper()}_SIZE {int(np.prod(spec.shape))}",
        f"#define {prefix.upper()}_RANK {1 + len(spec.shape)}",
        text.array(f"static const int {prefix}_shape", (1, *spec.shape)),
    ]


def _floats(name: str, values: np.ndarray) -> str:
    return text.array(f"static const float {name}", np.clip(values.astype("float64"), -text.FLOAT_MAX, text.FLOAT_MAX))


def _resolver(name: str, model: bytes) -> list[str]:
    methods = micro.resolver_methods(flatbuffer.unpacked(model))
    lines = [f"if (resolver.{method}() != 0) return false;" for method in methods]
    return [
        f"#define {name.upper()}_OP_COUNT {len(methods)}",
        f"/* Fills a tflite::MicroMutableOpResolver<{name.upper()}_OP_COUNT>, and returns whether that worked. */\n"
        + text.block(
            f"template <class Resolver>\nstatic bool {name}_add_ops(Resolver &resolver)", *lines, "return true;"
        ),
    ]


def _run(name: str, interface: Interface, description: Description) -> str:
    def names(tensor: str, side: str) -> tuple[str, str, str, str]:
        """Returns the element in real numbers and in the interpreter, and any scale and offset."""
        prefix, macro = f"{name}_{tensor}", f"{name}_{tensor}".upper()
        real = "memory->state[i]" if tensor in ("state", "next_state") else f"{tensor}[i]"
        stored = f"static_cast<{prefix}_t *>(interpreter.{side}_tensor({macro}_INDEX)->data.data)"
        entry = f"[i % {macro}_SCALING_SIZE]"
        return real, stored, f"{prefix}_scale{entry}", f"{prefix}_offset{entry}"

    lines = ["(void) memory;"]
    for tensor, spec in description.inputs(GREEDY).items():
        real, stored, scale, offset = names(tensor, "input")
        if tensor in description.scaling:
            real = f"(int8_t) fminf(fmaxf(rintf(((float) {real} - {offset}) / {scale}), -128), 127)"
        lines += [
            f"auto *stored_{tensor} = {stored};",
            for_each(int(np.prod(spec.shape)), f"stored_{tensor}[i] = {real};"),
        ]
    lines.append(f"if (interpreter.Invoke() != 0) return {name.upper()}_ACT_FAILED;")
    for tensor, spec in description.outputs(GREEDY).items():
        real, stored, scale, offset = names(tensor, "output")
        value, leaf = f"stored_{tensor}[i]", interface.actions.get(tensor)
        if tensor in description.scaling:
            value = f"{value} * {scale} + {offset}"
        if leaf and leaf.kind == "Box" and (tensor in description.scaling or spec.dtype == "float32"):
            value = f"fminf(fmaxf({value}, {name}_{tensor}_low[i]), {name}_{tensor}_high[i])"
            value = value if leaf.dtype.kind == "f" else f"({text.TYPES[leaf.tensor_dtype]}) rintf({value})"
        lines += [f"auto *stored_{tensor} = {stored};", for_each(int(np.prod(spec.shape)), f"{real} = {value};")]
    return text.block(interface.head("run"), *lines, f"return {name.upper()}_ACT_OK;")
