"""A policy as C99 that needs no interpreter, written from the converted graph."""

import zlib
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.core import ExportError
from tfrl.export import flatbuffer
from tfrl.export.branches import costly_branch
from tfrl.export.c import text
from tfrl.export.c.interface import Interface
from tfrl.export.c.kernels import HELPERS, Op, Unsupported, translate
from tfrl.export.c.loops import Program, View, new
from tfrl.runtime.description import GREEDY, Description, TensorSpec
from tfrl.runtime.exported import ExportedActor
from tfrl.runtime.plain_c import DESCRIPTION, FORMAT_VERSION, MARK

_HEADER = """\
/* {mark}. It needs libm, and neither an interpreter nor a heap. */
#ifndef {guard}
#define {guard}

#include <stdint.h>

#define {NAME}_FORMAT_VERSION {version}
#define {NAME}_CHECKSUM {checksum:#010x}

/* The elements of each argument, in row-major order. */
{sizes}

{types}

#ifdef __cplusplus
extern "C" {{
#endif

{declarations}

#ifdef __cplusplus
}}
#endif
#endif
"""
_SOURCE = """\
/* {mark}. Its header says how to call it. Compile it as C99 or C++, without -ffast-math. */
#include <math.h>
#include <string.h>

#include "{header}"
#if {NAME}_CHECKSUM != {checksum:#010x}
#error "The header is from another export than this file. Copy both."
#endif

/* {tag}{description} */

{macros}

{code}
"""
_WITHIN_REACH = """\
#if defined(__AVR__) && FLASHEND > 0xFFFF
/* A pointer reaches 64 kB of flash, and the program's tables end at this symbol of the linker's. */
extern const char tables_end __asm__("__ctors_start");
if (__extension__ pgm_get_far_address(tables_end) > 0x10000) return {NAME}_ACT_FAILED;
#endif"""


def write_plain_c(path: Path, model: bytes, actor: ExportedActor, examples: list[np.ndarray], layers: list[Any]) -> int:
    """Writes the source to `path` and its header beside it, and returns the bytes of their constants.

    An op that has no kernel is refused, with the name of the one of `layers` that it came from.
    """
    name, description = text.identifier(path.stem), actor.description
    program, interface = _program(name, model, description, layers), Interface(name, actor, examples, interpreted=False)
    calls, scratch = program.planned()
    unused = [f"(void) {each};" for each in ["memory", *interface.observations]]  # A network may ignore one.
    functions = [f"static void {function}{rest}" for rest, function in program.functions.items()]
    helpers = [code.format(name=name) for key, code in HELPERS.items() if f"{name}_{key}(" in "".join(functions)]
    lines = [_WITHIN_REACH.format(NAME=name.upper()), *unused, *calls, f"return {name.upper()}_ACT_OK;"]
    run = text.block(f"static {interface.head('run')}", *lines)
    tensors = interface.observations | interface.actions
    checksum = zlib.crc32(model)
    shared = {"mark": MARK, "NAME": name.upper(), "checksum": checksum}
    source = _SOURCE.format(
        header=path.with_suffix(".h").name,
        tag=DESCRIPTION,
        macros=text.MACROS,
        # These two occur only in JSON's strings, where a user's key could end the comment or begin a trigraph.
        description=description.dumps().replace("/", r"\u002f").replace("?", r"\u003f"),
        code="\n\n".join([*program.constants, *helpers, *functions, run, *interface.definitions]),
        **shared,
    )
    header = _HEADER.format(
        guard=f"{name.upper()}_{checksum:08X}_H_",
        version=FORMAT_VERSION,
        sizes="\n".join(f"#define {name.upper()}_{key.upper()}_SIZE {leaf.size}" for key, leaf in tensors.items()),
        types=interface.types(scratch),
        declarations="\n\n".join(interface.declarations),
        **shared,
    )
    path.write_text(source, "utf-8")
    path.with_suffix(".h").write_text(header, "utf-8")
    return program.constant_bytes


def _program(name: str, content: bytes, description: Description, layers: list[Any]) -> Program:
    """Translates the graph. One run of it gives every shape, and every value that does not depend on the inputs."""
    running, inputs = flatbuffer.after_one_run(content, description, GREEDY), description.inputs(GREEDY)
    interpreter, slots = running.interpreter, running.signatures[GREEDY].inputs | running.signatures[GREEDY].outputs

    def argument(tensor: str, spec: TensorSpec) -> Any:
        return new((1, *spec.shape), spec.dtype, "memory->state" if tensor in ("state", "next_state") else tensor)

    def value(slot: int) -> Any:
        return varying[slot] if slot in varying else interpreter.get_tensor(slot)

    program, varying = Program(name), {slots[tensor]: argument(tensor, spec) for tensor, spec in inputs.items()}
    subgraph = flatbuffer.unpacked(content).subgraphs[0]

    def add(op: Any) -> None:
        if (kind := op.name) == "SHAPE" or not varying.keys() & set(op.inputs):
            return
        outputs = [TensorSpec(each.shape, each.dtype.name) for each in map(interpreter.get_tensor, op.outputs)]
        operands = [value(slot) for slot in op.inputs if slot >= 0]
        try:
            results = translate(kind, Op(program, operands, outputs, op.builtinOptions, bool(description.quantization)))
        except Unsupported as error:
            origin = [(" with ".join([kind, *error.args]), path) for _, path in flatbuffer.origins([(subgraph, op)])]
            raise ExportError(
                f"Plain C has no code for {flatbuffer.ops_in_layers(origin, layers)}, so nothing was written. Change "
                "that part of the network, or export a .h or .tflite file, which an interpreter runs."
            ) from None
        varying.update(zip(op.outputs, results, strict=True))

    branch = costly_branch(subgraph)
    for op in subgraph.operators:
        if branch and op is branch.select:
            with program.only_if(varying[op.inputs[0]]):
                for each in branch.ops:
                    add(each)
        if not branch or op not in branch.ops:
            add(op)
    for tensor, spec in description.outputs(GREEDY).items():
        x, y = value(slots[tensor]), argument(tensor, spec)
        if isinstance(x, View) and x.buffer.address == y.buffer.address:  # The next state only reorders the state.
            program.loop("{y} = {x};", y=(spare := new(x.shape, x.dtype)), x=x)
            x = spare
        program.loop("{y} = {x};", y=y, x=x)
    return program
