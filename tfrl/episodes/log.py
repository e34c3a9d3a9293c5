"""The folder that logging actors write: for each actor a file with one line of JSON, and then one record a step."""

import json
import os
import time
import uuid
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.core import InputError, Spaces, check_version
from tfrl.core.files import staged
from tfrl.episodes.limits import check_size

FORMAT_VERSION = 1
SUFFIX = ".steps"
_MARK = 0xA5
"""Begins and ends each record. After a power cut, the end of a file may be zeros."""


def record_type(spaces: Spaces) -> np.dtype:
    """Packed and little-endian. `first` begins an episode, and a `reward` of NaN was never given."""
    arrays = [
        (name, leaf.tensor_type.newbyteorder("<"), leaf.shape)
        for space in (spaces.observation, spaces.action)
        for name, leaf in zip(space.tensor_names, space.leaves, strict=True)
    ]
    head = [("opening", "u1"), ("first", "?"), ("terminated", "?"), ("truncated", "?"), ("reward", "<f8")]
    return np.dtype([*head, ("log_prob", "<f4"), ("model_version", "<i8"), *arrays, ("closing", "u1")])


class LogFile:
    """A new file in the folder. Nothing is buffered, so a step that has been written outlasts the process.

    Attributes:
        record: The latest step, to be changed in place.
    """

    def __init__(self, folder: Path, spaces: Spaces) -> None:
        self.record = np.zeros((), record_type(spaces))
        self.record["opening"] = self.record["closing"] = _MARK
        path = folder / f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{uuid.uuid4().hex[:12]}{SUFFIX}"
        header = json.dumps({"format_version": FORMAT_VERSION, "spaces": spaces.to_json()}).encode() + b"\n"
        with staged(path) as draft, draft.open("wb", buffering=0) as file:
            file.write(header)
            os.fsync(file.fileno())
        self._path, self._file, self._end = path, path.open("r+b", buffering=0), len(header)

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()

    def append(self) -> None:
        self._write(self._end)
        self._end += self.record.nbytes

    def amend(self) -> None:
        """Writes the latest step again."""
        self._write(self._end - self.record.nbytes)

    def _write(self, place: int) -> None:
        self._file.seek(place)
        if self._file.write(self.record.tobytes()) < self.record.nbytes:
            raise OSError(f"There is no room left for {self._path}.")


def is_log(path: Path) -> bool:
    return path.suffix == SUFFIX or any(path.glob(f"*{SUFFIX}"))


def read(path: Path, max_bytes: int) -> dict[str, Any]:
    """Returns the arguments of `Episodes`, for one file or for a folder's, oldest first."""
    files = sorted(each for each in path.glob(f"*{SUFFIX}") if each.name[0] != ".") if path.is_dir() else [path]
    check_size(str(path), sum(file.stat().st_size for file in files), max_bytes)
    files = list(filter(_has_begun, files))
    parts = list(map(_read_file, files))
    has_rewards = any(not np.isnan(records["reward"]).all() for _, records in parts)
    for number, (spaces, records) in enumerate(parts):
        if _layout(spaces) != _layout(parts[0][0]):
            raise InputError(
                f"{files[0]} and {files[number]} are logs of policies with other spaces or words: {parts[0][0]} and "
                f"{spaces}. Give each its own folder."
            )
        last = records[-1:]
        if has_rewards and (np.isnan(last["reward"]) & ~last["truncated"]).any():  # It ended before the outcome.
            parts[number] = spaces, records[:-1]
    if not sum(len(records) for _, records in parts):
        raise InputError(f"{path} holds no whole step yet. Let the actor act first.")
    spaces, records = parts[0][0], np.concatenate([records for _, records in parts])
    del parts
    fields = {
        f"{space.name}s": space.unflatten(
            records[name].astype(leaf.dtype) for name, leaf in zip(space.tensor_names, space.leaves, strict=True)
        )
        for space in (spaces.observation, spaces.action)
    }
    ends = np.append(records["first"][1:], True)
    return fields | {
        "rewards": np.nan_to_num(records["reward"]) if has_rewards else None,
        "terminations": records["terminated"],
        "truncations": records["truncated"] | (ends & ~records["terminated"]),
        "log_probs": records["log_prob"],
        "model_versions": records["model_version"].copy(),
        "spaces": spaces,
        "action_words": spaces.action_words,
    }


def _layout(spaces: Spaces) -> Any:
    return spaces, record_type(spaces), spaces.action_words, spaces.observation_words


def _has_begun(path: Path) -> bool:
    """A power cut can leave a new file empty, or all zeros."""
    with path.open("rb") as file:
        return any(any(block) for block in iter(lambda: file.read(2**16), b""))


def _read_file(path: Path) -> tuple[Spaces, np.ndarray]:
    """Leaves out a torn last record. An episode is cut wherever a record is damaged."""
    with path.open("rb") as file:
        try:
            header = json.loads(file.readline())
            version, spaces = header["format_version"], Spaces.from_json(header["spaces"])
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged at its start. Copy it again, or move it out of the folder.") from error
        check_version(str(path), version, FORMAT_VERSION)
        kind = record_type(spaces)
        records = np.fromfile(file, kind, (path.stat().st_size - file.tell()) // kind.itemsize)
    whole = (records["opening"] == _MARK) & (records["closing"] == _MARK)
    records["first"] |= ~np.append(False, whole)[:-1]
    return spaces, records if whole.all() else records[whole]
