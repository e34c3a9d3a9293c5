"""One array of an observation or action."""

import dataclasses
import functools
import math
from typing import Any, Self

import numpy as np

from tfrl.errors import InputError

KINDS = ("Box", "Discrete", "MultiDiscrete", "MultiBinary")

# Larger values overflow float32 once a variance squares them.
LARGEST_VALUE = 1e18


@dataclasses.dataclass(frozen=True, eq=False)
class Leaf:
    """A space that holds one array. Every kind has inclusive bounds, with the array's shape and dtype."""

    kind: str
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def from_gymnasium(cls, kind: str, space: Any) -> Self:
        if kind == "Box":
            low, high = space.low, space.high
        elif kind == "MultiBinary":
            low, high = 0, 1
        else:
            low, high = space.start, space.start + ((space.n if kind == "Discrete" else space.nvec) - 1)
        return cls(kind, np.full(space.shape, low, space.dtype), np.full(space.shape, high, space.dtype))

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        low, high = (np.array(data[end], object).astype(data["dtype"]) for end in ("low", "high"))
        return cls(data["type"], np.full(data["shape"], low), np.full(data["shape"], high))

    def to_json(self) -> dict[str, Any]:
        bounds = {"low": _bound_to_json(self.low), "high": _bound_to_json(self.high)}
        return {"type": self.kind, "shape": list(self.shape), "dtype": self.dtype.name, **bounds}

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        return self.low.shape

    @property
    def size(self) -> int:
        return self.low.size

    @functools.cached_property
    def dtype(self) -> np.dtype:
        return self.low.dtype

    @functools.cached_property
    def tensor_dtype(self) -> str:
        """The dtype in which a policy and its exports take or give this array."""
        return "float32" if self.dtype.kind == "f" else "int32"

    @property
    def choices(self) -> np.ndarray:
        """How many values each element of a discrete kind can take."""
        return self.high.astype("int64") - self.low.astype("int64") + 1

    @property
    def bounded(self) -> np.ndarray:
        """Which elements have two real bounds. Envs also write "no bound" as the dtype's largest number."""
        return np.maximum(abs(self.low.astype("float64")), abs(self.high.astype("float64"))) < LARGEST_VALUE

    def to_tensor(self, values: Any, name: str) -> np.ndarray:
        """Checks a batch of values from outside, and returns it in `tensor_dtype`."""
        try:
            array = np.asarray(values, self.tensor_dtype)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} is not an array of numbers that fits {self}: {error}") from error
        if array.ndim == 0 or array.shape[1:] != self.shape:
            raise InputError(
                f"{name} has shape {array.shape[1:]}, but the policy takes {self.shape}. "
                "Give `act` one observation, and other calls a batch with one in each row."
            )
        if (row := first_unusable_row(array)) is not None:
            raise InputError(f"{name} holds NaN or infinity in row {row}: {array[row]}. Replace it with a number.")
        return array

    def from_tensor(self, tensor: np.ndarray) -> np.ndarray:
        """Returns a batch of a policy's actions as members of this space."""
        array = tensor.astype(self.dtype)
        return np.minimum(np.maximum(array, self.low), self.high) if self.kind == "Box" else array

    def rows(self, batch: np.ndarray) -> list[Any]:
        """Returns the members in a batch. Only Discrete ones are scalars: those of a Box of shape () are arrays."""
        if self.kind == "Discrete":
            return [batch[row] for row in range(len(batch))]
        return [batch[row, ...] for row in range(len(batch))]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Leaf) and self.to_json() == other.to_json()

    def __repr__(self) -> str:
        if self.kind == "Box":
            low, high = (np.array2string(_collapse(end), threshold=8) for end in (self.low, self.high))
            return f"Box({low}, {high}, {self.shape}, {self.dtype})"
        if self.kind == "MultiBinary":
            return f"MultiBinary({self.shape})"
        start = f", start={self.low}" if self.low.any() else ""
        dtype = f", dtype={self.dtype}" if self.dtype != "int64" else ""
        return f"{self.kind}({self.choices}{start}{dtype})"


def first_unusable_row(batch: np.ndarray) -> int | None:
    """Finds NaN, infinity, or a number so large that it soon becomes one. Quick when there is none."""
    if batch.dtype.kind != "f" or float(np.vdot(batch, batch)) < LARGEST_VALUE**2:
        return None
    rows = np.nonzero(~(abs(batch.astype("float64")) < LARGEST_VALUE))[0]
    return int(rows[0]) if len(rows) else None


def _collapse(bound: np.ndarray) -> np.ndarray:
    """Returns one number in place of an array of equal ones."""
    values = np.unique(bound)
    return values.reshape(()) if len(values) == 1 else bound


def _bound_to_json(bound: np.ndarray) -> Any:
    """JSON has no infinity, so that is written as "inf" or "-inf"."""
    spell = np.frompyfunc(lambda value: value if math.isfinite(value) else str(value), 1, 1)
    return np.asarray(spell(_collapse(bound)), object).tolist()
