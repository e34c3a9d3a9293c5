"""A whole observation or action: leaves nested in tuples and dicts."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from tfrl.core.errors import InputError
from tfrl.core.leaf import Leaf
from tfrl.core.nests import Nest, leaves_of, pack, walk
from tfrl.core.text import TextLeaf

DEEPEST = 32
MOST_CHOICES, MOST_IDS = 100_000, 10_000_000
"""The most choices in one Discrete or MultiDiscrete of an action, and of an observation."""


class Space:
    """A space, and the way between its nested values and flat lists of arrays."""

    def __init__(self, name: str, structure: Nest) -> None:
        self.name = name
        self.structure = structure
        self.paths = [path for path, _ in walk(structure)]
        self.leaves: list[Leaf] = leaves_of(structure)
        self.labels = [name + "".join(f"[{key!r}]" for key in path) for path in self.paths]

    @classmethod
    def from_json(cls, name: str, data: dict[str, Any]) -> Self:
        return cls(name, _from_json(data))

    def to_json(self) -> dict[str, Any]:
        return _to_json(self.structure)

    @property
    def nbytes(self) -> int:
        """The size of one member in the env's dtypes."""
        return sum(leaf.low.nbytes for leaf in self.leaves)

    @property
    def tensor_nbytes(self) -> int:
        """The size of one member as a policy has it."""
        return sum(leaf.size * leaf.tensor_type.itemsize for leaf in self.leaves)

    @property
    def tensor_names(self) -> list[str]:
        """Each leaf's keys joined by `_`, in the characters that TensorFlow keeps, numbered where they collide."""
        names: list[str] = []
        for path in self.paths:
            stem = re.sub(r"[^a-z0-9]", "_", "_".join([self.name, *map(str, path)]).lower())
            candidates = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
            names.append(next(name for name in candidates if name not in names))
        return names

    @property
    def has_text(self) -> bool:
        return any(leaf.kind == "Text" for leaf in self.leaves)

    @property
    def entries(self) -> dict[Any, Nest]:
        """The parts of a Dict by their keys. Any other space has none."""
        return self.structure if isinstance(self.structure, dict) else {}

    def flatten(self, value: Nest) -> list[Any]:
        """Returns the leaves of a value, or of a batch of values. Entries that the space lacks are left out."""
        return [column[0] for column in self.columns([value])]

    def columns(self, values: Sequence[Nest]) -> list[Sequence[Any]]:
        """Returns, for each leaf, its part of every value."""
        columns: list[Sequence[Any]] = []
        for path in self.paths:
            column = values
            try:
                for key in path:
                    column = [part[key] for part in column]
            except (LookupError, TypeError):
                label = self.labels[len(columns)]
                raise InputError(f"{label} is missing. Give every part of {self}.") from None
            columns.append(column)
        return columns

    def unflatten(self, parts: Iterable[Any]) -> Nest:
        """The inverse of `flatten`."""
        return pack(self.structure, iter(parts))

    def batch_shapes(self) -> Nest:
        """Returns the shape of each leaf, with None for a batch's rows before it."""
        return self.unflatten((None, *leaf.shape) for leaf in self.leaves)

    def to_tensors(self, values: Nest) -> list[np.ndarray]:
        """Checks a batch of values from outside, and returns its leaves as a policy takes them.

        A nested batch has an array for each leaf, or is a list of whole values.
        """
        if isinstance(values, list) and not values:
            raise InputError(f"The list of {self.name}s is empty. Give at least one.")
        by_row = isinstance(values, list) and isinstance(values[0], Mapping | tuple)
        parts = zip(self.leaves, (self.columns if by_row else self.flatten)(values), self.labels, strict=True)
        tensors = [leaf.to_tensor(part, label) for leaf, part, label in parts]
        if len(set(map(len, tensors))) > 1:
            raise InputError(
                f"The parts of the {self.name}s have different numbers of rows: {list(map(len, tensors))}."
            )
        return tensors

    def to_row(self, value: Nest) -> list[np.ndarray]:
        """`to_tensors` for one value, which becomes a batch of one."""
        if isinstance(self.structure, Leaf):
            return [self.structure.to_row(value, self.name)]
        return [leaf.to_row(*each) for leaf, *each in zip(self.leaves, self.flatten(value), self.labels, strict=True)]

    def from_row(self, tensors: Sequence[np.ndarray]) -> Nest:
        """Returns the member of the space that a policy's batch of one stands for."""
        if isinstance(self.structure, Leaf):
            return self.structure.from_row(tensors[0])
        return self.unflatten(map(Leaf.from_row, self.leaves, tensors))

    def as_tensors(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Returns leaves that have been checked already as a policy takes them, without privileged ones after those."""
        return [leaf.as_tensor(array) for leaf, array in zip(self.leaves, arrays, strict=False)]

    def from_tensors(self, tensors: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Returns the leaves of a batch of a policy's actions as an env takes them."""
        return list(map(Leaf.from_tensor, self.leaves, tensors))

    def converted(self, arrays: Sequence[np.ndarray], equal: "Space") -> list[np.ndarray]:
        """Returns the leaves of a batch in the order and the dtypes of an equal space. Strings become codes."""
        parts = zip(equal.leaves, equal.flatten(self.unflatten(arrays)), strict=True)
        return [leaf.as_tensor(part) if leaf.kind == "Text" else part.astype(leaf.dtype) for leaf, part in parts]

    def rows(self, arrays: Sequence[np.ndarray]) -> list[Nest]:
        """Returns the members of the space that the leaves of a batch hold."""
        columns = [leaf.rows(array) for leaf, array in zip(self.leaves, arrays, strict=False)]
        return columns[0] if isinstance(self.structure, Leaf) else list(map(self.unflatten, zip(*columns, strict=True)))

    def __eq__(self, other: object) -> bool:
        """Compares the leaves. The order of a Dict's keys does not count."""
        return isinstance(other, Space) and self.structure == other.structure

    def __repr__(self) -> str:
        return repr(self.structure)


def _from_json(data: dict[str, Any]) -> Nest:
    if data["type"] == "Dict":
        return dict(zip(data["keys"], map(_from_json, data["spaces"]), strict=True))
    if data["type"] == "Tuple":
        return tuple(map(_from_json, data["spaces"]))
    return (TextLeaf if data["type"] == "Text" else Leaf).from_json(data)


def _to_json(structure: Nest) -> dict[str, Any]:
    if isinstance(structure, Leaf):
        return structure.to_json()
    if isinstance(structure, dict):  # As lists, since a JSON object keeps neither integer keys nor an order.
        return {"type": "Dict", "keys": list(structure), "spaces": list(map(_to_json, structure.values()))}
    return {"type": "Tuple", "spaces": list(map(_to_json, structure))}


def read_space(name: str, space: Any) -> Space:
    """Reads a Gymnasium space. Its classes are told apart by name, since a device has no Gymnasium to import."""
    described = Space(name, _read(space, f"{name}_space", 0))
    if not described.leaves:
        raise InputError(f"{name}_space is {space}, which holds nothing. Use Discrete(1) for a constant.")
    return described


def _read(space: Any, label: str, depth: int) -> Nest:
    kinds = {cls.__name__ for cls in type(space).__mro__ if cls.__module__.startswith("gymnasium.")}
    if depth > DEEPEST:
        raise InputError(f"{label} is nested more than {DEEPEST} deep. Flatten the space.")
    if "Tuple" in kinds:
        parts = tuple(_read(child, f"{label}[{index}]", depth + 1) for index, child in enumerate(space.spaces))
        is_list = parts and all(part == TextLeaf.of(()) for part in parts)  # Gymnasium's Text has no shape.
        return TextLeaf.of((len(parts),)) if is_list else parts
    if "Text" in kinds and label.startswith("observation"):
        return TextLeaf.of(())
    if "Dict" in kinds:
        if not any(all(isinstance(key, kind) for key in space.spaces) for kind in (str, int)):
            raise InputError(f"{label} has the keys {list(space.spaces)}. Make them all strings, or all integers.")
        return {key: _read(child, f"{label}[{key!r}]", depth + 1) for key, child in space.spaces.items()}
    for kind in kinds & {"Box", "Discrete", "MultiDiscrete", "MultiBinary"}:
        return _checked(_leaf(kind, space), label)
    advice = "Convert it with gymnasium.wrappers.TransformObservation or TransformAction."
    if depth and label.startswith("observation"):
        advice = "Leave that entry out with gymnasium.wrappers.FilterObservation, or turn it into numbers."
    if "Sequence" in kinds:
        advice += " For candidates, give the longest list a Box, and mark its filled rows in an action_mask."
    raise InputError(
        f"{label} is {space}, but tfrl needs Gymnasium's Box, Discrete, MultiDiscrete, MultiBinary or an observation's "
        f"Text, or a Tuple or Dict of them. {advice}"
    )


def _leaf(kind: str, space: Any) -> Leaf:
    if kind == "Box":
        low, high = space.low, space.high
    elif kind == "MultiBinary":
        low, high = 0, 1
    else:
        low, high = space.start, space.start + ((space.n if kind == "Discrete" else space.nvec) - 1)
    return Leaf(kind, np.full(space.shape, low, space.dtype), np.full(space.shape, high, space.dtype))


def _checked(leaf: Leaf, label: str) -> Leaf:
    if not leaf.size:
        raise InputError(f"{label} has shape {leaf.shape}, which holds nothing. Leave it out.")
    if label.startswith("observation") and max(leaf.branches, default=0) > MOST_IDS:
        raise InputError(f"{label} has over {MOST_IDS:,} choices. Make it a Text, which has rows only for those seen.")
    if label.startswith("action") and sum(leaf.branches) > MOST_CHOICES:
        raise InputError(f"{label} has over {MOST_CHOICES:,} choices. Split it into branches, or make it a Box.")
    if leaf.branches and leaf.tensor_dtype != "int32":
        raise InputError(f"{label} is {leaf}, but exported choices are int32. Give it a start nearer to 0.")
    return leaf
