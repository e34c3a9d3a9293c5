"""Values that change as an agent trains. They run on `agent.env_steps`, so they go on across `fit` calls and saves."""

import dataclasses
import math
import numbers
from typing import Any, Self

import keras

from tfrl.core import InputError, whole_number

__all__ = ["Cosine", "Exponential", "Linear"]


@dataclasses.dataclass(frozen=True)
class Schedule:
    """Moves from `start` to `end` over `steps` env steps, then stays there."""

    start: float
    end: float
    steps: int

    def __post_init__(self) -> None:
        for name in "start", "end":
            value = getattr(self, name)
            if not isinstance(value, numbers.Real) or not math.isfinite(value):
                raise InputError(f"A schedule's {name} is {value!r}, but must be a finite number.")
            object.__setattr__(self, name, float(value))
        object.__setattr__(self, "steps", whole_number("A schedule's steps", self.steps))

    def __call__(self, env_steps: int) -> float:
        return self.end if env_steps >= self.steps else self._at(env_steps / self.steps)

    def _at(self, progress: float) -> float:
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)


@keras.saving.register_keras_serializable("tfrl")
class Linear(Schedule):
    """A straight line from `start` to `end` over `steps` env steps."""

    def _at(self, progress: float) -> float:
        return self.start + (self.end - self.start) * progress


@keras.saving.register_keras_serializable("tfrl")
class Cosine(Schedule):
    """Half a cosine wave from `start` to `end` over `steps` env steps."""

    def _at(self, progress: float) -> float:
        return self.start + (self.end - self.start) * (1 - math.cos(math.pi * progress)) / 2


@keras.saving.register_keras_serializable("tfrl")
class Exponential(Schedule):
    """The same factor at each step, from `start` to `end` over `steps` env steps."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if min(self.start, self.end) <= 0:
            raise InputError(f"{self} must start and end above 0. Use Linear or Cosine to reach 0.")

    def _at(self, progress: float) -> float:
        return self.start * (self.end / self.start) ** progress
