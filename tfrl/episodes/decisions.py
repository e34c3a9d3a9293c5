"""The format of a log of decisions and their rewards, and its reader.

A file has one line of JSON, as in `tfrl.episodes.log`, and then records that are only ever appended. A reward is a
record of its own, which names its decision, so it may be in any file of the folder.
"""

import itertools
import json
import re
import struct
import time
import warnings
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfrl.core import InputError, Spaces
from tfrl.episodes import log

FORMAT_VERSION = 1
ID = re.compile("d[0-9a-f]{31}")
"""The letter keeps a spreadsheet from taking an id for a number."""
_MARK = b"\xd5\xec\x1d\xa5"
_FRAME = struct.Struct("<4sII")
"""The mark by which the next record is found after damage, the length of the rest, and its CRC-32."""
_DECISION = struct.Struct("<c16sqfqII")
"""The letter D, the id, the time in nanoseconds, the log-probability, the model's version, the number of candidates
or 0, and the size of the tensors that follow. After those comes JSON with the session and the strings."""
_DECISION_ROW = np.dtype("S1, V16, <i8, <f4, <i8, <u4, <u4")
_DECISION_ROW.names = "letter", "id", "time", "log_prob", "model_version", "candidates", "size"
_REWARD = struct.Struct("<c16s16sd??")
"""The letter R, an id of its own, the decision's id, the value, and whether it terminates or truncates the session."""
_REWARD_ROW = np.dtype([("letter", "S1"), ("own_id", "V16"), ("id", "V16"), ("value", "<f8"), ("ends", "?", 2)])


class Outcome(NamedTuple):
    """What one reward says."""

    id: str
    value: float
    terminated: bool = False
    truncated: bool = False


def decision_record(
    id: str, log_prob: float, version: int, candidates: int, tensors: bytes, session: str | None, strings: list[Any]
) -> bytes:
    head = _DECISION.pack(b"D", bytes.fromhex(id), time.time_ns(), log_prob, version, candidates, len(tensors))
    return _framed(head + tensors + json.dumps([session, strings], separators=(",", ":")).encode())


def reward_record(own_id: str, outcome: Outcome) -> bytes:
    return _framed(_REWARD.pack(b"R", bytes.fromhex(own_id), bytes.fromhex(outcome.id), *outcome[1:]))


def _framed(payload: bytes) -> bytes:
    return _FRAME.pack(_MARK, len(payload), zlib.crc32(payload)) + payload


def read(
    path: Path, max_bytes: int, missing_reward: float | str | None, further: tuple[list[str], np.ndarray]
) -> dict[str, Any] | None:
    """Returns the arguments of `Episodes`, or None if there is no decision.

    Args:
        further: The rewards of a table, as their decisions' ids and a row with the rest of each `Outcome`.
    """
    spaces, decisions, paid = _read_files(path, max_bytes)
    rows = _rows(paid, _REWARD_ROW)
    named, outcomes = _hex(rows["id"]) + further[0], np.vstack([np.c_[rows["value"], rows["ends"]], further[1]])
    if spaces is None:
        if named:
            raise InputError(f"{path} has no decisions for its rewards. Put the .decisions files of all actors in it.")
        return None
    heads = _rows(decisions, _DECISION_ROW)
    ids, (sessions, strings) = _hex(heads["id"]), _sessions_and_strings(decisions, heads["size"] + _DECISION.size)
    order, ends = _by_episode(heads["time"], sessions, is_alone := np.equal(sessions, np.array(None)))
    rewards, terminations, truncations = (each[order] for each in _joined(path, ids, named, outcomes))
    terminations |= is_alone[order]
    is_kept = ~np.isnan(rewards) if missing_reward == "skip" else np.ones(len(rewards), bool)
    if not is_kept.any():
        raise InputError(f"{path} holds no decision with a reward yet. Give rewards, or missing_reward=0.")
    if missing_reward not in (None, "skip"):
        rewards[np.isnan(rewards)] = missing_reward
    truncations = (truncations | ends | np.append(~is_kept[1:], False)) & ~terminations
    heads = heads[order := order[is_kept]]
    return log.fields_of(*_tensors(spaces, heads["candidates"], decisions[order], strings[order]), heads) | {
        "rewards": rewards[is_kept],
        "terminations": terminations[is_kept],
        "truncations": truncations[is_kept],
        "ids": np.array(ids, object)[order],
    }


def _rows(records: Any, kind: np.dtype) -> np.ndarray:
    """Returns as much of each record's start as the type takes."""
    return np.fromiter(records, f"S{kind.itemsize}", len(records)).view(kind)


def _hex(ids: np.ndarray) -> list[str]:
    return ids.tobytes().hex(" ", ids.itemsize).split()


