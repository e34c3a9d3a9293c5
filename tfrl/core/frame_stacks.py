"""Observations that are stacks of the latest frames, as Gymnasium's `FrameStackObservation` makes them."""

from typing import Any, NamedTuple, Self

import numpy as np


class FrameStack(NamedTuple):
    """How one tensor of the observation is stacked. The oldest frame comes first, and the stack may be flattened."""

    size: int
    shape: tuple[int, ...]
    """That of one frame."""
    padding: np.ndarray | None
    """The frame that fills the stack when an episode starts. None repeats the episode's first."""

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        padding = None if data["padding"] is None else np.broadcast_to(data["padding"], data["shape"])
        return cls(data["size"], tuple(data["shape"]), padding)

    def to_json(self) -> dict[str, Any]:
        padding = self.padding
        if padding is not None:
            padding = (padding.flat[0] if len(np.unique(padding)) == 1 else padding).tolist()
        return {"size": self.size, "shape": list(self.shape), "padding": padding}

    def pushed(self, stack: np.ndarray | None, frame: Any) -> np.ndarray:
        """Returns the stack after one more frame, with the frames along its first axis. None starts an episode."""
        if stack is None:
            stack = np.broadcast_to(frame if self.padding is None else self.padding, (self.size, *self.shape))
        return np.concatenate([stack.reshape(self.size, *self.shape)[1:], [frame]])
