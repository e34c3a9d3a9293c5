"""Acting from a TFLite model."""

import functools
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from tfrl.core import InputError
from tfrl.core.library_logs import library_logs_hidden
from tfrl.runtime import metadata
from tfrl.runtime.description import GREEDY, SAMPLE, SAMPLE_WITH_LOG_PROB, Description, foreign_model
from tfrl.runtime.exported import ExportedActor


class TFLiteActor(ExportedActor):
    """Takes the model as bytes, not as a mapped file: the actor must outlive a newer export to the same path.

    An interpreter holds the tensors of one call, so threads take turns.
    """

    KIND = "a TFLite model"
    HANDLES = "_lock", "_greedy", "_rows", "_sampler"

    def __init__(
        self,
        model: bytes,
        source: str,
        *,
        seed: int | None = None,
        num_threads: int | None = None,
        delegates: Sequence[Any] | None = None,
    ) -> None:
        self._model, self._source, self._num_threads, self._delegates = model, source, num_threads, delegates
        try:
            self.connect()
        except InputError:
            raise
        except (ValueError, RuntimeError) as error:
            raise InputError(
                f"{source} is not a whole TFLite model that LiteRT can run. Copy or export it again. "
                f"LiteRT said: {error}"
            ) from error
        super().__init__(self.description, seed)
        slots = greedy_slots(self._greedy)
        self._input_slots = [slots[name] for name in self.input_names[GREEDY]]
        self._output_slots = [slots[name] for name in self.output_names]

    def __getstate__(self) -> dict[str, Any]:
        if self._delegates:
            raise TypeError(
                f"The actor for {self._source} has LiteRT delegates, which cannot be copied or pickled. "
                "Call load_delegate and tfrl.runtime.load again where the other actor is needed."
            )
        return super().__getstate__()

    def connect(self) -> None:
        with library_logs_hidden(main_thread_only=True):
            self._greedy = self._interpreter()
            self.description = _description_in(self._model, self._source, self._greedy)
            self._greedy.allocate_tensors()
        self._lock, self._rows = threading.Lock(), 1

    def _interpreter(self) -> Interpreter:
        return Interpreter(
            model_content=self._model, num_threads=self._num_threads, experimental_delegates=self._delegates
        )

    def run_greedy(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        """A signature runner would resize at every call, for longer than a small policy takes."""
        interpreter = self._greedy
        with self._lock:
            if len(inputs[0]) != self._rows:
                self._rows = 0
                for slot, array in zip(self._input_slots, inputs, strict=True):
                    interpreter.resize_tensor_input(slot, array.shape)
                interpreter.allocate_tensors()
                self._rows = len(inputs[0])
            for slot, array in zip(self._input_slots, inputs, strict=False):
                interpreter.set_tensor(slot, array)
            interpreter.invoke()
            return list(map(interpreter.get_tensor, self._output_slots))

    def call_signature(self, signature: str, inputs: dict[str, np.ndarray]) -> Mapping[str, Any]:
        with self._lock:
            return self._sampler(**inputs)

    @functools.cached_property
    def _sampler(self) -> Any:
        """On an interpreter of its own, since one that has a runner refuses a plain `invoke`."""
        return self._interpreter().get_signature_runner(SAMPLE_WITH_LOG_PROB if self.gives_log_probs else SAMPLE)


def greedy_slots(interpreter: Interpreter) -> dict[str, int]:
    """Returns the index of each of the greedy signature's tensors."""
    runner = interpreter.get_signature_runner(GREEDY)
    return {name: each["index"] for name, each in (runner.get_input_details() | runner.get_output_details()).items()}


def greedy_places(model: bytes) -> dict[str, int]:
    """Returns the place of each of the greedy signature's tensors among the interpreter's inputs or outputs."""
    with library_logs_hidden(main_thread_only=True):
        interpreter = Interpreter(model_content=model)
    sides = interpreter.get_input_details(), interpreter.get_output_details()
    places = {detail["index"]: place for side in sides for place, detail in enumerate(side)}
    return {name: places[slot] for name, slot in greedy_slots(interpreter).items()}


def _description_in(model: bytes, source: str, interpreter: Interpreter) -> Description:
    if (text := metadata.entries(model).get(metadata.DESCRIPTION)) is None:
        raise foreign_model(source, interpreter.get_signature_list())
    description = Description.loads(bytes(text), source)
    if metadata.is_damaged(model):
        raise InputError(f"{source} is damaged: its checksum is wrong. Copy or export it again.")
    return description
