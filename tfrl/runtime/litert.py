"""Reading a `.tflite` file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ai_edge_litert.interpreter import Interpreter

from tfrl.errors import InputError
from tfrl.logs import native_logs_hidden
from tfrl.runtime.exported import Signatures


def read_signatures(path: Path, num_threads: int | None, delegates: Sequence[Any] | None) -> Signatures:
    try:
        with native_logs_hidden():
            # Bytes, not a mapped file: the actor must outlive a newer export to the same path.
            interpreter = Interpreter(
                model_content=path.read_bytes(), num_threads=num_threads, experimental_delegates=delegates
            )
            interpreter.allocate_tensors()
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"{path} is not a whole TFLite model that LiteRT can run. Copy or export it again. LiteRT said: {error}"
        ) from error
    return {name: interpreter.get_signature_runner(name) for name in interpreter.get_signature_list()}
