"""Acting through an export's signatures, whatever runs them."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tfrl.runtime.actor import Actor
from tfrl.runtime.description import DESCRIBE, GREEDY, SAMPLE, Description, foreign_model


class ExportedActor(Actor):
    """An actor that knows its policy from a description. A subclass adds `_open` and `_call`."""

    _HANDLES: tuple[str, ...]
    """The attributes that `_open` sets. They belong to one actor in one process, so a copy opens its own."""

    def __init__(self, description: Description, seed: int | None) -> None:
        self._random = np.random.default_rng(seed)
        self._adopt(description)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in self._HANDLES}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()

    def _open(self) -> None:
        """Makes whatever runs the model."""
        raise NotImplementedError

    def _adopt(self, description: Description) -> None:
        self._description = description
        self.spaces = description.spaces
        self.noise_size, self.noise_steps = description.noise_size, description.noise_steps
        self.state_size = description.state_size
        self._input_names = {signature: list(description.inputs(signature)) for signature in (GREEDY, SAMPLE)}
        self._output_types = {name: spec.dtype for name, spec in description.outputs(GREEDY).items()}
        self._output_names = list(self._output_types)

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
        return [np.array(outputs[name], dtype) for name, dtype in self._output_types.items()]
