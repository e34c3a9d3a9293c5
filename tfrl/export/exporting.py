"""Deciding what to write and where, and letting it appear only after it has passed the check."""

import os
from pathlib import Path

import numpy as np

from tfrl import backend, runtime
from tfrl.errors import ExportError, InputError
from tfrl.export import worker
from tfrl.export.check import check_agreement
from tfrl.files import staged
from tfrl.policies import Policy
from tfrl.runtime.loading import is_saved_model, newest_version
from tfrl.spaces import Nest

# Keras's names for the formats.
_FORMATS = {"tf_saved_model": "a folder", "litert": "a .tflite file"}
_OTHER_FORMATS = {".keras", ".h5", ".h", ".onnx", ".pb", ".pt", ".pt2", ".xml", ".zip"}


def export(
    policy: Policy, reference: runtime.Actor, observations: Nest, path: str | os.PathLike[str], format: str | None
) -> Path:
    """Writes `policy`, which must act like `reference` on `observations`, and returns the path written."""
    target = _target(Path(path).expanduser(), format)
    if not all(np.isfinite(weight).all() for weight in policy.get_weights()):
        raise ExportError("The policy's weights hold NaN or infinity: training diverged. Export an earlier checkpoint.")
    with staged(target) as draft:
        if backend.TRACES_TO_TENSORFLOW:
            worker.write(policy, draft)
        else:
            worker.write_in_subprocess(policy, draft)
        check_agreement(runtime.load(draft), reference, observations, np.array(policy.ties(observations)))
    return target


def _target(path: Path, format: str | None) -> Path:
    if format is not None and format not in _FORMATS:
        raise InputError(f"format is {format!r}, but must be 'tf_saved_model' or 'litert'. Or let the suffix choose.")
    suffix = path.suffix.lower()
    if format is not None and (format == "litert") != (suffix == ".tflite"):
        raise InputError(f"format is {format!r}, so the path must be {_FORMATS[format]}, but it is {path}.")
    if suffix == ".tflite":
        if path.is_dir():
            raise InputError(f"{path} is a folder, so a TFLite file cannot be written there. Choose another name.")
        return path
    if suffix in _OTHER_FORMATS or path.is_file():
        raise InputError(f"Cannot export to {path}. Give a .tflite file, or a folder for a SavedModel.")
    if is_saved_model(path):
        raise InputError(f"{path} is itself a SavedModel. Give the folder that holds the numbered versions.")
    return path / str(newest_version(path) + 1)
