"""The format of an actor's log, and its reader.

A log is a folder of files, each with one line of JSON and then one record a step. The header names the writer, which is
one actor in one process, and a record has the number of its step. The two identify a step in whichever file it is.
"""

import collections
import contextlib
import json
import math
import numbers
import warnings
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tfrl
from tfrl.core import InputError, Spaces, check_version, migrations
from tfrl.core.leaf import LARGEST_VALUE
from tfrl.episodes.limits import check_size

FORMAT_VERSION = 2
STEPS, DECISIONS, OPEN = ".steps", ".decisions", ".open"
"""The suffixes of a finished file from `act` and from `decide`, and the further one while an actor may write to it."""


class _File(NamedTuple):
    """The whole records of one file."""

    path: Path
    version: int
    writer: str
    spaces: Spaces
    records: np.ndarray


def header(spaces: Spaces, writer: str, version: int = FORMAT_VERSION) -> bytes:
    """Returns the first line of a file."""
    about = {"format_version": version, "tfrl": tfrl.__version__, "writer": writer, "spaces": spaces.to_json()}
    return json.dumps(about).encode() + b"\n"


def record_type(spaces: Spaces) -> np.dtype:
    """Returns the layout of a record, which is packed and little-endian.

    `first` begins an episode, and a `reward` of NaN was never given. `revision` rises each time that a step is written.
    `checksum` is the CRC-32 of the file's header and the rest of the record.
    """
    identity = [("number", "<i8"), ("revision", "<u4")]
    outcome = [("first", "?"), ("terminated", "?"), ("truncated", "?"), ("reward", "<f8")]
    policy = [("log_prob", "<f4"), ("model_version", "<i8")]
    tensors = [
        (name, leaf.tensor_type.newbyteorder("<"), leaf.shape)
        for space in (spaces.observation, spaces.action)
        for name, leaf in zip(space.tensor_names, space.leaves, strict=True)
    ]
    return np.dtype([*identity, *outcome, *policy, *tensors, ("checksum", "<u4")])


def is_log(path: Path) -> bool:
    """Returns whether a path is a file of a log, or a folder with one."""
    return bool(_paths_in(path, STEPS) or _paths_in(path, DECISIONS))


def _paths_in(path: Path, suffix: str) -> list[Path]:
    paths = sorted(path.glob(f"[!.]*{suffix}*")) if path.is_dir() else [path]
    return [each for each in paths if each.name.endswith((suffix, suffix + OPEN))]


def checked_paths(path: Path, suffix: str, max_bytes: int) -> list[Path]:
    """Returns a log's files of one kind, unless they are too large."""
    paths, size = _paths_in(path, suffix), 0
    for each in paths:
        with contextlib.suppress(FileNotFoundError):
            size += each.stat().st_size
    check_size(str(path), size, max_bytes)
    return paths


def check_missing_reward(missing_reward: Any) -> None:
    is_number = isinstance(missing_reward, numbers.Real) and abs(float(missing_reward)) < LARGEST_VALUE
    if not (is_number or missing_reward is None or (isinstance(missing_reward, str) and missing_reward == "skip")):
        raise InputError(
            f"missing_reward is {missing_reward!r}, but must be a number below {LARGEST_VALUE:g} in size, or 'skip'."
        )


def read(path: Path, max_bytes: int, missing_reward: float | str | None = None) -> dict[str, Any] | None:
    """Returns the arguments of `Episodes` with each writer's steps in order, or None if there is no step."""
    if (found := _read_steps(path, max_bytes, missing_reward)) is None:
        return None
    spaces, records = found
    observations, actions = (
        [records[name] for name in each.tensor_names] for each in (spaces.observation, spaces.action)
    )
    ends = np.append(records["first"][1:], True)
    return {
        "observations": spaces.observation.unflatten(
            part.astype(leaf.dtype) for part, leaf in zip(observations, spaces.observation.leaves, strict=True)
        ),
        "actions": spaces.action.unflatten(spaces.action.from_tensors(actions)),
        "rewards": None if np.isnan(records["reward"]).all() else records["reward"],
        "terminations": records["terminated"],
        "truncations": records["truncated"] | (ends & ~records["terminated"]),
        "log_probs": np.where(np.isinf(records["log_prob"]), np.nan, records["log_prob"]),
        "model_versions": records["model_version"].copy(),
        "spaces": spaces,
        "action_words": spaces.action_words,
    }


