"""The random numbers that the host draws: for sampled actions, and for the steps of an update."""

from typing import Any, NamedTuple, Self

import numpy as np


class NoiseShape(NamedTuple):
    size: int
    steps: int = 1

    @classmethod
    def of(cls, actor_or_policy: Any) -> Self:
        return cls(actor_or_policy.noise_size, actor_or_policy.noise_steps)


class Noise:
    """Rows for some episodes that run side by side. Each row is held for some steps, or until its episode ends."""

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


class NoiseField(NamedTuple):
    """An input of an update that is drawn anew for each step."""

    shape: tuple[int, ...]
    deviation: float | None = 1.0
    """Of normal numbers. None stands for uniform ones in [0, 1]."""

    def draw(self, steps: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
        shape = (*steps, *self.shape)
        if self.deviation is None:
            return random.random(shape, "float32")
        return self.deviation * random.standard_normal(shape, "float32")


def draw_fields(fields: Any, steps: tuple[int, ...], random: np.random.Generator) -> Any:
    """Returns a nest of `NoiseField`s with an array in the place of each, whose first axes are `steps`."""
    if isinstance(fields, NoiseField):
        return fields.draw(steps, random)
    if isinstance(fields, dict):
        return {name: draw_fields(part, steps, random) for name, part in fields.items()}
    return type(fields)(draw_fields(part, steps, random) for part in fields)
