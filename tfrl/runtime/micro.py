"""Acting from a C header, in the desktop build of LiteRT for Microcontrollers, which is the `micro` extra."""

import contextlib
import importlib.util
import re
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np

from tfrl.core import InputError
from tfrl.core.library_logs import library_logs_hidden
from tfrl.runtime import plain_c
from tfrl.runtime.description import Description
from tfrl.runtime.exported import ExportedActor
from tfrl.runtime.litert import TFLiteActor, greedy_places

MARK = "A policy from tfrl, as a TFLite model"
"""A header begins with these words."""
ARENA_STEP = 64
"""The arena is measured to so many bytes."""
# That runtime ends its process on some models, and on some arenas that are too small. So it is tried in another one,
# which prints each size that worked. The search comes from above, and a crash only ends it early.
_MEASURE = f"""
import functools, sys
from tflite_micro import runtime
if hasattr(runtime, "count_resource_variables"):  # It parses the whole model in Python, for each interpreter.
    runtime.count_resource_variables = functools.cache(runtime.count_resource_variables)
model, works = sys.stdin.buffer.read(), 2**26
runtime.Interpreter.from_bytes(model, arena_size=works).invoke()
step = works // 2
while step >= {ARENA_STEP}:
    print(works, flush=True)
    try:
        runtime.Interpreter.from_bytes(model, arena_size=works - step)
        works -= step
    except RuntimeError:
        pass
    step //= 2
print(works)
"""


class DoesNotRun(Exception):
    """LiteRT for Microcontrollers cannot run a model. The message is what it said."""


def is_installed() -> bool:
    return importlib.util.find_spec("tflite_micro") is not None


def measured_arena(model: bytes) -> int:
    """Returns the smallest arena in which the model runs."""
    result = subprocess.run([sys.executable, "-c", _MEASURE], input=model, capture_output=True, check=False)
    if not result.stdout.split():
        said = result.stderr.decode(errors="replace").partition("Traceback")[0]
        raise DoesNotRun(" ".join(said.split())[:300] or "It crashed.")
    return int(result.stdout.split()[-1])


class MicroActor(ExportedActor):
    """An actor in LiteRT for Microcontrollers. That runtime fixes every shape, so a batch runs row by row."""

    KIND = "a C header"
    HANDLES = "_lock", "_interpreter"

    def __init__(self, model: bytes, description: Description) -> None:
        self._model, self.arena_size, self._places = model, measured_arena(model), greedy_places(model)
        super().__init__(description, None)
        self.connect()

    def connect(self) -> None:
        with library_logs_hidden(main_thread_only=True):
            from tflite_micro import runtime

        self._interpreter = runtime.Interpreter.from_bytes(self._model, arena_size=self.arena_size)
        self._lock = threading.Lock()

    def run_signature(self, signature: str, inputs: list[np.ndarray]) -> list[np.ndarray]:
        rows = []
        with self._lock:
            for row in range(len(inputs[0])):
                for name, array in zip(self.inputs[signature], inputs, strict=True):
                    self._interpreter.set_input(array[row : row + 1], self._places[name])
                self._interpreter.invoke()
                places = [self._places[name] for name in self.outputs[signature]]
                rows.append([self._interpreter.get_output(place).copy() for place in places])
        return list(map(np.concatenate, zip(*rows, strict=True)))


def header_actor(path: Path) -> ExportedActor:
    """Returns an actor for a header's model: in LiteRT for Microcontrollers where it can be, and else in LiteRT."""
    text = path.read_text("utf-8", "replace")
    if plain_c.MARK in text:
        raise InputError(f"{path} only declares a policy in plain C. Give its .c file.")
    if (array := re.search(r"unsigned char \w+_model\[\] = \{([\d,\s]+)\}", text)) is None:
        raise InputError(f"{path} is not a whole C header from tfrl. Copy or export it again.")
    model = bytes(int(number) % 256 for number in re.findall(r"\d+", array[1]))
    actor = TFLiteActor(model, str(path))
    actor.KIND = MicroActor.KIND
    if "_OP_COUNT " in text and is_installed():
        with contextlib.suppress(DoesNotRun):
            return MicroActor(model, actor.description)
    return actor
