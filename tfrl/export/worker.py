"""Writing an export where Keras runs on TensorFlow: in this process, or in one that is started for it."""

import json
import os
import pkgutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfrl import backend
from tfrl.core import ExportError
from tfrl.core.files import NO_ROOM
from tfrl.export.learning import Learning
from tfrl.export.request import ONNX, PLAIN_C, SAVED_MODEL, TRAINABLE
from tfrl.networks.serialization import custom_objects_of
from tfrl.policies import FlatPolicy, Policy

_PROGRAM = "import sys; from tfrl.export import worker; worker.main(*sys.argv[1:])"
_COLLECTING = "collecting"
_MODEL, _INPUTS = "model.keras", "inputs.npz"
_REFUSED, _NO_ROOM = 3, 4
"""Exit statuses of the second process, whose last line then has the cause in JSON."""


def write(source: Policy | Learning, path: Path, kind: str, quantize: str | None, inputs: list[np.ndarray]) -> None:
    """`inputs` are real ones, to calibrate and warm up on. For C it writes the TFLite model that C is made from."""
    (_write_here if backend.TRACES_TO_TENSORFLOW else _write_in_subprocess)(source, path, kind, quantize, inputs)


def collecting_model(policy: Policy, batch_size: int) -> bytes:
    """Returns `FlatPolicy.actions_and_samples` for `runtime.weighted`."""
    specs: list[Any] = FlatPolicy(policy).input_specs(batch_size, noise=True)
    with tempfile.TemporaryDirectory() as folder:
        write(policy, path := Path(folder, "model"), _COLLECTING, None, [np.zeros(*spec) for spec in specs])
        return path.read_bytes()


def _write_here(
    policy: Policy | Learning, path: Path, kind: str, quantize: str | None, inputs: list[np.ndarray]
) -> None:
    from tfrl.export import saved_model, tflite, trainable  # Not at the top: training on JAX needs no TensorFlow.

    if isinstance(policy, Learning):
        path.write_bytes(trainable.trainable_model(policy))
    elif kind == SAVED_MODEL:
        saved_model.write_for_serving(policy, path, inputs)
    elif kind == ONNX:
        from tfrl.export import onnx

        path.write_bytes(onnx.onnx_model(policy))
    elif kind == PLAIN_C:
        path.write_bytes(tflite.model_for_c(policy, quantize, inputs))
    elif kind == _COLLECTING:
        path.write_bytes(tflite.collecting_model(policy, len(inputs[0])))
    else:
        path.write_bytes(tflite.tflite_model(policy, quantize, inputs, kind))


def _write_in_subprocess(
    source: Policy | Learning, path: Path, kind: str, quantize: str | None, inputs: list[np.ndarray]
) -> None:
    """Unless the update is wanted, it hands over the policy alone, so that the agent's class may live anywhere."""
    model, own = (
        (source.model, source.custom_objects) if isinstance(source, Learning) else (source, custom_objects_of(source))
    )
    classes = [f"{each.__module__}:{each.__qualname__}" for each in (type(model), *own.values())]
    for name in classes:
        if name.startswith("__main__:") or "<locals>" in name:
            raise ExportError(
                f"Exporting from this backend loads the model in a second process, which cannot import {name}. "
                "Move it to the top level of a module, or save the agent and export it on TensorFlow."
            )
    environment = {**os.environ, "KERAS_BACKEND": "tensorflow", "PYTHONPATH": os.pathsep.join(sys.path)}
    environment.pop("XLA_FLAGS", None)  # They are for JAX's XLA. TensorFlow's aborts on one that it does not know.
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, _MODEL))
        np.savez(Path(folder, _INPUTS), *inputs)
        command = [sys.executable, "-c", _PROGRAM, folder, str(path), kind, quantize or "", *classes]
        result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if result.returncode in (_REFUSED, _NO_ROOM):
        cause = json.loads(result.stdout.splitlines()[-1])
        raise ExportError(cause) if result.returncode == _REFUSED else OSError(cause, os.strerror(cause))
    if result.returncode:
        raise ExportError(f"The TensorFlow process that writes the export failed:\n{result.stderr[-2000:]}")


def main(folder: str, path: str, kind: str, quantize: str, *classes: str) -> None:
    found = [pkgutil.resolve_name(name) for name in classes]
    custom_objects = {keras.saving.get_registered_name(cls): cls for cls in found}
    model = keras.saving.load_model(Path(folder, _MODEL), custom_objects)
    source = model.learning() if kind == TRAINABLE else model
    try:
        _write_here(source, Path(path), kind, quantize or None, list(np.load(Path(folder, _INPUTS)).values()))
    except ExportError as error:
        print(json.dumps(str(error)))
        sys.exit(_REFUSED)
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        print(error.errno)
        sys.exit(_NO_ROOM)
