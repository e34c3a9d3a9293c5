"""What a caller asked `export` for, checked before any work starts."""

import importlib.util
import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

from tfrl.core import InputError, files, missing_extra, real_number, whole_number
from tfrl.envs.factory import EnvSource
from tfrl.envs.scores import as_keys
from tfrl.episodes.episodes import EpisodeSource
from tfrl.export.modes import VALIDATION_EPISODES, mode_named
from tfrl.runtime import metadata, micro, plain_c
from tfrl.runtime.loading import is_saved_model, newest_version

TFLITE, HEADER, PLAIN_C, ONNX, SAVED_MODEL = ".tflite", ".h", ".c", ".onnx", ""
PORTABLE = "portable"
"""The kind of a `.tflite` file that has only the greedy signature."""
TRAINABLE = "trainable"
"""The kind of a `.tflite` file that has the agent's update."""
_FILES = "a .tflite, .c, .h or .onnx file"
_MIN_AGREEMENT_WITH_RETURN = 0.8
"""A steep policy, as TD3 learns, moves its switching points in 8 bits at no cost."""
# Keras's names for the formats.
_FORMATS = {
    "tf_saved_model": (SAVED_MODEL, "a folder"),
    "litert": (TFLITE, "a .tflite file"),
    "onnx": (ONNX, "an .onnx file"),
}
_MISSPELT = {".lite", ".tfl", ".tflit", ".tflight", ".tf_lite"}
_OTHER_SUFFIXES = _MISSPELT | {".keras", ".h5", ".cc", ".cpp", ".hpp", ".pb", ".pt", ".pt2", ".xml", ".zip"}


class Request:
    """`Agent.export` documents the arguments."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        format: str | None = None,
        *,
        quantize: str | None = None,
        calibration: EpisodeSource | None = None,
        min_agreement: float | None = None,
        validation_env: EnvSource | None = None,
        validation_episodes: int = VALIDATION_EPISODES,
        info_keys: str | Sequence[str] = (),
        portable: bool = False,
        trainable: bool = False,
    ) -> None:
        self._path = Path(path).expanduser()
        self.kind = _kind(self._path, format)
        self.mode = mode_named(quantize)
        self.info_keys = as_keys(info_keys)
        _check_target(self._path, self.kind, quantize)
        if portable:
            if self.kind != TFLITE:
                raise InputError(f"portable is for a .tflite file, but the path is {path}. Leave it out.")
            self.kind = PORTABLE
        if trainable:
            if self.kind != TFLITE or quantize:
                raise InputError(
                    "trainable is for a .tflite file in float32, without portable or quantize. Export that apart."
                )
            self.kind = TRAINABLE
        if self.info_keys and validation_env is None:
            raise InputError("info_keys are read from the episodes on a validation_env. Give one too.")
        if self.mode.needs_episodes and self.kind != PLAIN_C and calibration is None and validation_env is None:
            raise InputError(
                f"quantize={quantize!r} must see the policy at work. Give calibration, which is episodes from "
                "tfrl.record, or a validation_env to record them on."
            )
        self.calibration = calibration
        self.validation_env = validation_env
        self.validation_episodes = whole_number("validation_episodes", validation_episodes)
        self._min_agreement = None if min_agreement is None else real_number("min_agreement", min_agreement, 1)

    def min_agreement(self, *, is_last_try: bool) -> float:
        if self._min_agreement is not None:
            return self._min_agreement
        return_decides = self.mode.eight_bits and self.validation_env is not None and is_last_try
        return _MIN_AGREEMENT_WITH_RETURN if return_decides else self.mode.min_agreement

    def target(self) -> Path:
        return self._path / str(newest_version(self._path) + 1) if self.kind == SAVED_MODEL else self._path

    def publish(self, draft: Path) -> Path:
        """Moves a draft into place. If another process has just taken the next version, it gets the one after."""
        while True:
            target = self.target()
            try:
                files.publish(draft, target)
            except OSError:
                if self.kind != SAVED_MODEL or not target.exists():
                    raise
            else:
                return target


def _kind(path: Path, format: str | None) -> str:
    suffix = path.suffix.lower()
    kind = suffix if suffix in (TFLITE, HEADER, PLAIN_C, ONNX) else SAVED_MODEL
    if format is not None and format not in _FORMATS:
        raise InputError(
            f"format is {format!r}, but must be 'tf_saved_model', 'litert' or 'onnx'. Or let the suffix choose."
        )
    if format is not None and _FORMATS[format][0] != kind:
        raise InputError(f"format is {format!r}, so the path must be {_FORMATS[format][1]}, but it is {path}.")
    if kind != SAVED_MODEL:
        if path.is_dir():
            raise InputError(f"{path} is a folder, so a file cannot be written there. Choose another name.")
    elif suffix in _OTHER_SUFFIXES or path.is_file():
        raise InputError(f"Cannot export to {path}. Give {_FILES}, or a folder for a SavedModel.")
    elif is_saved_model(path):
        raise InputError(f"{path} is itself a SavedModel. Give the folder that holds the numbered versions.")
    elif suffix[1:2].isalpha() and format is None and not path.exists():
        warnings.warn(
            f"{suffix} is no format of tfrl's, so {path} becomes a folder of SavedModels. The formats are "
            f"{_FILES}, and a folder.",
            stacklevel=1,
        )
    return kind


def _check_target(path: Path, kind: str, quantize: str | None) -> None:
    if quantize and kind in (SAVED_MODEL, ONNX):
        what = "an ONNX model" if kind == ONNX else "a SavedModel"
        raise InputError(f"quantize is for a .tflite, .c or .h file, but {path} would be {what}. Leave it out.")
    if kind == ONNX and not all(map(importlib.util.find_spec, ("onnxruntime", "tf2onnx"))):
        raise missing_extra("An .onnx file", "onnx")
    if kind == PLAIN_C and quantize not in (None, "int8", "dynamic"):
        raise InputError(
            f"quantize is {quantize!r}, but plain C computes in float32. Give 'int8' for int8 weights, or export a .h "
            "file for an interpreter."
        )
    if kind == PLAIN_C and re.search(r'["\\\x00-\x1f\ud800-\udfff]|\?\?', path.name):
        raise InputError(f"{path.name!r} has a character that C does not allow in an #include. Choose another name.")
    for each in {SAVED_MODEL: [], PLAIN_C: [path, path.with_suffix(HEADER)]}.get(kind, [path]):
        if each.exists() and not _may_replace(each, kind):
            raise InputError(
                f"The export would replace {each}, but that name is taken by another kind of export or a file of your "
                "own. Choose another name, or move that file away."
            )


def _may_replace(path: Path, kind: str) -> bool:
    """An export replaces only an empty file, an export of its own kind, or the header that plain C has left behind."""
    if not path.is_file():
        return False
    if not (content := path.read_bytes()):
        return True
    if kind in (TFLITE, ONNX):
        return metadata.DESCRIPTION in content
    is_plain_c = content.startswith(f"/* {plain_c.MARK}".encode())
    if kind == PLAIN_C:
        return is_plain_c
    return content.startswith(f"/* {micro.MARK}".encode()) or (is_plain_c and not path.with_suffix(PLAIN_C).exists())
