"""Acting from a TFLite model."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tfrl.core import InputError
from tfrl.core.litert import Model
from tfrl.runtime import metadata
from tfrl.runtime.description import GREEDY, Description, foreign_model
from tfrl.runtime.exported import ExportedActor


class TFLiteActor(ExportedActor):
    """An actor for the bytes of a TFLite model. `source` names them in errors."""

    KIND = "a TFLite model"
    HANDLES = ("_functions",)

    def __init__(
        self,
        model: bytes,
        source: str,
        *,
        seed: int | None = None,
        num_threads: int | None = None,
        delegates: Sequence[Any] | None = None,
    ) -> None:
        super().__init__(description_in(model, source), seed)
        self._model, self._source, self._num_threads, self._delegates = model, source, num_threads, delegates
        self.connect()

    def __getstate__(self) -> dict[str, Any]:
        if self._delegates:
            raise TypeError(
                f"The actor for {self._source} has LiteRT delegates, which cannot be copied or pickled. "
                "Call load_delegate and tfrl.runtime.load again where the other actor is needed."
            )
        return super().__getstate__()

    def connect(self) -> None:
        with _explaining_refusal(self._source):
            model = Model(self._model, num_threads=self._num_threads, delegates=self._delegates)
            self._functions = {
                name: model.function(name, self.inputs[name], self.outputs[name]) for name in self.inputs
            }

    def run_signature(self, signature: str, inputs: list[np.ndarray]) -> list[np.ndarray]:
        return self._functions[signature](inputs)


def description_in(model: bytes, source: str) -> Description:
    """Returns a TFLite model's description, and refuses a model that is damaged or is not from tfrl."""
    with _explaining_refusal(source):
        signatures = Model(model).signatures
    if (text := metadata.entries(model).get(metadata.DESCRIPTION)) is None:
        raise foreign_model(source, signatures)
    description = Description.loads(bytes(text), source)
    if metadata.is_damaged(model):
        raise InputError(f"{source} is damaged: its checksum is wrong. Copy or export it again.")
    return description


@contextlib.contextmanager
def _explaining_refusal(source: str) -> Iterator[None]:
    try:
        yield
    except (KeyError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{source} is not a whole TFLite model that LiteRT can run. Copy or export it again. LiteRT said: {error}"
        ) from error


def greedy_places(content: bytes) -> dict[str, int]:
    """Returns the place of each of the greedy signature's tensors among the interpreter's inputs or outputs."""
    model = Model(content)
    sides = model.interpreter.get_input_details(), model.interpreter.get_output_details()
    places = {detail["index"]: place for side in sides for place, detail in enumerate(side)}
    _, inputs, outputs = model.signatures[GREEDY]
    return {name: places[index] for name, index in (inputs | outputs).items()}
