"""A whole observation or action: leaves nested in tuples and dicts."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from tfrl.errors import InputError
from tfrl.spaces.leaf import KINDS, Leaf

Nest: TypeAlias = Any
"""An array or tensor, or tuples and dicts of them, laid out like a space."""


class Space:
    """A space, and the way between its nested values and flat lists of arrays."""

    def __init__(self, name: str, structure: Nest) -> None:
        self.name = name
        self.structure = structure
        self.paths = [path for path, _ in _walk(structure)]
        self.leaves = [leaf for _, leaf in _walk(structure)]
        self.labels = [name + "".join(f"[{key!r}]" for key in path) for path in self.paths]

    def flatten(self, value: Nest) -> list[Any]:
        """Returns the leaves of a value, or of a batch of values."""
        return [column[0] for column in self.columns([value])]

    def columns(self, values: Sequence[Nest]) -> list[Sequence[Any]]:
        """Returns, for each leaf, its part of every value."""
        columns = []
        for path in self.paths:
            column = values
            try:
                for key in path:
                    column = [part[key] for part in column]
            except (LookupError, TypeError):
                label = self.labels[self.paths.index(path)]
                raise InputError(f"{label} is missing. Give every part of {self}.") from None
            columns.append(column)
        return columns

    def unflatten(self, parts: Iterable[Any]) -> Nest:
        """The inverse of `flatten`."""
        return _fill(self.structure, iter(parts))

    def batch_shapes(self) -> Nest:
        return self.unflatten((None, *leaf.shape) for leaf in self.leaves)

    def to_tensors(self, values: Nest) -> list[np.ndarray]:
        """Checks a batch of values from outside, and returns its leaves as a policy takes them."""
        parts = zip(self.leaves, self.flatten(values), self.labels, strict=True)
        return [leaf.to_tensor(part, label) for leaf, part, label in parts]

    def from_tensors(self, tensors: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Returns the leaves of a batch of a policy's actions as an env takes them."""
        return list(map(Leaf.from_tensor, self.leaves, tensors))

    def rows(self, arrays: Sequence[np.ndarray]) -> list[Nest]:
        """Returns the members of the space that the leaves of a batch hold."""
        columns = list(map(Leaf.rows, self.leaves, arrays))
        return columns[0] if isinstance(self.structure, Leaf) else list(map(self.unflatten, zip(*columns, strict=True)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Space) and self.structure == other.structure

    def __repr__(self) -> str:
        return repr(self.structure)


@dataclasses.dataclass(init=False)
class Spaces:
    """What a policy sees and does. Give an agent `Spaces(observation, action)` when there is no env to give.

    Args:
        observation: A Gymnasium space.
        action: A Gymnasium space.
    """

    observation: Space
    action: Space

    def __init__(self, observation: Any, action: Any) -> None:
        self.observation = _describe("observation", observation)
        self.action = _describe("action", action)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return cls(*(Space(name, _from_json(data[name])) for name in ("observation", "action")))

    def to_json(self) -> dict[str, Any]:
        return {space.name: _to_json(space.structure) for space in (self.observation, self.action)}

    def check_env(self, env: "Spaces") -> None:
        """Refuses an env with other spaces than these."""
        for ours, theirs in (self.observation, env.observation), (self.action, env.action):
            if ours != theirs:
                raise InputError(
                    f"The env's {ours.name}_space is {theirs}, but the policy was made for {ours}. "
                    "Use an env with the policy's spaces, wrappers included, or make a new agent for this one."
                )


def _describe(name: str, space: Any) -> Space:
    return space if isinstance(space, Space) else Space(name, _from_gymnasium(space, f"{name}_space"))


def _from_gymnasium(space: Any, label: str) -> Nest:
    ancestors = [cls.__name__ for cls in type(space).__mro__ if cls.__module__.startswith("gymnasium.")]
    for kind in KINDS[:2]:
        if kind in ancestors:
            return Leaf.from_gymnasium(kind, space)
    raise InputError(
        f"{label} is {space}, but tfrl needs Gymnasium's Box or Discrete. "
        "Convert it with gymnasium.wrappers.TransformObservation or TransformAction."
    )


def _from_json(data: dict[str, Any]) -> Nest:
    return Leaf.from_json(data)


def _to_json(structure: Nest) -> dict[str, Any]:
    return structure.to_json()


def _walk(structure: Nest, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Leaf]]:
    if isinstance(structure, Leaf):
        yield path, structure
    else:
        for key, child in structure.items() if isinstance(structure, dict) else enumerate(structure):
            yield from _walk(child, (*path, key))


def _fill(structure: Nest, parts: Iterator[Any]) -> Nest:
    if isinstance(structure, Leaf):
        return next(parts)
    if isinstance(structure, dict):
        return {key: _fill(child, parts) for key, child in structure.items()}
    return tuple(_fill(child, parts) for child in structure)
