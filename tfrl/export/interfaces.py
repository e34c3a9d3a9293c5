"""Running a TFLite model in both of LiteRT's interfaces. CompiledModel is stricter about a file than Interpreter."""

import ctypes
import math
import sys

import numpy as np
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.interpreter import Interpreter

from tfrl.core.library_logs import library_logs_hidden
from tfrl.runtime.description import Description

ALIKE = 0.75
"""The share of a few steps on which two runtimes must agree. One that only rounds another way reaches that."""
_CLOSE = 1e-2


def difference(model: bytes, description: Description, rows: list[np.ndarray]) -> str | None:
    """Runs every acting signature on some rows of the policy's inputs, and says what goes wrong, if anything does."""
    noise = np.random.default_rng(0).random((len(rows[0]), description.noise_size), "float32")
    with library_logs_hidden():
        for signature in description.signatures:
            inputs = {
                name: description.scaling[name].to_integers(array) if name in description.scaling else array
                for name, array in zip(description.inputs(signature), [*rows, noise], strict=False)
            }
            try:
                compiled = _compiled_outputs(model, signature, inputs)
            except RuntimeError as error:
                return f"LiteRT's CompiledModel said: {error}"
            finally:
                _hide_last_logs()
            for name, wanted in Interpreter(model_content=model).get_signature_runner(signature)(**inputs).items():
                if np.isclose(compiled[name], wanted, _CLOSE, _CLOSE, equal_nan=True).mean() < ALIKE:
                    return f"LiteRT's Interpreter and CompiledModel differ in the {name} of {signature}."
    return None


def _compiled_outputs(content: bytes, signature: str, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Goes row by row, in the shapes that the file declares."""
    model = CompiledModel.from_buffer(content)
    details = model.get_output_tensor_details(signature)
    taken = {name: model.create_input_buffer_by_name(signature, name) for name in inputs}
    given = {name: model.create_output_buffer_by_name(signature, name) for name in details}
    rows: dict[str, list[np.ndarray]] = {name: [] for name in details}
    for row in zip(*inputs.values(), strict=True):
        for buffer, values in zip(taken.values(), row, strict=True):
            buffer.write(np.array([values]))
        model.run_by_name(signature, taken, given)
        for name, each in details.items():
            rows[name].append(given[name].read(math.prod(each["shape"]), each["dtype"]).reshape(each["shape"]))
    return {name: np.concatenate(each) for name, each in rows.items()}


def _hide_last_logs() -> None:
    """CompiledModel has no log level, and logs as the process ends. So standard error closes once Python is done."""
    if sys.platform != "win32":
        libc = ctypes.CDLL(None)
        libc["__cxa_atexit"](libc.close, ctypes.c_void_p(2), None)
