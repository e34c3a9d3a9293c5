"""Acting through an export's signatures, whatever runs them."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tfrl.runtime.actor import Actor
from tfrl.runtime.description import DESCRIBE, GREEDY, SAMPLE, Description, foreign_model


class ExportedActor(Actor):
    """An actor that knows its policy from a description. A subclass adds `_call`."""

    def __init__(self, description: Description, seed: int | None) -> None:
        self._random = np.random.default_rng(seed)
        self._adopt(description)

    def _adopt(self, description: Description) -> None:
        self._description = description
        self.spaces = description.spaces
        self.noise_size, self.noise_steps = description.noise_size, description.noise_steps
        self.state_size = description.state_size
        self._input_names = {signature: list(description.inputs(signature)) for signature in (GREEDY, SAMPLE)}
        self._output_names = list(description.outputs(GREEDY))

    def _call(self, signature: str, inputs: dict[str, np.ndarray]) -> Mapping[str, Any]:
        """Runs a signature, from named arrays to named arrays."""
        raise NotImplementedError

    def _ask_description(self, signatures: Collection[str], source: str) -> Description:
        if DESCRIBE not in signatures:
            raise foreign_model(source, signatures)
        texts = self._call(DESCRIBE, {"index": np.zeros(1, "int32")})["description"]
        return Description.loads(np.asarray(texts)[0], source)

    def _run_policy(self, inputs: list[np.ndarray], sample: bool) -> list[np.ndarray]:
        signature = SAMPLE if sample else GREEDY
        outputs = self._call(signature, dict(zip(self._input_names[signature], inputs, strict=True)))
        return [np.array(outputs[name]) for name in self._output_names]
