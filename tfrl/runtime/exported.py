"""Acting through an export's signatures, whatever runs them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfrl.errors import InputError
from tfrl.runtime.actor import Actor
from tfrl.runtime.description import DESCRIBE, GREEDY, SAMPLE, Description

Signatures = Mapping[str, Callable[..., Mapping[str, Any]]]
"""Functions by name, each from named arrays to named arrays."""


class ExportedActor(Actor):
    """An actor for the signatures that were read from `source`."""

    def __init__(self, signatures: Signatures, source: str, seed: int | None) -> None:
        if not {GREEDY, SAMPLE, DESCRIBE} <= signatures.keys():
            raise InputError(
                f"{source} was not exported by tfrl: its signatures are {sorted(signatures)}. "
                "Write a policy with `agent.export` or `tfrl export`."
            )
        text = np.asarray(signatures[DESCRIBE](index=np.zeros(1, "int32"))["description"])[0]
        self._description = Description.loads(text, source)
        self._signatures = signatures
        self.spaces = self._description.spaces
        self._noise_size = self._description.noise_size
        self.state_size = self._description.state_size
        self._random = np.random.default_rng(seed)

    def _run_policy(self, inputs: list[np.ndarray], sample: bool) -> list[np.ndarray]:
        named = dict(zip(self._description.input_names(sample=sample), inputs, strict=True))
        outputs = self._signatures[SAMPLE if sample else GREEDY](**named)
        return [np.array(outputs[name]) for name in self._description.output_names]
