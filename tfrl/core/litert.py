"""Running a TFLite model whose last inputs are weights, so that new weights need no new conversion."""

from collections.abc import Iterable

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from tfrl.core.library_logs import library_logs_hidden


class WeightedModel:
    """For one batch size. A call costs microseconds, where one of TensorFlow costs hundreds of them."""

    def __init__(self, model: bytes, weight_count: int) -> None:
        with library_logs_hidden():
            self._interpreter = Interpreter(model_content=model, num_threads=1)
            self._interpreter.allocate_tensors()
        details = self._interpreter.get_input_details()
        self._inputs = [detail["index"] for detail in details]
        self._weights = [(detail["index"], detail["dtype"]) for detail in details[len(details) - weight_count :]]
        self._outputs = [detail["index"] for detail in self._interpreter.get_output_details()]

    def load(self, weights: Iterable[np.ndarray]) -> None:
        for (slot, dtype), weight in zip(self._weights, weights, strict=True):
            self._interpreter.set_tensor(slot, np.asarray(weight, dtype))

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        interpreter = self._interpreter
        for slot, array in zip(self._inputs, arrays, strict=False):
            interpreter.set_tensor(slot, array)
        interpreter.invoke()
        return list(map(interpreter.get_tensor, self._outputs))
