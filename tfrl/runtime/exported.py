"""Acting through an export's signatures, whatever runs them."""

import warnings
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tfrl.core import InputError, internal
from tfrl.core.text import as_strings
from tfrl.runtime.actor import Actor
from tfrl.runtime.description import ACTING, DESCRIBE, SAMPLE_WITH_LOG_PROB, SCORES, Description, foreign_model


class ExportedActor(Actor):
    """An actor that knows its policy from an export's description.

    A subclass adds `connect`, and either `call_signature` for tensors by name or `run_signature` for tensors in order.
    """

    KIND: str
    """What the actor was loaded from, in a few words for messages."""
    HANDLES: tuple[str, ...]
    """The attributes that `connect` sets. They belong to one actor in one process, so a copy opens its own."""
    saturated_steps, warns_of_saturation = 0, True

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
        """Opens the interpreter, session or connection that runs the model."""
        raise NotImplementedError

    @internal
    def adopt(self, description: Description) -> None:
        """Takes the spaces, the sizes and the names of the tensors from a description."""
        self.description = description
        self.spaces = description.spaces
        self.noise_size, self.noise_steps = description.noise_size, description.noise_steps
        self.state_size = description.state_size
        self.gives_log_probs = SAMPLE_WITH_LOG_PROB in description.signatures
        self.gives_scores, self.any_count = SCORES in description.signatures, description.any_count
        offered = [signature for signature in (*ACTING, SCORES) if signature in description.signatures]
        self.inputs = {signature: description.inputs(signature) for signature in offered}
        self.outputs = {signature: description.outputs(signature) for signature in offered}
        names = description.observation_names
        self._limits = [(names.index(name), name, *each) for name, each in description.limits().items()]

    @internal
    def call_signature(self, signature: str, inputs: dict[str, np.ndarray]) -> Mapping[str, Any]:
        """Runs a signature, from named arrays to named arrays."""
        raise NotImplementedError

    @internal
    def ask_description(self, signatures: Collection[str], source: str) -> Description:
        """Reads the description of a SavedModel, which gives it through a signature."""
        if DESCRIBE not in signatures:
            raise foreign_model(source, signatures)
        texts = self.call_signature(DESCRIBE, {"index": np.zeros(1, "int32")})["description"]
        return Description.loads(np.asarray(texts)[0], source)

    def run_policy(self, inputs: list[np.ndarray], signature: str, fixed_rows: bool = False) -> list[np.ndarray]:
        if signature not in self.inputs:
            raise InputError(
                f"This export, {self.KIND}, has only the greedy signature, so it cannot sample. Leave "
                "deterministic at True, or export a .tflite file without portable or quantize='full_int8'."
            )
        if self._limits:
            self._count_saturated(inputs)
        if not (scaling := self.description.scaling):
            return self.run_signature(signature, inputs)
        named = zip(self.inputs[signature], inputs, strict=True)
        integers = [scaling[name].to_integers(array) if name in scaling else array for name, array in named]
        named = zip(self.outputs[signature], self.run_signature(signature, integers), strict=True)
        return [scaling[name].to_reals(array) if name in scaling else array for name, array in named]

    def _count_saturated(self, inputs: list[np.ndarray]) -> None:
        """Counts the rows that are beyond an 8-bit policy's ranges. The first is a warning."""
        beyond = np.zeros(len(inputs[0]), bool)
        for index, name, low, high in self._limits:
            rows = inputs[index].reshape(len(beyond), -1)
            outside = (rows < low) | (rows > high)
            beyond |= outside.any(axis=1)
            if self.warns_of_saturation and beyond.any():
                self.warns_of_saturation = False
                row, column = np.argwhere(outside)[0]
                warnings.warn(
                    f"Element {column} of {name} is {rows[row, column]:.4g}, but this 8-bit policy was calibrated and "
                    f"checked for {low[column]:.4g} to {high[column]:.4g}, and reads it as the end of that range. "
                    "Unless a sensor has failed, export it again with calibration episodes that cover this. This "
                    "warning comes only once: the actor's saturated_steps counts such steps.",
                    stacklevel=1,
                )
        self.saturated_steps += int(beyond.sum())

    @internal
    def run_signature(self, signature: str, inputs: list[np.ndarray]) -> list[np.ndarray]:
        """Runs a signature on its tensors in the description's order."""
        # A code's numeral has that code, so it stands for the string.
        specs = self.inputs[signature].items()
        named = {
            name: as_strings(each) if spec.dtype == "string" else each
            for (name, spec), each in zip(specs, inputs, strict=True)
        }
        outputs = self.call_signature(signature, named)
        return [np.array(outputs[name], spec.dtype) for name, spec in self.outputs[signature].items()]
