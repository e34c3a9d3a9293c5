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


def identifier(stem: str) -> str:
    """Returns the prefix of every name in a file, so that one program can hold several policies."""
    spelled = re.sub(r"[^\0-\x7f]", lambda match: f"u{ord(match[0]):04x}", stem)
    return re.sub(r"^(?![a-z])", "policy_", re.sub(r"[^a-z0-9]+", "_", spelled.lower())).rstrip("_")


def literals(values: ArrayLike) -> list[str]:
    """Floats come back exactly, but for infinity, which becomes the largest float."""
    flat = np.ravel(values)
    if flat.dtype.kind != "f":
        return list(map(str, flat.astype("int64").tolist()))
    return [f"{value}f" for value in np.clip(flat, -FLOAT_MAX, FLOAT_MAX).astype("float32").astype(str)]


def array(declaration: str, values: ArrayLike) -> str:
    cells = literals(values)
    per_line = 100 // (max(map(len, cells)) + 2)
    lines = [", ".join(cells[start : start + per_line]) for start in range(0, len(cells), per_line)]
    body = lines[0] if len(lines) == 1 else "\n" + indented(",\n".join(lines)) + "\n"
    return f"{declaration}[] = {{{body}}};"


def indented(*lines: str) -> str:
    return textwrap.indent("\n".join(lines), "    ")


def block(head: str, *lines: str) -> str:
    return f"{head} {{\n{indented(*lines)}\n}}".lstrip()
