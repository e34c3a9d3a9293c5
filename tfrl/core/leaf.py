"""One array of an observation or action."""

import dataclasses
import functools
import math
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from tfrl.core.errors import InputError

# Larger values overflow float32 once a variance squares them.
LARGEST_VALUE = 1e18
_LIMIT = f"Each must be below {LARGEST_VALUE:g} in size."
_INT32 = np.iinfo("int32")
_SMALLEST_IMAGE = 5


@dataclasses.dataclass(frozen=True, eq=False)
class Leaf:
    """A space that holds one array. Every kind has inclusive bounds, with the array's shape and dtype."""

    kind: str
    low: np.ndarray
    high: np.ndarray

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
    def image_axes(self) -> tuple[int, int] | None:
        """The axes of an image's height and width, or None if this is no image. Others are channels or frames."""
        if (self.kind, self.dtype) != ("Box", "uint8") or self.low.any() or (self.high != 255).any():
            return None
        if not 2 <= len(self.shape) <= 4:
            return None
        height = len(self.shape) - 2
        if height:
            first, middle, last = self.shape[-3:]
            channels_first = first < min(middle, last) or first != middle == last
            height -= not channels_first
        return (height, height + 1) if min(self.shape[height : height + 2]) >= _SMALLEST_IMAGE else None

    @functools.cached_property
    def tensor_dtype(self) -> str:
        """The dtype in which a policy and its exports take or give this array."""
        if self.image_axes:
            return "uint8"
        fits = self.dtype.kind != "f" and _INT32.min <= int(self.low.min()) and int(self.high.max()) <= _INT32.max
        return "int32" if fits else "float32"

    @functools.cached_property
    def tensor_type(self) -> np.dtype:
        return np.dtype(self.tensor_dtype)

    @property
    def branches(self) -> list[int]:
        """How many choices each element of a Discrete or MultiDiscrete has. Other kinds have no branches."""
        if "Discrete" not in self.kind:
            return []
        return (self.high.astype("int64") - self.low.astype("int64") + 1).ravel().tolist()

    @functools.cached_property
    def width(self) -> int:
        """How many numbers it is with any choices one-hot."""
        return sum(self.branches) or self.size

    @functools.cached_property
    def bounded(self) -> np.ndarray:
        """Which elements have two real bounds. Envs also write "no bound" as the largest number of a wide dtype."""
        limit = LARGEST_VALUE
        if self.dtype.kind in "iu" and self.dtype.itemsize == 4:
            limit = np.iinfo(self.dtype).max
        return np.maximum(abs(self.low.astype("float64")), abs(self.high.astype("float64"))) < limit

    def to_tensor(self, values: Any, name: str) -> np.ndarray:
        """Checks a batch of values from outside, and returns it in `tensor_dtype`."""
        try:
            array = np.asarray(values)
            array = array if array.dtype.kind in "biuf" else array.astype("float64")
        except OverflowError:
            raise InputError(f"{name} holds a number that is too large. {_LIMIT}") from None
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} is not an array of numbers that fits {self}: {error}") from error
        if (row := first_unusable_row(self.checked_shape(array, name))) is not None:
            raise InputError(
                f"{name} holds NaN or infinity in row {row}, or a number that is too large: {array[row]}. {_LIMIT}"
            )
        try:
            tensor = cast_exactly(array, self.tensor_type)
        except ValueError as error:
            raise InputError(f"{name} does not fit {self}: {error}. Give it as the env does.") from None
        if (row := self.first_stray_row(tensor)) is not None:
            raise InputError(f"{name} is {array[row]} in row {row}, which is not in {self}.")
        return tensor

    def checked_shape(self, batch: np.ndarray, name: str) -> np.ndarray:
        if batch.ndim == 0 or batch.shape[1:] != self.shape:
            raise InputError(
                f"{name} has shape {batch.shape[1:]}, but the policy takes {self.shape}. "
                "Give `act` one observation, and other calls a batch with one in each row."
            )
        return batch

    def as_member(self, values: Any) -> np.ndarray:
        """Returns values as an array of the space's own dtype, or raises `ValueError` where that would change them."""
        return cast_exactly(np.asarray(values), self.dtype)

    def as_tensor(self, array: Any) -> np.ndarray:
        """Returns values that have been checked already in `tensor_dtype`."""
        return np.asarray(array, self.tensor_type)

    def to_row(self, value: Any, name: str) -> np.ndarray:
        """`to_tensor` for one value. An array that is right already, as an env's is, takes a fraction of the time."""
        if type(value) is np.ndarray and value.dtype == self.tensor_type and value.shape == self.shape:
            row = np.ascontiguousarray(value[None])
            if self.kind == "Box" and first_unusable_row(row) is None:
                return row
        return self.to_tensor([value], name)

    def first_stray_row(self, batch: np.ndarray) -> int | None:
        """Finds a choice that does not exist, which one-hot encoding would turn into zeros. A Box may be exceeded."""
        return None if self.kind == "Box" else _first_row((batch < self.low) | (batch > self.high))

    def from_tensor(self, tensor: np.ndarray) -> np.ndarray:
        """Returns a batch of a policy's actions as members of this space."""
        if self.kind != "Box":
            return tensor.astype(self.dtype)
        if self.dtype.kind != "f" and tensor.dtype != self.tensor_type:  # Scaled from int8, or read from JSON.
            tensor = np.rint(tensor).clip(self.low, self.high)
        return np.minimum(np.maximum(tensor.astype(self.dtype), self.low), self.high)

    def from_row(self, tensor: np.ndarray) -> Any:
        """`from_tensor` for a batch of one. Returns the member itself."""
        return tensor.astype(self.dtype)[0] if self.kind == "Discrete" else self.from_tensor(tensor)[0, ...]

    def rows(self, batch: np.ndarray) -> list[Any]:
        """Returns the members in a batch. Only Discrete ones are scalars: those of a Box of shape () are arrays."""
        if self.kind == "Discrete":
            return list(batch.flat)
        return [batch[row, ...] for row in range(len(batch))]

    def __eq__(self, other: object) -> bool:
        """Compares the kinds, the bounds and the dtypes, but not the widths of integers."""
        if not isinstance(other, Leaf):
            return False
        width = {"dtype": None} if {self.dtype.kind, other.dtype.kind} <= set("iu") else {}
        return self.to_json() | width == other.to_json() | width

    def __repr__(self) -> str:
        if self.kind == "Box":
            low, high = (np.array2string(_collapse(end), threshold=8) for end in (self.low, self.high))
            return f"Box({low}, {high}, {self.shape}, {self.dtype})"
        if self.kind == "MultiBinary":
            return f"MultiBinary({self.shape})"
        start = f", start={self.low}" if self.low.any() else ""
        dtype = f", dtype={self.dtype}" if self.dtype != "int64" else ""
        return f"{self.kind}({np.reshape(self.branches, self.shape)}{start}{dtype})"


