"""The spaces of episodes that come without any."""

import copy
import functools
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from tfrl.core import InputError, Leaf, Nest, Space, Spaces
from tfrl.core.action_mask import KEY as MASK_KEY
from tfrl.core.candidates import count_in
from tfrl.core.leaf import first_unusable_row
from tfrl.core.nests import leaves_of, map_nest
from tfrl.core.text import TextLeaf, is_text
from tfrl.episodes import words
from tfrl.episodes.checking import shaped_leaves
from tfrl.episodes.episodes import Episodes

MOST_CHOICES = 1000
"""Whole-numbered actions with more values than this are amounts."""


def spaces_of_parts(parts: Iterable[Episodes], candidates: Any = None) -> Spaces:
    """Returns `spaces_of_episodes` for a log in parts, with a count of the different strings in each Text."""
    first = copy.copy(next(rest := iter(parts)))
    space = spaces_of_episodes(first, candidates=candidates).observation
    codes = {index: np.empty(0, "int32") for index, leaf in enumerate(space.leaves) if leaf.kind == "Text"}
    for part in itertools.chain([first], rest):
        leaves = shaped_leaves(space, part.observations) if part is not first else space.flatten(part.observations)
        codes = {
            i: np.union1d(known, space.leaves[i].to_tensor(leaves[i], space.labels[i])) for i, known in codes.items()
        }
        if part is not first and not first.action_words:
            first.actions = map_nest(_with_new_values, first.actions, part.actions)
    spaces = spaces_of_episodes(first, candidates=candidates)
    counted = (TextLeaf.of(leaf.shape, len(codes[i])) if i in codes else leaf for i, leaf in enumerate(space.leaves))
    spaces.observation = Space(space.name, space.unflatten(counted))
    return spaces


def _with_new_values(actions: np.ndarray, later: np.ndarray) -> np.ndarray:
    """Adds the rows by which later actions could change the inferred space."""
    later = later.reshape(len(later), *actions.shape[1:])  # A table's lone column has an axis only if it has fractions.
    if later.size == len(later) and len(distinct := np.unique(later, axis=0)) <= MOST_CHOICES:
        return np.concatenate([actions, distinct])
    return np.concatenate([actions, [later.min(axis=0), later.max(axis=0)]])


def spaces_of_episodes(episodes: Episodes, *, renumber: bool = True, candidates: Any = None) -> Spaces:
    """Returns the spaces that the episodes have, or else those that their steps suggest.

    Observations become Texts, or Boxes without bounds. Actions become choices, or Boxes between the extremes that
    occur. With `renumber`, a few scattered whole numbers such as 100, 500 and 900 become as many choices, whose words
    they are.
    """
    if episodes.spaces is not None:
        spaces = copy.copy(episodes.spaces)
    else:
        known, seen = episodes.action_words or {}, episodes.observations
        names = words.names_of(episodes.actions, None)
        has_mask = isinstance(seen, dict) and MASK_KEY in seen
        for name, values in zip(leaves_of(names), leaves_of(episodes.actions), strict=True):
            if (
                renumber
                and not has_mask
                and candidates is None
                and name not in known
                and (numerals := _scattered(values))
            ):
                known = known | {name: numerals}
        action = Space("action", map_nest(functools.partial(_action, known), episodes.actions, names))
        has_vectors = episodes.is_from_table() and not any(map(is_text, leaves_of(seen)))
        structure = map_nest(_observation, map_nest(_with_columns, seen) if has_vectors else seen)
        if candidates is not None:
            action = _with_all_choices(action, count_in(Space("observation", structure), candidates))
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
    if is_text(values):
        return TextLeaf.of(values.shape[1:])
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
    """A mask or the candidates show how many choices there are, also where the first or the last was never taken."""
    leaf: Nest = action.structure
    if isinstance(leaf, Leaf) and leaf.kind == "Discrete" and leaf.low >= 0 and leaf.high < count:
        return Space(action.name, Leaf(leaf.kind, np.array(0), np.array(count - 1)))
    return action


def _leaf(kind: str, low: np.ndarray | float, high: np.ndarray | float, values: np.ndarray, dtype: str) -> Leaf:
    return Leaf(kind, np.full(values.shape[1:], low, dtype), np.full(values.shape[1:], high, dtype))
