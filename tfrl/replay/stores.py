"""How one leaf of the observations is kept: before and after each step."""

import math
import sys

import numpy as np

from tfrl.core import Leaf
from tfrl.core.text import is_text

_RECENT_FRAMES = 4096
"""How far back an equal frame is found. That covers the stacks of hundreds of envs."""
_POINTER = np.dtype(object).itemsize
_BYTES_OVERHEAD = sys.getsizeof(b"") + 16  # With the allocator's.


def store_for(leaf: Leaf) -> "_Arrays | _Frames":
    """Returns the store for one leaf. Both kinds have the same methods."""
    return _Frames(leaf) if leaf.image_axes else _Arrays(leaf)


class _Arrays:
    """Observations as they are, or the codes of strings, in two arrays."""

    def __init__(self, leaf: Leaf) -> None:
        self._leaf = leaf

    def bytes_per_step(self, before: np.ndarray | None, after: np.ndarray | None) -> int:
        return 2 * self._leaf.size * self._leaf.dtype.itemsize

    def allocate(self, capacity: int) -> None:
        self._sides = [np.empty((capacity, *self._leaf.shape), self._leaf.dtype) for _ in range(2)]

    def write(self, rows: np.ndarray, before: np.ndarray, after: np.ndarray) -> None:
        if is_text(before):
            before, after = self._leaf.as_tensor(before), self._leaf.as_tensor(after)
        self._sides[0][rows], self._sides[1][rows] = before, after

    def read(self, rows: np.ndarray, *, after: bool) -> np.ndarray:
        return self._sides[after].take(rows, axis=0)

    def dump(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {"before": self.read(rows, after=False), "after": self.read(rows, after=True)}

    def restore(self, rows: np.ndarray, arrays: dict[str, np.ndarray]) -> None:
        self.write(rows, arrays["before"], arrays["after"])


class _Frames:
    """Images as references to frames, and equal frames as one object, which lives for as long as a step needs it.

    So a stack is always the one that the env gave, whatever its padding, and can never cross the start of an episode
    or the place where the buffer is being overwritten.
    """

    def __init__(self, leaf: Leaf) -> None:
        if leaf.image_axes == (0, 1):
            self._axis = 2 if leaf.shape[2:] not in [(), (1,), (3,)] else None
        else:
            self._axis = 0
        shape = leaf.shape
        self._depth = 1 if self._axis is None else shape[self._axis]
        self._frame_shape = tuple(size for axis, size in enumerate(shape) if axis != self._axis)

    def bytes_per_step(self, before: np.ndarray | None, after: np.ndarray | None) -> int:
        """Returns what a step costs if steps are like these, or the least that it can cost if none are given."""
        frames = 1
        if before is not None and after is not None:
            old, new = self._stacks(before), self._stacks(after)
            shifts = (shift for shift in range(1, self._depth) if np.array_equal(old[:, shift:], new[:, :-shift]))
            frames = next(shifts, self._depth)
        return frames * (math.prod(self._frame_shape) + _BYTES_OVERHEAD) + 2 * self._depth * _POINTER

    def allocate(self, capacity: int) -> None:
        self._sides = [np.empty((capacity, self._depth), object) for _ in range(2)]
        self._recent: dict[bytes, bytes] = {}
        self._older: dict[bytes, bytes] = {}

    def write(self, rows: np.ndarray, before: np.ndarray, after: np.ndarray) -> None:
        for row, *stacks in zip(rows, self._stacks(before), self._stacks(after), strict=True):
            for side, stack in zip(self._sides, stacks, strict=True):
                for place, frame in enumerate(stack):
                    side[row, place] = self._shared(frame.tobytes())

    def read(self, rows: np.ndarray, *, after: bool) -> np.ndarray:
        pixels = bytearray().join(self._sides[after][rows].ravel())
        stacks = np.frombuffer(pixels, "uint8").reshape(*rows.shape, self._depth, *self._frame_shape)
        if self._axis is None:
            return stacks.squeeze(rows.ndim)
        return np.ascontiguousarray(np.moveaxis(stacks, rows.ndim, rows.ndim + self._axis))

    def dump(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Returns these rows as plain arrays, about as compact as they are here."""
        numbers: dict[bytes, int] = {}
        places = [[numbers.setdefault(frame, len(numbers)) for frame in side[rows].ravel()] for side in self._sides]
        frames = np.frombuffer(b"".join(numbers), "uint8").reshape(len(numbers), -1)
        return {"frames": frames, "places": np.array(places, "int32").reshape(2, len(rows), self._depth)}

    def restore(self, rows: np.ndarray, arrays: dict[str, np.ndarray]) -> None:
        frames = np.array([self._shared(frame.tobytes()) for frame in arrays["frames"]], object)
        for side, places in zip(self._sides, arrays["places"], strict=True):
            side[rows] = frames[places]

    def _stacks(self, images: np.ndarray) -> np.ndarray:
        return images[:, None] if self._axis is None else np.moveaxis(images, self._axis + 1, 1)

    def _shared(self, frame: bytes) -> bytes:
        if len(self._recent) >= _RECENT_FRAMES:
            self._recent, self._older = {}, self._recent
        frame = self._older.get(frame, frame)
        return self._recent.setdefault(frame, frame)
