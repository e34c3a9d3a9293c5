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
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tfrl
from tfrl.core import InputError, Spaces, check_version, migrations
from tfrl.core.leaf import LARGEST_VALUE
from tfrl.core.text import is_text
from tfrl.episodes.limits import check_size

FORMAT_VERSION = 2
STEPS, DECISIONS, OPEN = ".steps", ".decisions", ".open"
"""The suffixes of a finished file from `act` and from `decide`, and the further one while an actor may write to it."""


class File(NamedTuple):
    """The whole records of one file."""

    path: Path
    version: int
    writer: str
    spaces: Spaces
    records: Any = None


Parser = Callable[[File, bytes, int], Any]
"""Returns the whole records in a file's content, given the place at which its header ends."""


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


def read_files(path: Path, suffix: str, newest: int, max_bytes: int, parse: Parser) -> list[File]:
    """Returns a log's files of one kind that have a whole record. Damage is a warning, and costs only what it hit."""
    paths, size, files = _paths_in(path, suffix), 0, []
    for each in paths:
        with contextlib.suppress(FileNotFoundError):
            size += each.stat().st_size
    check_size(str(path), size, max_bytes)
    for each in paths:
        try:
            if not (content := _content_of(each)).strip(b"\0"):  # A power cut can leave a new file empty, or all zeros.
                continue
            about = json.loads(content[: (start := content.index(b"\n") + 1)])
            if (version := int(about["format_version"])) <= newest:
                file = File(each, version, str(about.get("writer", each)), Spaces.from_json(about["spaces"]))
                files.append(file._replace(records=parse(file, content, start)))
        except (AttributeError, LookupError, OSError, OverflowError, TypeError, ValueError) as error:
            warnings.warn(f"{each} is damaged at its start, and was left out. Copy it again. ({error!r})", stacklevel=1)
        else:
            check_version(str(each), version, newest)
    return [file for file in files if len(file.records)]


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
    tensors = [records[name] for space in (spaces.observation, spaces.action) for name in space.tensor_names]
    ends = np.append(records["first"][1:], True)
    return fields_of(spaces, tensors, records) | {
        "rewards": None if np.isnan(records["reward"]).all() else records["reward"],
        "terminations": records["terminated"],
        "truncations": records["truncated"] | (ends & ~records["terminated"]),
    }


def fields_of(spaces: Spaces, tensors: list[np.ndarray], records: np.ndarray) -> dict[str, Any]:
    """Returns those arguments of `Episodes` that steps and decisions log alike. The observation's tensors are first."""
    pairs = zip(leaves := spaces.observation.leaves, tensors, strict=False)
    observations = (part if is_text(part) else part.astype(leaf.dtype) for leaf, part in pairs)
    return {
        "observations": spaces.observation.unflatten(observations),
        "actions": spaces.action.unflatten(spaces.action.from_tensors(tensors[len(leaves) :])),
        "log_probs": np.where(np.isinf(records["log_prob"]), np.nan, records["log_prob"]),
        "model_versions": records["model_version"].copy(),
        "spaces": spaces,
        "action_words": spaces.action_words,
    }


def _read_steps(path: Path, max_bytes: int, missing_reward: float | str | None) -> tuple[Spaces, np.ndarray] | None:
    files = read_files(path, STEPS, FORMAT_VERSION, max_bytes, _whole_records)
    writers = collections.defaultdict(list)
    for file in files:
        check_alike(files[0], file)
        writers[file.writer].append(file)
    has_rewards = any(not np.isnan(file.records["reward"]).all() for file in files)
    steps = [_steps_of(own, has_rewards, missing_reward) for own in writers.values()]
    if not sum(map(len, steps)):
        return None
    spaces = files[0].spaces
    del files, writers, file  # A log may take much of the memory.
    return spaces, np.concatenate(steps)


def check_alike(first: File, second: File) -> None:
    """Refuses two files whose records mean different things. Decisions may differ in their number of candidates."""
    is_free = DECISIONS in first.path.suffixes

    def layout(spaces: Spaces) -> Any:
        spaces = spaces.for_count(1) if is_free and spaces.candidates is not None else spaces
        return spaces, record_type(spaces), spaces.action_words, spaces.observation_words

    if layout(first.spaces) != layout(second.spaces):
        raise InputError(
            f"{first.path} and {second.path} are logs of policies with other spaces or words: {first.spaces} and "
            f"{second.spaces}. Give each its own folder."
        )


def _steps_of(files: list[File], has_rewards: bool, missing_reward: float | str | None) -> np.ndarray:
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


def _content_of(path: Path) -> bytes:
    """Reads a file that its actor may have finished, or a job taken away, since the folder was listed."""
    for each in path, path.with_name(path.name.removesuffix(OPEN)):
        with contextlib.suppress(FileNotFoundError):
            return each.read_bytes()
    return b""


def _unpacked(content: bytes, start: int, kind: np.dtype) -> np.ndarray:
    """Returns the records after a header, without a cut last one or the zeros that a power cut can leave at the end."""
    begun = math.ceil((len(content.rstrip(b"\0")) - start) / kind.itemsize)
    return np.frombuffer(content, kind, min(begun, (len(content) - start) // kind.itemsize), start)


def _whole_records(file: File, content: bytes, start: int) -> np.ndarray:
    kind = record_type(file.spaces)
    if file.version == 1:
        records, is_whole = migrations.log_records(lambda stored: _unpacked(content, start, stored), kind)
    else:
        records, view, seed = _unpacked(content, start, kind), memoryview(content), zlib.crc32(content[:start])
        places, size = range(start, start + records.nbytes, kind.itemsize), kind.itemsize - kind["checksum"].itemsize
        checksums = np.fromiter((zlib.crc32(view[place : place + size], seed) for place in places), "uint32")
        is_whole = records["checksum"] == checksums
    if is_whole.all():
        return records
    warnings.warn(f"{file.path} has {(~is_whole).sum():,} damaged steps, which were left out.", stacklevel=1)
    return records[is_whole]
