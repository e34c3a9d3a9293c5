"""Acting through an export's signatures, whatever runs them."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tfrl.core import InputError, internal
from tfrl.runtime.actor import Actor
from tfrl.runtime.description import ACTING, DESCRIBE, GREEDY, SAMPLE, SAMPLE_WITH_LOG_PROB, Description, foreign_model
from tfrl.runtime.saturation import Saturation


class ExportedActor(Actor):
    """Knows its policy from a description. A subclass adds `connect`, and `call_signature` or `run_greedy`."""

    KIND: str
    """What it was loaded from, in a few words."""
    HANDLES: tuple[str, ...]
    """The attributes that `connect` sets. They belong to one actor in one process, so a copy opens its own."""

    def __init__(self, description: Description, seed: int | None) -> None:
        self.noise_generator = np.random.default_rng(seed)
        self.adopt(description)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in self.HANDLES}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.connect()

    def __getattr__(self, name: str) -> Any:
        advice = " Export a .tflite file with trainable=True." * (name in ("fit", "update", "save", "revert"))
        raise AttributeError(f"The actor for {self.KIND} has no attribute {name!r}.{advice}")

    @internal
    def connect(self) -> None:
        """Makes whatever runs the model."""
        raise NotImplementedError

    @internal
    def adopt(self, description: Description) -> None:
        self.description = description
        self.spaces = description.spaces
        self.noise_size, self.noise_steps = description.noise_size, description.noise_steps
        self.state_size = description.state_size
        self.gives_log_probs = SAMPLE_WITH_LOG_PROB in description.signatures
        self.input_names = {signature: list(description.inputs(signature)) for signature in ACTING}
        self._output_specs = {signature: description.outputs(signature) for signature in ACTING}
        self.output_names = list(self._output_specs[GREEDY])
        self.saturation = Saturation(description)

    @property
    def saturated_steps(self) -> int:
        return self.saturation.steps

    @internal
    def call_signature(self, signature: str, inputs: dict[str, np.ndarray]) -> Mapping[str, Any]:
        """Runs a signature, from named arrays to named arrays."""
        raise NotImplementedError

    @internal
    def ask_description(self, signatures: Collection[str], source: str) -> Description:
        if DESCRIBE not in signatures:
            raise foreign_model(source, signatures)
        texts = self.call_signature(DESCRIBE, {"index": np.zeros(1, "int32")})["description"]
        return Description.loads(np.asarray(texts)[0], source)

    def run_policy(self, inputs: list[np.ndarray], sample: bool) -> list[np.ndarray]:
        if self.saturation.limits:
            self.saturation.watch(inputs)
        if sample:
            if SAMPLE not in self.description.signatures:
                raise InputError(
                    f"This export, {self.KIND}, has only the greedy signature, so it cannot sample. Leave "
                    "deterministic at True, or export a .tflite file without portable or quantize='full_int8'."
                )
            return self._call(SAMPLE, inputs)
        if not (scaling := self.description.scaling):
            return self.run_greedy(inputs)
        named = zip(self.input_names[GREEDY], inputs, strict=True)
        integers = [scaling[name].to_integers(array) if name in scaling else array for name, array in named]
        named = zip(self.output_names, self.run_greedy(integers), strict=True)
        return [scaling[name].to_reals(array) if name in scaling else array for name, array in named]

    def run_with_log_probs(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        if self.saturation.limits:
            self.saturation.watch(inputs)
        return self._call(SAMPLE_WITH_LOG_PROB, inputs)

    @internal
    def run_greedy(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        """Runs the greedy signature, on its tensors in the description's order."""
        return self._call(GREEDY, inputs)

    def _call(self, signature: str, inputs: list[np.ndarray]) -> list[np.ndarray]:
        outputs = self.call_signature(signature, dict(zip(self.input_names[signature], inputs, strict=True)))
        return [np.array(outputs[name], spec.dtype) for name, spec in self._output_specs[signature].items()]
