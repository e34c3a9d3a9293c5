"""Walking nests: tuples and dicts of arrays, or of anything else, at any depth.

Dicts keep their order. A list is a leaf, since users write arrays as lists, unless `lists=True` makes it a container.
"""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

Nest: TypeAlias = Any
"""An array or tensor, or tuples and dicts of them, laid out like a space."""


def map_nest(function: Callable[..., Any], nest: Nest, *others: Nest, lists: bool = False) -> Nest:
    """Applies `function` to each leaf of `nest`, and to the same leaves of the others."""
    if isinstance(nest, dict):
        return {
            key: map_nest(function, part, *(other[key] for other in others), lists=lists) for key, part in nest.items()
        }
    if isinstance(nest, tuple) or (lists and isinstance(nest, list)):
        parts = [map_nest(function, *each, lists=lists) for each in zip(nest, *others, strict=True)]
        return tuple(parts) if isinstance(nest, tuple) else parts
    return function(nest, *others)


def walk(nest: Nest, path: tuple[Any, ...] = (), *, lists: bool = False) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Yields the path of each leaf, which is the keys and indices that lead to it, and the leaf."""
    if isinstance(nest, dict | tuple) or (lists and isinstance(nest, list)):
        for key, part in nest.items() if isinstance(nest, dict) else enumerate(nest):
            yield from walk(part, (*path, key), lists=lists)
    else:
        yield path, nest


def pack(nest: Nest, leaves: Iterator[Any]) -> Nest:
    """Returns a nest with the layout of this one and the given leaves. It is the inverse of `leaves_of`."""
    if isinstance(nest, dict):
        return {key: pack(part, leaves) for key, part in nest.items()}
    return tuple([pack(part, leaves) for part in nest]) if isinstance(nest, tuple) else next(leaves)


def leaves_of(nest: Nest) -> list[Any]:
    """Returns the leaves of a nest, in order."""
    return [leaf for _, leaf in walk(nest)]


def paths_of(nest: Nest, root: str) -> Nest:
    """Returns a nest with the text `root/key/key` in the place of each leaf."""
    return pack(nest, ("/".join(map(str, path)) for path, _ in walk(nest, (root,))))


def by_path(nest: Nest) -> Iterator[tuple[str, Any]]:
    """Yields the text `key/key` and the leaf, for each leaf that is not None. Lists are containers here."""
    return (("/".join(map(str, path)), leaf) for path, leaf in walk(nest, lists=True) if leaf is not None)