def _read_steps(path: Path, max_bytes: int, missing_reward: float | str | None) -> tuple[Spaces, np.ndarray] | None:
    files = list(filter(None, map(_read_file, checked_paths(path, STEPS, max_bytes))))
    writers = collections.defaultdict(list)
    for file in files:
        check_alike(files[0].path, files[0].spaces, file.path, file.spaces)
        writers[file.writer].append(file)
    has_rewards = any(not np.isnan(file.records["reward"]).all() for file in files)
    steps = [_steps_of(own, has_rewards, missing_reward) for own in writers.values()]
    if not sum(map(len, steps)):
        return None
    spaces = files[0].spaces
    del files, writers, file  # A log may take much of the memory.
    return spaces, np.concatenate(steps)


def check_alike(first: Path, ours: Spaces, second: Path, theirs: Spaces) -> None:
    """Refuses two files whose records mean different things. Decisions may differ in their number of candidates."""

    def layout(spaces: Spaces) -> Any:
        spaces = spaces.for_count(1) if DECISIONS in first.suffixes and spaces.candidates is not None else spaces
        return spaces, record_type(spaces), spaces.action_words, spaces.observation_words

    if layout(ours) != layout(theirs):
        raise InputError(
            f"{first} and {second} are logs of policies with other spaces or words: {ours} and {theirs}. "
            "Give each its own folder."
        )


def _steps_of(files: list[_File], has_rewards: bool, missing_reward: float | str | None) -> np.ndarray:
    """Returns the last revision of each of one writer's steps. A new episode begins wherever some are missing."""
    records = np.concatenate([file.records for file in files])
    order = np.lexsort((records["revision"], records["number"]))
    order = order[np.diff(records["number"][order], append=-1) != 0]
    last = records[order[-1]]
    if has_rewards and np.isnan(last["reward"]) and not last["truncated"]:  # It still waited for its outcome.
        order = order[:-1]
    if missing_reward is None and has_rewards and files[0].version == 1:  # That format had no unknown rewards.
        missing_reward = 0
    if missing_reward == "skip":
        order = order[~np.isnan(records["reward"][order])]
    elif missing_reward is not None:
        records["reward"][np.isnan(records["reward"])] = missing_reward
    records = records[order]
    records["first"] |= np.diff(records["number"], prepend=-2) != 1
    return records


def _read_file(path: Path) -> _File | None:
    """Returns None for a file without a whole record. Damage is a warning, and costs only the steps that it hit."""
    try:
        content = content_of(path)
        if not content.strip(b"\0"):  # A power cut can leave a new file empty, or all zeros.
            return None
        line = content[: content.index(b"\n") + 1]
        about = json.loads(line)
        version = int(about["format_version"])
        if version <= FORMAT_VERSION:
            spaces, writer = Spaces.from_json(about["spaces"]), str(about.get("writer", path))
            records, is_whole = _records(content, len(line), spaces, version)
    except (AttributeError, LookupError, OSError, OverflowError, TypeError, ValueError) as error:
        warnings.warn(f"{path} is damaged at its start, and was left out. Copy it again. ({error!r})", stacklevel=1)
        return None
    check_version(str(path), version, FORMAT_VERSION)
    if not is_whole.all():
        warnings.warn(f"{path} has {(~is_whole).sum():,} damaged steps, which were left out.", stacklevel=1)
        records = records[is_whole]
    return _File(path, version, writer, spaces, records) if len(records) else None


def content_of(path: Path) -> bytes:
    """Reads a file that its actor may have finished, or a job taken away, since the folder was listed."""
    for each in path, path.with_name(path.name.removesuffix(OPEN)):
        with contextlib.suppress(FileNotFoundError):
            return each.read_bytes()
    return b""


def _unpacked(content: bytes, start: int, kind: np.dtype) -> np.ndarray:
    """Returns the records after a header, without a cut last one or the zeros that a power cut can leave at the end."""
    begun = math.ceil((len(content.rstrip(b"\0")) - start) / kind.itemsize)
    return np.frombuffer(content, kind, min(begun, (len(content) - start) // kind.itemsize), start)


def _records(content: bytes, start: int, spaces: Spaces, version: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns a file's records, and which of them are whole."""
    if version == 1:
        return migrations.log_records(lambda kind: _unpacked(content, start, kind), record_type(spaces))
    kind, view, seed = record_type(spaces), memoryview(content), zlib.crc32(content[:start])
    records = _unpacked(content, start, kind)
    places, checked = range(start, start + records.nbytes, kind.itemsize), kind.itemsize - kind["checksum"].itemsize
    checksums = np.fromiter((zlib.crc32(view[place : place + checked], seed) for place in places), "uint32")
    return records, records["checksum"] == checksums
