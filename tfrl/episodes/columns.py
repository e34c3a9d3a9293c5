"""From the values that a caller collected to arrays with one row a step."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrl.core import InputError, Nest
from tfrl.core.nests import leaves_of, map_nest


def as_columns(name: str, values: Any) -> Nest:
    """Takes an array, a tuple or dict of them, or a list with one value a step, which may be a tuple or dict."""
    if isinstance(values, Mapping):
        return {key: as_columns(f"{name}[{key!r}]", part) for key, part in values.items()}
    if isinstance(values, tuple) and not any(map(np.isscalar, values)):
        return tuple(as_columns(f"{name}[{index}]", part) for index, part in enumerate(values))
    try:
        if isinstance(values, list) and values and isinstance(values[0], dict | tuple):
            return as_columns(name, map_nest(lambda *parts: list(parts), *values))
        array = np.asarray(values)
    except InputError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"The steps of {name} are not all laid out alike: {error}") from error
    if array.ndim == 0 or array.dtype.kind not in "biuf":
        raise InputError(f"{name} is {str(values)[:80]}, but must hold numbers, with one row for each step.")
    return array


def count_rows(name: str, columns: Nest) -> int:
    counts = sorted({len(leaf) for leaf in leaves_of(columns)})
    if len(counts) != 1:
        raise InputError(f"The parts of {name} have {counts or 'no'} rows, but must all have one for each step.")
    return counts[0]


def as_scalars(name: str, values: Any, steps: int) -> np.ndarray:
    array = as_columns(name, list(values) if isinstance(values, tuple) else values)
    if not isinstance(array, np.ndarray) or array.size != len(array) or len(array) != steps:
        raise InputError(
            f"{name} has shape {np.shape(array)}, but there are {steps} actions. Give one number for each."
        )
    return array.reshape(-1)


def as_log_probs(values: Any, steps: int) -> np.ndarray:
    array = as_scalars("log_probs", values, steps).astype("float64")
    if len(stray := np.flatnonzero(np.isinf(array))):
        raise InputError(f"log_probs is {array[stray[0]]} at step {stray[0]}, but must be finite, or NaN if unknown.")
    return array


def as_flags(name: str, values: Any, steps: int) -> np.ndarray:
    array = np.zeros(steps) if values is None else as_scalars(name, values, steps)
    if len(stray := np.flatnonzero((array != 0) & (array != 1))):
        raise InputError(f"{name} is {array[stray[0]]} at step {stray[0]}, but must be True or False, or 1 or 0.")
    return array.astype(bool)