def _sessions_and_strings(decisions: np.ndarray, starts: np.ndarray) -> list[np.ndarray]:
    """Parses the JSON at the end of the decisions in a single call, and what recurs only once."""
    texts = [each[start:] for each, start in zip(decisions, starts.tolist(), strict=True)]
    places = dict(zip(dict.fromkeys(texts), itertools.count()))
    found, rows = json.loads(b"[%b]" % b",".join(places)), np.fromiter(map(places.get, texts), int)
    return [np.fromiter((each[entry] for each in found), object)[rows] for entry in (0, 1)]


def _by_episode(times: np.ndarray, sessions: np.ndarray, is_alone: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the order that has each session's decisions together and in time, and which in it end a session."""
    order, firsts = times.argsort(kind="stable"), np.arange(len(times))
    shared = np.flatnonzero(~is_alone[order])
    firsts[shared] = list(map(dict[str, int]().setdefault, sessions[order[shared]], shared.tolist()))
    return order[firsts.argsort(kind="stable")], np.diff(np.sort(firsts), append=-1) != 0


def _joined(path: Path, ids: list[str], named: list[str], outcomes: np.ndarray) -> tuple[np.ndarray, ...]:
    """Returns each decision's sum of rewards, or NaN for none, and its two flags."""
    places = dict(zip(ids, itertools.count()))
    rows = np.fromiter(map(places.get, named, itertools.repeat(-1)), int)
    if (is_stray := rows < 0).any():
        warnings.warn(
            f"{is_stray.sum():,} of {len(named):,} rewards are for decisions that {path} does not hold, such as "
            f"{named[is_stray.argmax()]!r}. They are left out.",
            stacklevel=1,
        )
    counts, sums, *flags = (np.bincount(rows[~is_stray], each, len(ids)) for each in (None, *outcomes[~is_stray].T))
    return np.where(counts, sums, np.nan), flags[0] > 0, flags[1] > 0


def _tensors(spaces: Spaces, counts: np.ndarray, decisions: np.ndarray, texts: np.ndarray) -> tuple[Spaces, list[Any]]:
    """Returns the spaces and their tensors. Shorter lists of candidates are filled up, and get a mask."""
    groups = {count: np.flatnonzero(counts == count) for count in np.unique(counts).tolist()}
    whole = spaces if spaces.candidates is None else spaces.for_count(max(groups), masked=len(groups) > 1)
    columns = {
        (space.name, *path): np.full((len(decisions), *leaf.shape), "", object)
        if leaf.kind == "Text"
        else np.zeros((len(decisions), *leaf.shape), leaf.tensor_type) + np.clip(0, leaf.low, leaf.high)
        for space in (whole.observation, whole.action)
        for path, leaf in zip(space.paths, space.leaves, strict=True)
    }
    for count, places in groups.items():
        own = spaces.for_count(count) if count else spaces
        leaves = {(s.name, *p): leaf for s in (own.observation, own.action) for p, leaf in zip(s.paths, s.leaves)}  # noqa: B905
        kind = [(str(key), leaf.tensor_type, leaf.shape) for key, leaf in leaves.items() if leaf.kind != "Text"]
        numbers = _rows(decisions[places], np.dtype([("head", _DECISION_ROW), *kind]))
        strings = (np.array([each[index] for each in texts[places]], object) for index in itertools.count())
        for key, leaf in leaves.items():
            rows: Any = places, *map(slice, leaf.shape[:1])
            columns[key][rows] = next(strings) if leaf.kind == "Text" else numbers[str(key)]
        if whole.mask and not own.mask:
            columns["observation", *whole.observation.paths[whole.mask.index]][places, :count] = 1
    return whole, list(columns.values())


def _read_files(path: Path, max_bytes: int) -> tuple[Spaces | None, np.ndarray, np.ndarray]:
    """Returns the spaces, and the bytes of each decision and of each reward. A record that was copied counts once."""
    files = log.read_files(path, log.DECISIONS, FORMAT_VERSION, max_bytes, _payloads)
    deciding = [file for file in files if any(each.startswith(b"D") for each in file.records)]
    for file in deciding:
        log.check_alike(deciding[0], file)
    records = np.fromiter(dict.fromkeys(itertools.chain(*(file.records for file in files))), object)
    is_reward = _rows(records, np.dtype("S1")) == b"R"
    return deciding[0].spaces if deciding else None, records[~is_reward], records[is_reward]


def _payloads(file: log.File, content: bytes, place: int) -> list[bytes]:
    """Returns the whole records. Damage costs only those that it hit, and a last one that was cut off is none."""
    payloads, is_damaged, last = [], False, len(content.rstrip(b"\0"))
    unpack, framing = _FRAME.unpack_from, _FRAME.size
    while 0 <= place <= last - framing:
        mark, size, checksum = unpack(content, place)
        end = place + framing + size
        if mark == _MARK and zlib.crc32(payload := content[end - size : end]) == checksum:
            payloads.append(payload)
            place = end
        else:
            place = content.find(_MARK, place + 1)
            is_damaged |= place >= 0 or mark != _MARK or end <= last
    if is_damaged:
        warnings.warn(f"{file.path} has damaged records, which were left out.", stacklevel=1)
    return payloads
