"""Names, numbers and arrays as C spells them."""

import re
import textwrap

import numpy as np
from numpy.typing import ArrayLike

TYPES = {
    "float32": "float",
    "int64": "int64_t",
    "int32": "int32_t",
    "int8": "int8_t",
    "uint8": "uint8_t",
    "bool": "uint8_t",
}
FLOAT_MAX = float(np.finfo("float32").max)
MACROS = """\
#ifndef TFRL_READ
#if defined(__GNUC__) || defined(_MSC_VER)
#define TFRL_RESTRICT __restrict
#elif defined(__cplusplus)
#define TFRL_RESTRICT
#else
#define TFRL_RESTRICT restrict
#endif

/* TFRL_FLASH is an attribute of every constant table. An AVR reads its flash with instructions of their own. */
#ifdef __AVR__
#include <avr/pgmspace.h>
#undef TFRL_FLASH
#define TFRL_FLASH PROGMEM
#define TFRL_READ(type, place) (__extension__({ type copy; memcpy_P(&copy, &(place), sizeof copy); copy; }))
#define TFRL_ROW(type, name, table, row, size) type name[size]; memcpy_P(name, table + row * size, sizeof name)
#else
#ifndef TFRL_FLASH
#define TFRL_FLASH
#endif
#define TFRL_READ(type, place) (place)
#define TFRL_ROW(type, name, table, row, size) const type *name = table + row * size
#endif
#endif"""
"""What differs between compilers and between processors. The policies of one program share it."""
_NOT_FINITE = {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}


def identifier(stem: str) -> str:
    """Returns the prefix of every name in a file, so that one program can hold several policies."""
    spelled = re.sub(r"[^\0-\x7f]", lambda match: f"u{ord(match[0]):04x}", stem)
    return re.sub(r"^(?![a-z])", "policy_", re.sub(r"[^a-z0-9]+", "_", spelled.lower())).rstrip("_")


def literals(values: ArrayLike) -> list[str]:
    """Returns each value as a C literal, with enough digits to give a float32 back exactly."""
    flat = np.ravel(values)
    if flat.dtype.kind != "f":
        return list(map(str, flat.astype("int64").tolist()))
    return [_NOT_FINITE.get(value, f"{value}f") for value in flat.astype("float32").astype(str)]


def array(declaration: str, values: ArrayLike, attribute: str = "") -> str:
    cells = literals(values)
    per_line = 100 // (max(map(len, cells)) + 2)
    lines = [", ".join(cells[start : start + per_line]) for start in range(0, len(cells), per_line)]
    body = lines[0] if len(lines) == 1 else "\n" + indented(",\n".join(lines)) + "\n"
    return f"{declaration}[]{attribute} = {{{body}}};"


def table(name: str, values: np.ndarray) -> str:
    """Defines a constant array in flash, which only `read` and the macro TFRL_ROW can read on every processor."""
    return array(f"static const {TYPES[values.dtype.name]} {name}", values, " TFRL_FLASH")


def read(dtype: str, element: str) -> str:
    return f"TFRL_READ({TYPES[dtype]}, {element})"


def indented(*lines: str) -> str:
    return textwrap.indent("\n".join(lines), "    ")


def block(head: str, *lines: str) -> str:
    return f"{head} {{\n{indented(*lines)}\n}}".lstrip()
