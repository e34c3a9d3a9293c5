"""The entry of an observation that has one row of features for each choice of the action."""

import dataclasses
from typing import Any

import numpy as np

from tfrl.core.action_mask import KEY as MASK_KEY
from tfrl.core.errors import InputError, suggest
from tfrl.core.leaf import Leaf
from tfrl.core.nests import Nest, leaves_of, map_nest
from tfrl.core.space import MOST_CHOICES, Space

_MANY = 16
"""Enough rows for the height of an image."""


def as_key(value: Any, name: str) -> str | int:
    """Checks a setting that names one entry of a Dict observation."""
    if not isinstance(value, str | int) or isinstance(value, bool):
        raise InputError(f'{name} is {value!r}, but must be one key of the observation, such as "items".')
    return value


def count_in(observation: Space, key: Any) -> int:
    """Returns how many candidates an observation space lists under a key, or refuses that key."""
    entries = {name: part for name, part in observation.entries.items() if name != MASK_KEY}
    if key not in entries:
        advice = suggest(str(key), map(str, entries)) if entries else "Make it a Dict with an entry for them."
        raise InputError(f"candidates is {key!r}, which is no key of the observation, {observation}. {advice}")
    counts = {leaf.shape[:1] for leaf in leaves_of(entries[key])}
    if len(counts) != 1 or () in counts:
        raise InputError(f"candidates is {key!r}, but that is {entries[key]}. Give each part one row a candidate.")
    if (mask := observation.entries.get(MASK_KEY)) and len(mask.shape) != 1:
        raise InputError(f"{MASK_KEY} is {mask}, but with candidates it needs one axis. Flatten it.")
    for leaf in leaves_of(entries[key]):
        if not with_rows(leaf, 1).image_axes and with_rows(leaf, _MANY).image_axes:
            raise InputError(f"Many candidates in {leaf} would be taken for one image. Make it a Box of float32.")
    return counts.pop()[0]


def check_action(action: Space, count: int) -> None:
    leaf = action.structure
    if not isinstance(leaf, Leaf) or leaf.kind != "Discrete" or leaf.low or leaf.branches != [count]:
        raise InputError(
            f"There are {count} candidates, so action_space must be Discrete({count}), but it is {action}. "
            "Give each choice one row of features."
        )


def given_count(observations: Nest, space: Space, key: Any, axis: int) -> int | None:
    """Returns how many candidates an observation or a batch has, or None if it is too malformed to tell."""
    try:
        if isinstance(observations, list):
            observations, axis = observations[0], axis - 1
        part = observations
        for step in next(path for path in space.paths if path[0] == key):
            part = part[step]
        count = len(part[0] if axis else part)
    except (LookupError, StopIteration, TypeError):
        return None
    if not 0 < count <= MOST_CHOICES:
        raise InputError(f"observation[{key!r}] has {count:,} candidates, but needs from 1 to {MOST_CHOICES:,}.")
    return count


def with_rows(structure: Nest, *count: int) -> Nest:
    """Returns the leaves of an entry for so many candidates, or without a count those of one row."""

    def resized(leaf: Leaf) -> Leaf:
        shape, low, high = (*count, *leaf.shape[1:]), leaf.low.min(axis=0), leaf.high.max(axis=0)
        return dataclasses.replace(leaf, low=np.full(shape, low), high=np.full(shape, high))

    return map_nest(resized, structure)
