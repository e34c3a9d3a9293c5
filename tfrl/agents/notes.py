"""What a weights file says about the agent that wrote it. Weights of the right shapes may still mean something else."""

import dataclasses
import json
from collections.abc import Callable
from typing import Any, Self

import keras
import numpy as np

from tfrl.core import InputError
from tfrl.core.migrations import AGENT_VERSION

_TOLERANCE = 1e-2
"""Of the largest output. Backends and accelerators round differently, and another activation changes far more."""


@dataclasses.dataclass(frozen=True)
class Notes:
    """A file of version 1 or 2 has only its version.

    Attributes:
        settings: As text, those that give the weights their meaning, and the spaces.
        outputs: What the agent computed from some fixed numbers.
    """

    version: int
    settings: dict[str, str]
    outputs: list[np.ndarray]

    @classmethod
    def of(cls, agent: keras.Model) -> Self:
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

    def save(self, store: Any) -> None:
        store["format_version"] = np.int64(self.version)
        store["settings"] = np.frombuffer(json.dumps(self.settings).encode(), "uint8")
        for index, array in enumerate(self.outputs):
            store[f"outputs_{index}"] = array

    @classmethod
    def load(cls, store: Any) -> Self:
        keys = set(store.keys())
        settings = json.loads(np.array(store["settings"]).tobytes()) if "settings" in keys else {}
        count = sum(key.startswith("outputs_") for key in keys)
        outputs = [np.array(store[f"outputs_{index}"]) for index in range(count)]
        return cls(int(np.array(store["format_version"])), settings, outputs)

    def differences(self, ours: "Notes") -> str:
        """Returns a sentence on the settings that an agent has otherwise, if there are any."""
        found = [
            f"{name} is {theirs[:200]} in the file and {ours.settings[name][:200]} here"
            for name, theirs in self.settings.items()
            if ours.settings.get(name, theirs) != theirs
        ]
        return f"The {', and '.join(found)}. " if found else ""

    def check_same_meaning(self, measure: Callable[[], "Notes"], path: Any) -> None:
        """Refuses weights with which an agent computes something else than the one that saved them did.

        An output that differs from one measurement to the next, as with dropout at inference, says nothing.
        """
        ours = measure()
        differing = [index for index, agrees in enumerate(map(_agree, self.outputs, ours.outputs)) if not agrees]
        again = measure().outputs if differing else []
        order, our_order = (json.loads(each.settings.get("order of keys", "[]")) for each in (self, ours))
        is_reordered = order != our_order and sorted(order) == sorted(our_order)
        if is_reordered or any(np.array_equal(again[index], ours.outputs[index]) for index in differing):
            raise InputError(
                f"The weights in {path} fit this agent's shapes, but it would not act as the agent that saved them. "
                f"{self.differences(ours) or 'A layer of its network differs. '}"
                "Make it with the same settings, or open a .keras file with tfrl.load."
            )


def _agree(theirs: np.ndarray, ours: np.ndarray) -> bool:
    """A policy that has diverged has no outputs to compare."""
    if not np.isfinite(theirs).all():
        return True
    return theirs.shape == ours.shape and np.allclose(ours, theirs, rtol=0, atol=_TOLERANCE * abs(theirs).max())
