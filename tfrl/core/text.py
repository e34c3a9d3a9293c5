"""Strings in an observation, and the codes that stand for them in every tensor.

A code follows from the string alone, so envs, logs and exports need no list of the strings. A policy keeps the codes
that it has learned among its weights.
"""

import dataclasses
import re
from typing import Any, Self

import numpy as np

from tfrl.core.errors import InputError
from tfrl.core.leaf import Leaf

MODULUS, LONGEST = 1_999_999_817, 1024
"""A prime under which no ids collide that differ only in eight digits in a row, and how many bytes count."""
NUMERAL = "0|-?[1-9][0-9]{0,9}"
_is_numeral, _INT32 = re.compile(NUMERAL).fullmatch, np.iinfo("int32")


def code(text: str) -> int:
    """Returns a string's int32. A numeral is its own code, so an id means the same as a number and as a string."""
    if _is_numeral(text) and -(2**31) <= int(text) < 2**31:
        return int(text)
    return -1 - int.from_bytes(text.encode(errors="surrogatepass")[:LONGEST], "little") % MODULUS


def as_strings(values: Any) -> np.ndarray:
    """Returns an array of `str` objects, from strings, bytes or whole numbers. Anything else is a `ValueError`."""
    array = np.array(values, object)
    if not set(map(type, flat := array.ravel().tolist())) <= {str}:
        array = np.array(list(map(_as_string, flat)), object).reshape(array.shape)
    return array


def _as_string(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, str):
        return str(value)
    if isinstance(value, int | np.integer) or (isinstance(value, float | np.floating) and float(value).is_integer()):
        return str(int(value))
    raise ValueError(f"it holds {str(value)[:80]}, which is neither a string nor a whole number")


def is_text(array: np.ndarray) -> bool:
    return array.dtype.kind in "OSTU"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TextLeaf(Leaf):
    """A space of strings. Its bounds and its dtype are those of the codes, which are members of it too.

    Attributes:
        distinct: How many different strings there were in the episodes that it was inferred from, or 0.
    """

    distinct: int = 0

    @classmethod
    def of(cls, shape: tuple[int, ...], distinct: int = 0) -> Self:
        return cls("Text", np.full(shape, _INT32.min, "int32"), np.full(shape, _INT32.max, "int32"), distinct)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return cls.of(tuple(data["shape"]), data["distinct"])

    def to_json(self) -> dict[str, Any]:
        return {"type": self.kind, "shape": list(self.shape), "distinct": self.distinct}

    def as_member(self, values: Any) -> np.ndarray:
        return as_strings(values)

    def as_tensor(self, array: Any) -> np.ndarray:
        if isinstance(array, np.ndarray) and array.dtype == self.dtype:
            return np.ascontiguousarray(array)
        strings = as_strings(array)
        flat = strings.ravel().tolist()
        codes = {text: code(text) for text in set(flat)}
        return np.fromiter(map(codes.__getitem__, flat), "int32", len(flat)).reshape(strings.shape)

    def to_tensor(self, values: Any, name: str) -> np.ndarray:
        try:
            return self.checked_shape(self.as_tensor(values), name)
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f'{name} does not fit {self}: {error}. Give "" for a value that is missing.') from None

    def first_stray_row(self, batch: np.ndarray) -> None:
        return None

    def rows(self, batch: np.ndarray) -> list[Any]:
        return [tuple(row) if self.shape else row for row in as_strings(batch).tolist()]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TextLeaf) and self.shape == other.shape

    def __repr__(self) -> str:
        return f"Text({self.shape or ''})"
