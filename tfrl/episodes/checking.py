"""Checking recorded values: that they are arrays with one row a step, and that they fit a space."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrl.core import InputError, Leaf, Nest, Space, Spaces
from tfrl.core.action_mask import KEY as MASK_KEY
from tfrl.core.leaf import with_shape
from tfrl.core.nests import leaves_of, map_nest
from tfrl.core.text import as_strings, is_text
from tfrl.episodes.notes import Notes

_MAY_BE_TEXT = "observations", "final_observations", "ids"
_OVERSHOOT = 0.01
"""How far a value may pass a bound, as a share of its range. A log rounds its numbers."""
_OUTLIERS = 0.1
"""The share of the steps on which a value may be outside its Box. More point to other units or another order."""


def as_columns(name: str, values: Any) -> Nest:
    """Takes an array, a tuple or dict of them, or a list with one value a step, which may be a tuple or dict."""
    if isinstance(values, Mapping):
        return {key: as_columns(f"{name}[{key!r}]", part) for key, part in values.items()}
    if isinstance(values, tuple) and not any(map(np.isscalar, values)):
        parts = tuple(as_columns(f"{name}[{index}]", part) for index, part in enumerate(values))
        is_list = parts and all(isinstance(part, np.ndarray) and is_text(part) and part.ndim == 1 for part in parts)
        return np.stack(parts, axis=1) if is_list and count_rows(name, parts) else parts
    try:
        if isinstance(values, list) and values and isinstance(values[0], dict | tuple):
            return as_columns(name, map_nest(lambda *parts: list(parts), *values))
        array = np.asarray(values)
        if name.startswith(_MAY_BE_TEXT) and array.ndim and _has_strings(array):
            return as_strings(array)
    except InputError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"The steps of {name} are not all laid out alike: {error}") from error
    if array.ndim == 0 or array.dtype.kind not in "biuf":
        raise InputError(f"{name} is {str(values)[:80]}, but must hold numbers, with one row for each step.")
    return array


def _has_strings(array: np.ndarray) -> bool:
    return is_text(array) and any(isinstance(value, str | bytes) for value in array.flat)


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


def as_flags(name: str, values: Any, steps: int) -> np.ndarray:
    array = np.zeros(steps) if values is None else as_scalars(name, values, steps)
    if len(stray := np.flatnonzero((array != 0) & (array != 1))):
        raise InputError(f"{name} is {array[stray[0]]} at step {stray[0]}, but must be True or False, or 1 or 0.")
    return array.astype(bool)


def checked_steps(spaces: Spaces, observations: Nest, actions: Nest) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Returns the checked leaves of steps to learn from. Each action must also be one that its mask allowed."""
    leaves = checked_leaves(spaces.observation, observations), checked_leaves(spaces.action, actions)
    if spaces.mask:
        spaces.mask.check_actions(*leaves)
    return leaves


def checked_leaves(space: Space, field: Nest) -> list[np.ndarray]:
    """Checks recorded observations or actions against a space, and returns them in its dtypes or as strings."""
    leaves = shaped_leaves(space, field)
    checked = []
    for leaf, label, part in zip(space.leaves, space.labels, leaves, strict=True):
        if leaf.kind != "Text":
            leaf.to_tensor(part, label)
            part = part.astype(leaf.dtype, copy=False)
        elif not is_text(part):
            part = leaf.to_tensor(part, label)
        checked.append(part)
    return checked


def shaped_leaves(space: Space, field: Nest) -> list[np.ndarray]:
    """Checks the nesting and the shapes alone. Axes of size 1 are added or dropped.

    Entries of the observations that the space lacks are left out, since they may be privileged ones.
    """
    if space.name == "observation" and isinstance(field, dict) and space.entries.keys() <= field.keys():
        field = {key: part for key, part in field.items() if key in space.entries or key == MASK_KEY} or field
    if len(leaves_of(field)) != len(space.leaves) or isinstance(field, np.ndarray) != isinstance(space.structure, Leaf):
        shapes = map_nest(lambda leaf: [*leaf.shape[1:]], field)
        raise InputError(
            f"The episodes' {space.name}s have the shapes {shapes}, but the {space.name}_space is {space}."
        )
    leaves = []
    for leaf, label, part in zip(space.leaves, space.labels, space.flatten(field), strict=True):
        try:
            leaves.append(with_shape(part, (len(part), *leaf.shape)))
        except ValueError:
            raise InputError(
                f"The episodes' {label} has shape {part.shape[1:]}, but its space is {leaf}. "
                "Use episodes from the same env, wrappers included."
            ) from None
    return leaves


def outside(leaf: Leaf, values: np.ndarray) -> np.ndarray:
    """Returns which elements of a batch pass a bound by more than rounding explains."""
    low, high = leaf.low.astype("float64"), leaf.high.astype("float64")
    slack = _OVERSHOOT * (np.where(leaf.bounded, high, 1) - np.where(leaf.bounded, low, 0))
    return (values < low - slack) | (values > high + slack)


def check_bounds(space: Space, observations: Nest, notes: Notes, *, is_trusted: bool) -> None:
    """Refuses observations that are often outside the space unless they are trusted, and else warns of the first."""
    notices = []
    for index, (leaf, values) in enumerate(zip(space.leaves, shaped_leaves(space, observations), strict=True)):
        if (
            leaf.image_axes
            or leaf.kind == "Text"
            or not (stray := outside(leaf, values).reshape(len(values), -1)).any()
        ):
            continue
        is_often = (stray.sum(axis=0) > max(1, _OUTLIERS * len(values))) & (not is_trusted)
        step, element = np.unravel_index((stray & is_often if is_often.any() else stray).argmax(), stray.shape)
        if origin := notes.origin:
            names, words = space.flatten(origin.columns)[index], notes.observation_words or {}
            name = (names if len(names) == leaf.size else [a for a in names for _ in words.get(a, [a])])[element]
            place = f"In {origin.source}, row {origin.rows[step]}, column {name!r}"
        else:
            indices = "".join(f"[{each}]" for each in np.unravel_index(element, leaf.shape))
            place = f"At step {step} of the demonstrations, {space.labels[index]}{indices}"
        notices.append(
            f"{place} is {values[step].flat[element]:g}, but its space goes from {leaf.low.flat[element]:g} to "
            f"{leaf.high.flat[element]:g}. {stray.any(axis=1).sum():,} of {len(values):,} steps are outside the Box."
        )
        if is_often.any():
            raise InputError(
                f"{notices[-1]} Correct the units and the order of the observations. If the env gives such values "
                "too, widen its Box, or give the arrays to tfrl.Episodes with its spaces."
            )
    if notices:
        warnings.warn(f"{notices[0]} They are used as they are.", stacklevel=1)