def cast_exactly(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Casts to a C-ordered array, but never loses anything to an integer dtype, as pixels in [0, 1] would."""
    if dtype.kind == "f" or dtype == array.dtype:
        return array.astype(dtype, order="C", copy=False)
    with np.errstate(invalid="ignore"):
        integers = array.astype(dtype, order="C")
    if (integers != array).any():
        raise ValueError(f"it holds fractions, NaN, or numbers beyond {dtype}")
    return integers


def with_shape(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Adds or drops axes of size 1. Any other change of shape would scramble the values."""
    if array.shape == shape:
        return array
    if array.squeeze().shape != tuple(size for size in shape if size != 1):
        raise ValueError(f"its shape is {array.shape[1:]}")
    return array.reshape(shape)


def side_by_side(leaves: Iterable[Any]) -> np.ndarray:
    """Returns the leaves of a batch as the columns of one matrix."""
    return np.hstack([np.reshape(leaf, (len(leaf), -1)) for leaf in leaves], dtype="float64")


def first_unusable_row(batch: np.ndarray) -> int | None:
    """Finds NaN, infinity, or a number so large that it soon becomes one. Quick when there is none."""
    if batch.dtype.kind != "f" or float(np.vdot(batch, batch)) < LARGEST_VALUE**2:
        return None
    return _first_row(~(abs(batch.astype("float64")) < LARGEST_VALUE))


def _first_row(flags: np.ndarray) -> int | None:
    rows = flags.nonzero()[0]
    return int(rows[0]) if len(rows) else None


def _collapse(bound: np.ndarray) -> np.ndarray:
    """Returns one number in place of an array of equal ones."""
    values = np.unique(bound)
    return values.reshape(()) if len(values) == 1 else bound


def _bound_to_json(bound: np.ndarray) -> Any:
    """Returns a bound as plain numbers. JSON has no infinity, so that is written as "inf" or "-inf"."""
    spell = np.frompyfunc(lambda value: value if math.isfinite(value) else str(value), 1, 1)
    return np.asarray(spell(_collapse(bound)), object).tolist()
