"""What a caller asked `export` for, checked before any work starts."""

import errno
import os
import warnings
from pathlib import Path

from tfrl.envs.opening import EnvSource
from tfrl.episodes.episodes import EpisodeSource
from tfrl.errors import InputError, real_number, whole_number
from tfrl.export.modes import VALIDATION_EPISODES, mode_named
from tfrl.runtime.loading import is_saved_model, newest_version

TFLITE, HEADER, SAVED_MODEL = ".tflite", ".h", ""
_MIN_AGREEMENT_WITH_RETURN = 0.8
"""A steep policy, as TD3 learns, moves its switching points in 8 bits at no cost."""
# Keras's names for the formats.
_FORMATS = {"tf_saved_model": (SAVED_MODEL, "a folder"), "litert": (TFLITE, "a .tflite file")}
_MISSPELT = {".lite", ".tfl", ".tflit", ".tflight", ".tf_lite"}
_OTHER_SUFFIXES = _MISSPELT | {
    ".keras",
    ".h5",
    ".c",
    ".cc",
    ".cpp",
    ".hpp",
    ".onnx",
    ".pb",
    ".pt",
    ".pt2",
    ".xml",
    ".zip",
}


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
    ) -> None:
        self._path = Path(path).expanduser()
        self.kind = _kind(self._path, format)
        self.mode = mode_named(quantize)
        if quantize and self.kind == SAVED_MODEL:
            raise InputError(f"quantize is for a .tflite or .h file, but {path} would be a SavedModel. Leave it out.")
        if self.mode.needs_episodes and calibration is None and validation_env is None:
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
            try:
                return draft.replace(self.target())
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                    raise


def _kind(path: Path, format: str | None) -> str:
    suffix = path.suffix.lower()
    kind = suffix if suffix in (TFLITE, HEADER) else SAVED_MODEL
    if format is not None and format not in _FORMATS:
        raise InputError(f"format is {format!r}, but must be 'tf_saved_model' or 'litert'. Or let the suffix choose.")
    if format is not None and _FORMATS[format][0] != kind:
        raise InputError(f"format is {format!r}, so the path must be {_FORMATS[format][1]}, but it is {path}.")
    if kind != SAVED_MODEL:
        if path.is_dir():
            raise InputError(f"{path} is a folder, so a file cannot be written there. Choose another name.")
    elif suffix in _OTHER_SUFFIXES or path.is_file():
        raise InputError(f"Cannot export to {path}. Give a .tflite file, a .h file, or a folder for a SavedModel.")
    elif is_saved_model(path):
        raise InputError(f"{path} is itself a SavedModel. Give the folder that holds the numbered versions.")
    elif suffix[1:2].isalpha() and format is None and not path.exists():
        warnings.warn(
            f"{suffix} is no format of tfrl's, so {path} becomes a folder of SavedModels. The formats are a .tflite "
            "file, a .h file for C, and a folder.",
            stacklevel=1,
        )
    return kind
