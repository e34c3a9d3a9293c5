"""The random numbers that the host draws: for sampled actions, for the steps of an update, and members of spaces."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from tfrl.core.leaf import Leaf
from tfrl.core.nests import map_nest
from tfrl.core.spaces import Spaces


class NoiseShape(NamedTuple):
    """How many random numbers a sampled action needs, and for how many steps they are held."""

    size: int
    steps: int = 1

    @classmethod
    def of(cls, actor_or_policy: Any) -> Self:
        return cls(actor_or_policy.noise_size, actor_or_policy.noise_steps)


class Noise:
    """Uniform noise for episodes that run side by side. Each one's row is held for some steps, or until it ends."""

    def __init__(self, random: np.random.Generator, rows: int, shape: NoiseShape) -> None:
        self._random, self._shape, self._steps = random, (rows, shape.size), shape.steps
        self._held = np.empty(self._shape, "float32")
        self._left = np.zeros(rows, int)

    def draw(self) -> np.ndarray:
        """Returns the rows for the next step."""
        if self._steps == 1:
            return self._random.random(self._shape, "float32")
        if len(due := np.flatnonzero(self._left == 0)):
            self._held[due] = self._random.random((len(due), self._shape[1]), "float32")
            self._left[due] = self._steps
        self._left -= 1
        return self._held

    def end(self, *flags: Any) -> None:
        """Notes the episodes that have ended: those where any of the flags is set."""
        if self._steps > 1:
            self._left[np.logical_or.reduce(flags)] = 0


@dataclasses.dataclass(frozen=True)
class NoiseField:
    """An input of an update that is drawn anew for each step."""

    shape: tuple[int, ...]
    deviation: float | None = 1.0
    """The deviation of normal numbers. None stands for uniform ones in [0, 1]."""

    def draw(self, steps: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
        shape = (*steps, *self.shape)
        if self.deviation is None:
            return random.random(shape, "float32")
        return self.deviation * random.standard_normal(shape, "float32")


def draw_fields(fields: Any, steps: tuple[int, ...], random: np.random.Generator) -> Any:
    """Returns a nest of `NoiseField`s with an array in the place of each, whose first axes are `steps`."""
    return map_nest(lambda field: field.draw(steps, random), fields, lists=True)


def draw(leaf: Leaf, rows: int, random: np.random.Generator) -> np.ndarray:
    """Returns a tensor of random members: uniform within the bounds, or within ±3 where there are none."""
    low, high = np.where(leaf.bounded, leaf.low, -3.0), np.where(leaf.bounded, leaf.high, 3.0)
    whole = leaf.dtype.kind != "f"
    values = random.uniform(low, high + whole, (rows, *leaf.shape))
    return np.clip(np.floor(values) if whole else values, leaf.low, leaf.high).astype(leaf.tensor_dtype)


def draw_actions(spaces: Spaces, observations: Sequence[np.ndarray], random: np.random.Generator) -> list[np.ndarray]:
    """Returns a random action for each observation, uniform over those that its mask allows."""
    rows = len(observations[0])
    actions = [draw(leaf, rows, random) for leaf in spaces.action.leaves]
    if mask := spaces.mask:
        scores = np.where(mask.flags(observations), random.random((rows, mask.size)), -1)
        branches = iter(np.split(scores, mask.starts[1:], axis=1))
        for leaf, action in zip(spaces.action.leaves, actions, strict=True):
            if leaf.branches:
                choices = np.stack([next(branches).argmax(axis=1) for _ in leaf.branches], axis=1)
                action[...] = choices.reshape(action.shape) + leaf.low
    return actions
