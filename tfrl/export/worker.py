"""Running a converter where Keras is on TensorFlow: in this process, or in one that is started for it."""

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
from tfrl.networks.serialization import custom_objects_of
from tfrl.policies import Policy

_PROGRAM = "import sys; from tfrl.export import worker; worker.main(*sys.argv[1:])"
_MODEL, _ARRAYS, _RESULT = "model.keras", "arrays.npz", "result"
_REFUSED = 3
"""An exit status of the second process. Its last line then has in JSON a message, or the errno of a full disk."""


def convert(converter: str, source: Policy | Learning, *arrays: np.ndarray, **options: Any) -> bytes:
    """Calls a converter with the other arguments, and returns any bytes that it returns. The options must be JSON.

    The converter is named as `module:function` within this package, since its module imports TensorFlow, which training
    on JAX does not need. Unless the update is wanted, a second process gets only the policy, and not the agent's class.
    """
    if backend.TRACES_TO_TENSORFLOW:
        return pkgutil.resolve_name(f"tfrl.export.{converter}")(source, *arrays, **options) or b""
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
        np.savez(Path(folder, _ARRAYS), *arrays)
        command = [sys.executable, "-c", _PROGRAM, folder, converter, json.dumps(options), *classes]
        result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        if not result.returncode:
            return Path(folder, _RESULT).read_bytes()
    if result.returncode == _REFUSED:
        cause = json.loads(result.stdout.splitlines()[-1])
        raise ExportError(cause) if isinstance(cause, str) else OSError(cause, os.strerror(cause))
    raise ExportError(f"The TensorFlow process that writes the export failed:\n{result.stderr[-2000:]}")


def collecting_model(policy: Policy, batch_size: int) -> bytes:
    """Returns the TFLite model that Ray's workers collect with, on any backend."""
    return convert("tflite:collecting_model", policy, batch_size=batch_size)


def main(folder: str, converter: str, options: str, *classes: str) -> None:
    """Runs `convert` in the second process, on the model and the arrays in the folder."""
    custom_objects = {keras.saving.get_registered_name(cls): cls for cls in map(pkgutil.resolve_name, classes)}
    model = keras.saving.load_model(Path(folder, _MODEL), custom_objects)
    source, arrays = model if isinstance(model, Policy) else model.learning(), np.load(Path(folder, _ARRAYS))
    try:
        Path(folder, _RESULT).write_bytes(convert(converter, source, *arrays.values(), **json.loads(options)))
    except (ExportError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in NO_ROOM:
            raise
        print(error.errno if isinstance(error, OSError) else json.dumps(str(error)))
        sys.exit(_REFUSED)
