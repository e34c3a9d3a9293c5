"""Writing an export where Keras runs on TensorFlow: in this process, or in one that is started for it."""

import os
import pkgutil
import subprocess
import sys
import tempfile
from pathlib import Path

import keras

from tfrl.errors import ExportError
from tfrl.policies import Policy

_PROGRAM = "import sys; from tfrl.export import worker; worker.main(*sys.argv[1:])"


def write(policy: Policy, path: Path) -> None:
    from tfrl.export import writers  # Not at the top: training on JAX should not wait for TensorFlow.

    (writers.write_tflite if path.suffix.lower() == ".tflite" else writers.write_saved_model)(policy, path)


def write_in_subprocess(policy: Policy, path: Path) -> None:
    """Hands over the policy alone, so that the agent's class may live anywhere."""
    classes = [f"{cls.__module__}:{cls.__qualname__}" for cls in policy.layer_classes]
    for name in classes:
        if name.startswith("__main__:") or "<locals>" in name:
            raise ExportError(
                f"Exporting from this backend loads the policy in a second process, which cannot import {name}. "
                "Move that layer to the top level of a module, or save the agent and export it on TensorFlow."
            )
    environment = {**os.environ, "KERAS_BACKEND": "tensorflow", "PYTHONPATH": os.pathsep.join(sys.path)}
    environment.pop("XLA_FLAGS", None)  # They are for JAX's XLA. TensorFlow's aborts on one that it does not know.
    with tempfile.TemporaryDirectory() as folder:
        saved, failure = Path(folder, "policy.keras"), Path(folder, "failure")
        policy.save(saved)
        command = [sys.executable, "-c", _PROGRAM, str(saved), str(path), str(failure), *classes]
        result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        if failure.exists():
            raise ExportError(failure.read_text(encoding="utf-8"))
    if result.returncode:
        raise ExportError(f"The TensorFlow process that writes the export failed:\n{result.stderr[-2000:]}")


def main(saved: str, path: str, failure: str, *classes: str) -> None:
    found = [pkgutil.resolve_name(name) for name in classes]
    custom_objects = {keras.saving.get_registered_name(cls): cls for cls in found}
    policy = keras.saving.load_model(saved, custom_objects)
    try:
        write(policy, Path(path))
    except ExportError as error:
        Path(failure).write_text(str(error), encoding="utf-8")
