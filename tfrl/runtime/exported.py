"""Acting through an export's signatures, whatever runs them."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tfrl.runtime.actor import Actor
from tfrl.runtime.description import DESCRIBE, GREEDY, SAMPLE, Description, foreign_model


class ExportedActor(Actor):
    """An actor that knows its policy from a description. A subclass adds `_open` and `_call`."""

    HANDLES: tuple[str, ...]
    """The attributes that `_open` sets. They belong to one actor in one process, so a copy opens its own."""

    def __init__(self, description: Description, seed: int | None) -> None:
        self.noise_generator = np.random.default_rng(seed)
        self.adopt(description)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in self.HANDLES}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.connect()

    def connect(self) -> None:
        """Makes whatever runs the model."""
        raise NotImplementedError

    def adopt(self, description: Description) -> None:
        self.description = description
        self.spaces = description.spaces
        self.noise_size, self.noise_steps = description.noise_size, description.noise_steps
        self.state_size = description.state_size
        self.input_names = {signature: list(description.inputs(signature)) for signature in (GREEDY, SAMPLE)}
        self._output_types = {name: spec.dtype for name, spec in description.outputs(GREEDY).items()}
        self.output_names = list(self._output_types)

    def call_signature(self, signature: str, inputs: dict[str, np.ndarray]) -> Mapping[str, Any]:
        """Runs a signature, from named arrays to named arrays."""
        raise NotImplementedError

    def ask_description(self, signatures: Collection[str], source: str) -> Description:
        if DESCRIBE not in signatures:
            raise foreign_model(source, signatures)
        texts = self.call_signature(DESCRIBE, {"index": np.zeros(1, "int32")})["description"]
        return Description.loads(np.asarray(texts)[0], source)

    def run_policy(self, inputs: list[np.ndarray], sample: bool) -> list[np.ndarray]:
        signature = SAMPLE if sample else GREEDY
        outputs = self.call_signature(signature, dict(zip(self.input_names[signature], inputs, strict=True)))
        return [np.array(outputs[name], dtype) for name, dtype in self._output_types.items()]
