"""The format of a log of decisions and their rewards, and its reader.

A file has one line of JSON, as in `tfrl.episodes.log`, and then records that are only ever appended. A reward is a
record of its own, which names its decision, so it may be in any file of the folder.
"""

import collections
import json
import math
import re
import struct
import time
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfrl.core import InputError, Nest, Spaces, check_version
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
_REWARD = struct.Struct("<c16s16sd??")
"""The letter R, an id of its own, the decision's id, the value, and whether it terminates or truncates the session."""


class Outcome(NamedTuple):
    """What one reward says."""

    id: str
    value: float
    terminated: bool = False
    truncated: bool = False


class _Decision(NamedTuple):
    time: int
    id: str
    log_prob: float
    model_version: int
    candidates: int
    tensors: bytes
    session: str | None
    strings: list[Any]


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
    path: Path, max_bytes: int, missing_reward: float | str | None, further: list[Outcome]
) -> dict[str, Any] | None:
    """Returns the arguments of `Episodes`, or None if there is no decision. `further` are rewards from a table."""
    spaces, decisions, outcomes = _read_files(path, max_bytes)
    if spaces is None:
        if outcomes or further:
            raise InputError(f"{path} has no decisions for its rewards. Put the .decisions files of all actors in it.")
        return None
    firsts: dict[Any, int] = {}
    for each in (decisions := sorted(decisions)):
        firsts.setdefault(each.id if each.session is None else (each.session,), len(firsts))
    keys = np.array([firsts[each.id if each.session is None else (each.session,)] for each in decisions])
    order = keys.argsort(kind="stable")
    decisions, ends = [decisions[index] for index in order], np.diff(keys[order], append=-1) != 0
    rewards, terminations, truncations = _joined(path, decisions, [*outcomes, *further])
    terminations |= [each.session is None for each in decisions]
    is_kept = ~np.isnan(rewards) if missing_reward == "skip" else np.ones(len(rewards), bool)
    if not is_kept.any():
        raise InputError(f"{path} holds no decision with a reward yet. Give rewards, or missing_reward=0.")
    if missing_reward not in (None, "skip"):
        rewards[np.isnan(rewards)] = missing_reward
    truncations = (truncations | ends | np.append(~is_kept[1:], False)) & ~terminations
    decisions = [each for each, kept in zip(decisions, is_kept, strict=True) if kept]
    spaces, observations, actions = _arrays(spaces, decisions)
    return {
        "observations": observations,
        "actions": actions,
        "rewards": rewards[is_kept],
        "terminations": terminations[is_kept],
        "truncations": truncations[is_kept],
        "log_probs": np.array([each.log_prob if math.isfinite(each.log_prob) else np.nan for each in decisions]),
        "model_versions": np.array([each.model_version for each in decisions]),
        "ids": np.array([each.id for each in decisions], object),
        "spaces": spaces,
        "action_words": spaces.action_words,
    }


def _joined(path: Path, decisions: list[_Decision], outcomes: list[Outcome]) -> tuple[np.ndarray, ...]:
    """Returns each decision's sum of rewards, or NaN for none, and its two flags."""
    places = {each.id: place for place, each in enumerate(decisions)}
    if strays := [each.id for each in outcomes if each.id not in places]:
        warnings.warn(
            f"{len(strays):,} of {len(outcomes):,} rewards are for decisions that {path} does not hold, such as "
            f"{strays[0]!r}. They are left out.",
            stacklevel=1,
        )
    known = [each for each in outcomes if each.id in places]
    rows = np.array([places[each.id] for each in known], int)
    counts, sums, *flags = (
        np.bincount(rows, [each[field] for each in known] if field else None, len(decisions)) for field in range(4)
    )
    return np.where(counts, sums, np.nan), flags[0] > 0, flags[1] > 0


def _arrays(spaces: Spaces, decisions: list[_Decision]) -> tuple[Spaces, Nest, Nest]:
    """Returns the spaces, observations and actions. Shorter lists of candidates are filled up, and get a mask."""
    groups = collections.defaultdict(list)
    for place, each in enumerate(decisions):
        groups[each.candidates].append(place)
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
        numbers = np.frombuffer(b"".join(decisions[place].tensors for place in places), kind)
        strings = zip(*(decisions[place].strings for place in places), strict=True)
        for key, leaf in leaves.items():
            values = np.array(next(strings), object) if leaf.kind == "Text" else numbers[str(key)]
            rows: Any = places, *map(slice, leaf.shape[:1])
            columns[key][rows] = values
        if whole.mask and not own.mask:
            columns["observation", *whole.observation.paths[whole.mask.index]][places, :count] = 1
    parts, count = list(columns.values()), len(whole.observation.leaves)
    pairs = zip(whole.observation.leaves, parts, strict=False)
    observations = (part if leaf.kind == "Text" else part.astype(leaf.dtype) for leaf, part in pairs)
    actions = whole.action.from_tensors(parts[count:])
    return whole, whole.observation.unflatten(observations), whole.action.unflatten(actions)


def _read_files(path: Path, max_bytes: int) -> tuple[Spaces | None, list[_Decision], list[Outcome]]:
    """Returns the spaces of the decisions, and each record once, also where a file has been copied twice."""
    first: tuple[Path, Spaces] | None = None
    decisions, outcomes = {}, {}
    for file in log.checked_paths(path, log.DECISIONS, max_bytes):
        line, _, content = log.content_of(file).partition(b"\n")
        if not content.strip(b"\0"):
            continue
        try:
            version = int((about := json.loads(line))["format_version"])
            spaces = Spaces.from_json(about["spaces"]) if version <= FORMAT_VERSION else None
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            warnings.warn(f"{file} is damaged at its start, and was left out. Copy it again. ({error!r})", stacklevel=1)
            continue
        check_version(str(file), version, FORMAT_VERSION)
        has_decisions = False
        for payload in _payloads(file, content):
            if payload.startswith(b"R"):
                _, own_id, id, *outcome = _REWARD.unpack(payload)
                outcomes[own_id] = Outcome(id.hex(), *outcome)
                continue
            _, id, when, log_prob, model_version, candidates, size = _DECISION.unpack_from(payload)
            tensors, rest = payload[_DECISION.size :][:size], json.loads(payload[_DECISION.size + size :])
            decisions[id] = _Decision(when, id.hex(), log_prob, model_version, candidates, tensors, *rest)
            has_decisions = True
        if spaces and has_decisions:
            log.check_alike(*(first := first or (file, spaces)), file, spaces)
    return first[1] if first else None, [*decisions.values()], [*outcomes.values()]


def _payloads(file: Path, content: bytes) -> Iterator[bytes]:
    """Yields the whole records. Damage costs only those that it hit, and a last one that was cut off is none."""
    place, is_damaged, last = 0, False, len(content.rstrip(b"\0"))
    while 0 <= place <= last - _FRAME.size:
        mark, size, checksum = _FRAME.unpack_from(content, place)
        end = place + _FRAME.size + size
        if mark == _MARK and zlib.crc32(payload := content[end - size : end]) == checksum:
            yield payload
            place = end
        else:
            place = content.find(_MARK, place + 1)
            is_damaged |= place >= 0 or mark != _MARK or end <= last
    if is_damaged:
        warnings.warn(f"{file} has damaged records, which were left out.", stacklevel=1)
