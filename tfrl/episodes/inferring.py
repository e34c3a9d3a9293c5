"""The spaces of episodes that come without any."""

import copy
import functools

import numpy as np

from tfrl.core import InputError, Leaf, Nest, Space, Spaces
from tfrl.core.action_mask import KEY as MASK_KEY
from tfrl.core.leaf import first_unusable_row
from tfrl.core.nests import leaves_of, map_nest
from tfrl.episodes import words
from tfrl.episodes.episodes import Episodes

MOST_CHOICES = 1000
"""Whole-numbered actions with more values than this are amounts."""


def spaces_of_episodes(episodes: Episodes, *, renumber: bool = True) -> Spaces:
    """Returns the spaces that the episodes have, or else those that their steps suggest.

    Observations become Boxes without bounds. Actions become choices, or Boxes between the extremes that occur. With
    `renumber`, a few scattered whole numbers such as 100, 500 and 900 become as many choices, whose words they are.
    """
    if episodes.spaces is not None:
        spaces = copy.copy(episodes.spaces)
    else:
        known, seen = episodes.action_words or {}, episodes.observations
        names = words.names_of(episodes.actions, None)
        has_mask = isinstance(seen, dict) and MASK_KEY in seen
        for name, values in zip(leaves_of(names), leaves_of(episodes.actions), strict=True):
            if renumber and not has_mask and name not in known and (numerals := _scattered(values)):
                known = known | {name: numerals}
        action = Space("action", map_nest(functools.partial(_action, known), episodes.actions, names))
        structure = map_nest(_observation, map_nest(_with_columns, seen) if episodes.is_from_table() else seen)
        if has_mask:
            structure[MASK_KEY] = _leaf("MultiBinary", 0, 1, seen[MASK_KEY], "int8")
            action = _with_all_choices(action, structure[MASK_KEY].size)
        spaces = Spaces(Space("observation", structure), action)
        spaces.action_words = known or None
    episodes.lend_names(spaces)
    return spaces


def _with_columns(values: np.ndarray) -> np.ndarray:
    """A lone column has the shape (1,), whether or not its numbers happen to be whole."""
    return values.reshape(len(values), -1)


def _observation(values: np.ndarray) -> Leaf:
    if values.dtype == np.uint8 and (image := _leaf("Box", 0, 255, values, "uint8")).image_axes:
        return image
    return _leaf("Box", -np.inf, np.inf, values, "float32")


def _scattered(values: np.ndarray) -> list[str] | None:
    """Returns the values of a lone action, if they are whole numbers that recur and leave most of their span unused."""
    distinct = np.unique(values)
    is_few = len(distinct) <= min(MOST_CHOICES, max(20, len(values) / 5))
    if values.size != len(values) or not is_few or first_unusable_row(values) is not None or (distinct % 1).any():
        return None
    numbers = list(map(int, distinct))
    return list(map(str, numbers)) if numbers[-1] - numbers[0] >= max(10, 2 * len(numbers)) else None


def _action(known: words.Words, values: np.ndarray, name: str) -> Leaf:
    if (step := first_unusable_row(values)) is not None:
        raise InputError(f"The episodes' {name} is {values[step]} at step {step}. Replace it with a finite number.")
    kind = "Discrete" if values.ndim == 1 else "MultiDiscrete"
    if its_words := known.get(name):
        return _leaf(kind, 0, len(its_words) - 1, values, "int64")
    low, high = (np.asarray(each, "float64") for each in (values.min(axis=0), values.max(axis=0)))
    if (values % 1 == 0).all() and (high - low).max() < MOST_CHOICES:
        return _leaf(kind, low, high, values, "int64")
    return _leaf("Box", low, high, values, "float32")


def _with_all_choices(action: Space, count: int) -> Space:
    """A mask shows how many choices there are, also where the first or the last was never taken."""
    leaf: Nest = action.structure
    if isinstance(leaf, Leaf) and leaf.kind == "Discrete" and leaf.low >= 0 and leaf.high < count:
        return Space(action.name, Leaf(leaf.kind, np.array(0), np.array(count - 1)))
    return action


def _leaf(kind: str, low: np.ndarray | float, high: np.ndarray | float, values: np.ndarray, dtype: str) -> Leaf:
    return Leaf(kind, np.full(values.shape[1:], low, dtype), np.full(values.shape[1:], high, dtype))
