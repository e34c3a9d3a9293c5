"""Reading Gymnasium's spaces. They are told apart by class name, since a device has no Gymnasium to import."""

from typing import Any

import numpy as np

from tfrl.core.errors import InputError
from tfrl.core.leaf import Leaf
from tfrl.core.space import Nest, Space

DEEPEST = 32
MOST_CHOICES = 100_000
"""In one Discrete or MultiDiscrete. Each is an input or an output of a network."""


def read_space(name: str, space: Any) -> Space:
    described = Space(name, _read(space, f"{name}_space", 0))
    if not described.leaves:
        raise InputError(f"{name}_space is {space}, which holds nothing. Use Discrete(1) for a constant.")
    return described


def _read(space: Any, label: str, depth: int) -> Nest:
    kinds = {cls.__name__ for cls in type(space).__mro__ if cls.__module__.startswith("gymnasium.")}
    if depth > DEEPEST:
        raise InputError(f"{label} is nested more than {DEEPEST} deep. Flatten the space.")
    if "Tuple" in kinds:
        return tuple(_read(child, f"{label}[{index}]", depth + 1) for index, child in enumerate(space.spaces))
    if "Dict" in kinds:
        if not any(all(isinstance(key, kind) for key in space.spaces) for kind in (str, int)):
            raise InputError(f"{label} has the keys {list(space.spaces)}. Make them all strings, or all integers.")
        return {key: _read(child, f"{label}[{key!r}]", depth + 1) for key, child in space.spaces.items()}
    for kind in kinds & {"Box", "Discrete", "MultiDiscrete", "MultiBinary"}:
        return _checked(_leaf(kind, space), label)
    advice = "Convert it with gymnasium.wrappers.TransformObservation or TransformAction."
    if depth and label.startswith("observation"):
        advice = "Leave that entry out with gymnasium.wrappers.FilterObservation, or turn it into numbers."
    raise InputError(
        f"{label} is {space}, but tfrl needs Gymnasium's Box, Discrete, MultiDiscrete or MultiBinary, or a Tuple or "
        f"Dict of them. {advice}"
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
    if sum(leaf.branches) > MOST_CHOICES:
        raise InputError(f"{label} has over {MOST_CHOICES:,} choices. Split it into branches, or make it a Box.")
    if leaf.branches and leaf.tensor_dtype != "int32":
        raise InputError(f"{label} is {leaf}, but exported choices are int32. Give it a start nearer to 0.")
    return leaf
