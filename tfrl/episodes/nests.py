"""Tuples and dicts of arrays, for which there may be no space to go by."""

from collections.abc import Callable
from typing import Any

from tfrl.core import Nest


def map_nest(function: Callable[..., Any], nest: Nest, *others: Nest) -> Nest:
    """Applies `function` to each leaf of `nest`, and to the same leaves of the others."""
    if isinstance(nest, dict):
        return {key: map_nest(function, part, *(other[key] for other in others)) for key, part in nest.items()}
    if isinstance(nest, tuple):
        return tuple(map_nest(function, *parts) for parts in zip(nest, *others, strict=True))
    return function(nest, *others)


def leaves_of(nest: Nest) -> list[Any]:
    leaves: list[Any] = []
    map_nest(leaves.append, nest)
    return leaves


def paths_of(nest: Nest, root: str) -> Nest:
    """Returns `root/key/key` in the place of each leaf."""
    if isinstance(nest, dict):
        return {key: paths_of(part, f"{root}/{key}") for key, part in nest.items()}
    if isinstance(nest, tuple):
        return tuple(paths_of(part, f"{root}/{index}") for index, part in enumerate(nest))
    return root
