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
        self._random = np.random.default_rng(seed)

    def _run_policy(self, observations: list[np.ndarray], noise: np.ndarray | None) -> list[np.ndarray]:
        inputs = dict(zip(self._description.observation_names, observations, strict=True))
        if noise is None:
            outputs = self._signatures[GREEDY](**inputs)
        else:
            outputs = self._signatures[SAMPLE](**inputs, noise=noise)
        return [np.asarray(outputs[name]) for name in self._description.action_names]
