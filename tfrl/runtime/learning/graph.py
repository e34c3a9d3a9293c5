"""Calling the signatures of a trainable file, which share its variables."""

import math
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from tfrl.core.library_logs import library_logs_hidden
from tfrl.core.nests import by_path
from tfrl.runtime.learning import plan as names
from tfrl.runtime.learning.plan import Plan


class Graph:
    """One interpreter, which threads take turns in. It is also the `PolicyCalls` of `RecordedRollouts`.

    Attributes:
        rate_share: Multiplies the learning rate within each update.
    """

    def __init__(self, model: bytes, plan: Plan, num_threads: int | None) -> None:
        with library_logs_hidden(main_thread_only=True):
            interpreter = Interpreter(model_content=model, num_threads=num_threads)
            self._runners = {name: interpreter.get_signature_runner(name) for name in interpreter.get_signature_list()}
        self._plan, self.lock, self.rate_share = plan, threading.RLock(), 1.0

    def call(self, signature: str, inputs: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        with self.lock:
            return self._runners[signature](**inputs)

    def run(self, signature: str, *nests: Any) -> list[np.ndarray]:
        """Calls one of the signatures for learning."""
        arrays, paths = dict(by_path(nests)), self._plan.inputs[signature]
        outputs = self.call(signature, {f"input_{index}": arrays[path] for index, path in enumerate(paths)})
        return [outputs[f"output_{index}"] for index in range(len(outputs))]

    def update(self, *nests: Any) -> tuple[dict[str, float], list[np.ndarray]]:
        """Stands for `Engine.run`."""
        logs, *results = self.run(names.UPDATE, np.array(self.rate_share, "float32"), *nests)
        return dict(zip(self._plan.logs, logs.tolist(), strict=True)), results

    def observe(self, moments: list[list[np.ndarray]]) -> None:
        if moments:
            self.run(names.OBSERVE, moments)

    def statistics(self) -> list[np.ndarray]:
        """Returns the mean, the variance and the count of the policy's normaliser, which are its first variables."""
        size = math.prod(self._plan.variables[0].shape)
        return np.split(self.read()[0][: 2 * size + 1], [size, 2 * size])

    def read(self) -> list[np.ndarray]:
        """Returns the `floats` and the `integers` of a `State`."""
        return self.run(names.READ, np.zeros(1, "int32"))

    def write(self, floats: np.ndarray, integers: np.ndarray) -> None:
        self.run(names.WRITE, floats, integers)

    def sample(self, *inputs_and_noise: np.ndarray) -> list[np.ndarray]:
        return self.run(names.SAMPLE, *inputs_and_noise)

    def to_samples(self, actions: list[np.ndarray]) -> list[np.ndarray]:
        return self.run(names.TO_SAMPLES, actions)

    def surprise(self, inputs: list[np.ndarray], samples: list[np.ndarray]) -> np.ndarray:
        return self.run(names.SURPRISE, inputs, samples)[0]

    def states(self, observations: list[np.ndarray], ends: np.ndarray, first: np.ndarray | None) -> tuple[Any, Any]:
        return [], []
