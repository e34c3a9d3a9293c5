"""What a weights file says about the agent that wrote it. Weights of the right shapes may still mean something else."""

import dataclasses
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import keras
import numpy as np

from tfrl.core import InputError
from tfrl.core.migrations import AGENT_VERSION

if TYPE_CHECKING:
    from tfrl.agents.agent import Agent

_TOLERANCE = 1e-2
"""The share of the largest output by which two agree. Hardware rounds differently, but far less than this."""


@dataclasses.dataclass(frozen=True)
class Metadata:
    """The part of a weights file against which `load_weights` checks an agent.

    Attributes:
        version: The file's format version.
        settings: As text, the spaces and the settings that give the weights their meaning.
        outputs: What the agent computed from some fixed numbers.
    """

    version: int = AGENT_VERSION
    settings: dict[str, str] = dataclasses.field(default_factory=dict)
    outputs: list[np.ndarray] = dataclasses.field(default_factory=list)

    @classmethod
    def of(cls, agent: "Agent") -> Self:
        """Measures an agent with its present weights."""
        values, spaces = agent.setting_values, agent.spaces
        names = [name for name, each in values.declared.items() if each.fixed or name == "reward_scale"]
        settings = {name: repr(values.given[name]) for name in names} | {
            "algorithm": type(agent).__name__,
            "action space": str(spaces.action),
            "order of keys": json.dumps([*spaces.observation.labels, *spaces.action.labels]),
        }
        outputs = [*agent.policy.fingerprint(), getattr(agent, "value_unit", 1.0)]
        outputs += [leaf.low.astype("float32") for leaf in spaces.action.leaves if leaf.branches]
        return cls(AGENT_VERSION, settings, [np.array(keras.ops.convert_to_numpy(each)) for each in outputs])

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {
            "format_version": np.array(self.version, "int64"),
            "settings": np.frombuffer(json.dumps(self.settings).encode(), "uint8"),
            **{f"outputs_{index}": array for index, array in enumerate(self.outputs)},
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        count = sum(name.startswith("outputs_") for name in arrays)
        outputs = [arrays[f"outputs_{index}"] for index in range(count)]
        return cls(int(arrays["format_version"]), json.loads(arrays["settings"].tobytes()), outputs)

    def differences(self, agent: "Agent") -> str:
        """Returns a sentence on the settings in which an agent differs from the file, if there are any."""
        ours = self.of(agent).settings
        found = [
            f"{name} is {theirs[:200]} in the file and {ours[name][:200]} here"
            for name, theirs in self.settings.items()
            if ours.get(name, theirs) != theirs
        ]
        return f"The {', and '.join(found)}. " if found else ""

    def check(self, agent: "Agent", path: Any) -> None:
        """Refuses an agent that has the file's weights, but computes something else than the one that saved them.

        An output that differs from one measurement to the next, as with dropout at inference, says nothing.
        """
        ours = self.of(agent)
        differing = [index for index, agrees in enumerate(map(_agree, self.outputs, ours.outputs)) if not agrees]
        again = self.of(agent).outputs if differing else []
        order, our_order = (json.loads(each.settings.get("order of keys", "[]")) for each in (self, ours))
        is_reordered = order != our_order and sorted(order) == sorted(our_order)
        if is_reordered or any(np.array_equal(again[index], ours.outputs[index]) for index in differing):
            raise InputError(
                f"The weights in {path} fit this agent's shapes, but it would not act as the agent that saved them. "
                f"{self.differences(agent) or 'A layer of its network differs. '}"
                "Make it with the same settings, or open a .keras file with tfrl.load."
            )


def _agree(theirs: np.ndarray, ours: np.ndarray) -> bool:
    """Whether two outputs are equal but for rounding. A policy that had diverged has none to compare."""
    if not np.isfinite(theirs).all():
        return True
    return theirs.shape == ours.shape and np.allclose(ours, theirs, rtol=0, atol=_TOLERANCE * abs(theirs).max())
