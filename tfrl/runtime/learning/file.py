"""The weights in a trainable file. They are the buffers from which its variables start, so every runtime sees them."""

import math
from typing import NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tfrl.core import InputError
from tfrl.runtime import metadata
from tfrl.runtime.learning.plan import Plan
from tfrl.runtime.metadata import ENV_STEPS, PLAN, SHIPPED


class State(NamedTuple):
    """All that an agent has learned. The variables are flat and end to end, in the order of the plan."""

    floats: np.ndarray
    integers: np.ndarray
    env_steps: int


class TrainableFile:
    """A model that LiteRT has accepted, and what has been learned since. It is plain data, so it can be copied.

    Attributes:
        state: The latest. It starts as the file's own.
        version: What the actor's log calls those weights.
    """

    discarded_updates, version = 0, -1

    def __init__(self, model: bytes, source: str) -> None:
        self.model, entries = model, metadata.entries(model)
        if PLAN not in entries:
            raise InputError(f"{source} has no update, and keeps no weights apart. Export it with trainable=True.")
        self.plan = Plan.loads(bytes(entries[PLAN]), source)
        self.state = joined(self.values(), int.from_bytes(entries[ENV_STEPS], "little"))

    def counts(self) -> dict[str, float]:
        return {"env_steps": self.state.env_steps, "discarded_updates": self.discarded_updates}

    def shipped(self) -> State:
        """Returns the state that was exported, however often the file has been saved since."""
        values, content, start = [], metadata.entries(self.model)[SHIPPED], 0
        for variable in self.plan.variables:
            values.append(np.frombuffer(content, variable.dtype, math.prod(variable.shape), start))
            start += values[-1].nbytes
        return joined(values, self.plan.env_steps)

    def values(self) -> list[np.ndarray]:
        return _views(self.model, self.plan)

    def holding(self, state: State) -> bytes:
        """Returns the model with another state."""
        model, rest = bytearray(self.model), {True: state.floats, False: state.integers}
        for view in _views(model, self.plan):
            is_float = view.dtype.kind == "f"
            view.flat[:], rest[is_float] = np.split(rest[is_float], [view.size])
        metadata.entries(model)[ENV_STEPS][:] = state.env_steps.to_bytes(8, "little")
        return metadata.sealed(bytes(model))


def joined(values: list[np.ndarray], env_steps: int) -> State:
    floats = [each.ravel() for each in values if each.dtype.kind == "f"]
    integers = [each.ravel() for each in values if each.dtype.kind != "f"]
    return State(np.concatenate(floats, dtype="float32"), np.concatenate(integers, dtype="int64"), env_steps)


def _views(model: bytes | bytearray, plan: Plan) -> list[np.ndarray]:
    root = schema.Model.GetRootAs(model)
    return [root.Buffers(each.buffer).DataAsNumpy().view(each.dtype).reshape(each.shape) for each in plan.variables]
