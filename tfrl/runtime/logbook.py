"""Writing down what an actor sees and does, as it acts."""

import math
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.core import InputError, Spaces
from tfrl.episodes.log import LogFile


class Logbook:
    """Each process and each copy has a file of its own. A full disk is a warning, since the machine must go on.

    Attributes:
        has_ended: Whether the latest step's outcome ended its episode.
    """

    def __init__(self, folder: Path, spaces: Spaces) -> None:
        if folder.is_file():
            raise InputError(f"log is {folder}, which is a file. Give a folder.")
        self._folder, self._spaces = folder.absolute(), spaces
        self._names = [*spaces.observation.tensor_names, *spaces.action.tensor_names]
        self._open()

    def __reduce__(self) -> Any:
        return Logbook, (self._folder, self._spaces)

    def _open(self) -> None:
        self._file, self._process = LogFile(self._folder, self._spaces), os.getpid()
        self._is_kept: bool | None = None
        """Whether the latest step is in the file, or None before the first."""
        self._is_first, self.has_ended = True, False

    def begin_episode(self) -> None:
        if self._is_kept and self._process == os.getpid() and not (self._is_first or self.has_ended):
            self._file.record["truncated"] = True
            self._attempt(self._file.amend)
        self._is_first, self.has_ended = True, False

    def add_step(self, tensors: list[np.ndarray], log_prob: float, model_version: int) -> None:
        """Takes the leaves of one observation, and then those of its action."""
        if self._process != os.getpid():
            self._open()
        record = self._file.record
        for name, tensor in zip(self._names, tensors, strict=True):
            record[name] = tensor[0]
        record["first"], record["terminated"], record["truncated"] = self._is_first, False, False
        record["reward"], record["log_prob"], record["model_version"] = math.nan, log_prob, model_version
        self._is_kept = self._attempt(self._file.append)
        self._is_first = not self._is_kept

    def add_outcome(self, reward: Any, terminated: bool, truncated: bool) -> None:
        if self._is_kept is None or self._process != os.getpid():
            raise InputError("reward belongs to the latest call of act, but there has been none. Call act first.")
        value = np.asarray(reward)
        if value.size != 1 or value.dtype.kind not in "biuf" or not np.isfinite(value).all():
            raise InputError(f"reward is {reward!r}, but must be one finite number.")
        record = self._file.record
        record["reward"] = np.nan_to_num(record["reward"]) + value.item()
        record["terminated"] |= bool(terminated)
        record["truncated"] |= bool(truncated)
        if terminated or truncated:
            self.has_ended = not self._is_first or not self._is_kept
        if self._is_kept:
            self._attempt(self._file.amend)

    def _attempt(self, write: Callable[[], None]) -> bool:
        try:
            write()
        except OSError as error:
            warnings.warn(f"Steps are missing from the log in {self._folder}: {error}", stacklevel=1)
            return False
        return True
