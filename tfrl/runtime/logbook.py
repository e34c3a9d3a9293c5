"""Writing an actor's log, in the formats of `tfrl.episodes.log` and `tfrl.episodes.decisions`."""

import contextlib
import dataclasses
import errno
import io
import math
import os
import struct
import threading
import time
import uuid
import warnings
import weakref
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.core import InputError, Nest, Spaces
from tfrl.core.files import NO_ROOM
from tfrl.core.leaf import LARGEST_VALUE
from tfrl.episodes import decisions, log

MOST_BYTES, MOST_SECONDS = 32 * 2**20, 3600
"""A file is finished at this size or age. From half of either, it is finished as soon as an episode begins."""
_ATTEMPTS = 10
"""How many new files a step tries, since a job may take one away before the step is in it."""
_HEAD = struct.Struct("<qI???dfq")
"""The fields of `log.record_type` before the tensors."""


@dataclasses.dataclass(slots=True)
class _Step:
    """A logged step that may still get a reward, and where it was last written."""

    number: int
    is_first: bool
    log_prob: float
    model_version: int
    tensors: bytes
    reward: float = math.nan
    terminated: bool = False
    truncated: bool = False
    revision: int = 0
    place: "_Place | None" = None


class _LogFile:
    """A new file in a log's folder. Nothing is buffered, so a step that has been written outlasts the process.

    Attributes:
        finish: Closes the file and gives it its final name. That also happens when it is dropped, or Python exits.
    """

    def __init__(self, folder: Path, suffix: str, header: bytes, record_size: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{uuid.uuid4().hex[:12]}{suffix}{log.OPEN}"
        self._path, self._file = os.fsencode(path), path.open("xb", buffering=0)
        self.finish = weakref.finalize(self, _finish, self._file, path, len(header) + record_size, os.getpid())
        self._opened, self._size = time.monotonic(), len(header)
        self._write_whole(header)
        _finish_abandoned_files(folder, now=os.fstat(self._file.fileno()).st_mtime)  # A file server has its own clock.

    def write(self, record: bytes, share: float, earlier: "_Place | None") -> "_Place | None":
        """Writes a record over its earlier revision if that is in this file, or else at the end. Returns where it is.

        Returns None if the file has been moved, deleted or emptied, or has passed this share of its size or age.
        """
        # A call of stat would tell both, but makes Linux update the file's times on the disk at every write.
        if not os.access(self._path, os.F_OK) or self._file.seek(0, os.SEEK_END) != self._size:
            return None
        if earlier and earlier[0] is self:
            offset = self._file.seek(earlier[1])
        elif self._size < share * MOST_BYTES and time.monotonic() - self._opened < share * MOST_SECONDS:
            offset, self._size = self._size, self._size + len(record)
        else:
            return None
        self._write_whole(record)
        return self, offset

    def _write_whole(self, content: bytes) -> None:
        if self._file.write(content) < len(content):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


_Place = tuple[_LogFile, int]
"""A record's file, and its offset there."""


def _finish(file: io.FileIO, path: Path, least_size: int, process: int) -> None:
    """Closes a file, and renames it or deletes it if it has no step. A forked child leaves that to its parent."""
    with contextlib.suppress(OSError):
        file.close()
        if os.getpid() == process:
            if path.stat().st_size < least_size:
                path.unlink()
            else:
                path.rename(path.with_suffix(""))


def _finish_abandoned_files(folder: Path, now: float) -> None:
    """Renames the files that killed processes have left open. An actor that was only idle begins another."""
    for path in [*folder.glob(f"*{log.STEPS}{log.OPEN}"), *folder.glob(f"*{log.DECISIONS}{log.OPEN}")]:
        with contextlib.suppress(OSError):
            if now - path.stat().st_mtime > MOST_SECONDS:
                path.rename(path.with_suffix(""))


class _ThreadState(threading.local):
    latest: _Step | None = None
    has_sparse_rewards = False


class _Writer:
    """The files of one kind that an actor writes. Threads may share it, and each process and copy has its own files.

    A write that fails is a warning, since the machine must go on, and the next one tries a new file.
    """

    SUFFIX: str
    VERSION: int
    _record_size = 1
    """The least size of a record."""

    def __init__(self, folder: Path, spaces: Spaces) -> None:
        if folder.is_file():
            raise InputError(f"log is {folder}, which is a file. Give a folder.")
        self._folder, self._spaces = folder.absolute(), spaces
        self._leaves = [*spaces.observation.leaves, *spaces.action.leaves]
        self._become_new_writer()

    def __reduce__(self) -> Any:
        return type(self), (self._folder, self._spaces)

    def _become_new_writer(self) -> None:
        self._file: _LogFile | None = None
        self._lock, self._is_failing = threading.RLock(), False
        self._header = log.header(self._spaces, uuid.uuid4().hex, self.VERSION)
        self._seed, self._process = zlib.crc32(self._header), os.getpid()

    def _own_lock(self) -> contextlib.AbstractContextManager[Any]:
        """Returns the lock. A forked child first gives up its parent's, and its parent's file and steps."""
        if self._process != os.getpid():
            self._become_new_writer()
        return self._lock

    def _content(self, tensors: list[np.ndarray], *, with_codes: bool) -> bytes:
        """Returns the bytes of an observation's leaves and then an action's."""
        content = b""
        for place, leaf in enumerate(self._leaves):
            if (tensor := tensors[place]).dtype != leaf.tensor_type:  # An action that was scaled from int8.
                tensor = leaf.from_tensor(tensor).astype(leaf.tensor_type)
            if with_codes or leaf.kind != "Text":
                content += tensor.tobytes()
        return content

    def _put(self, record: bytes, share: float, earlier: _Place | None = None) -> _Place | None:
        """Calls `write` of the present file, or of a new one if that takes no more. Returns None if it failed."""
        try:
            if self._file and (place := self._file.write(record, share, earlier)):
                return place
            for _ in range(_ATTEMPTS):
                if place := self._begin_file().write(record, share, None):
                    self._is_failing = False
                    return place
            raise OSError("Each new file is taken away at once.")
        except OSError as error:
            self._note_failure(error)
            return None

    def _begin_file(self) -> _LogFile:
        self._finish_file()
        self._file = _LogFile(self._folder, self.SUFFIX, self._header, self._record_size)
        return self._file

    def _finish_file(self) -> None:
        if self._file:
            self._file.finish()
        self._file = None

    def _note_failure(self, error: OSError) -> None:
        """Finishes the file, so that a job can take it away to make room, and warns at the first of some failures."""
        self._finish_file()
        was_failing, self._is_failing = self._is_failing, True
        if not was_failing:
            when = time.strftime("%Y-%m-%d %H:%M:%S")  # Python shows a warning with the same text only once.
            warnings.warn(f"Steps are missing from the log in {self._folder} from {when} on: {error}", stacklevel=1)


def new_id() -> str:
    return f"d{os.urandom(16).hex()[1:]}"


class DecisionLog(_Writer):
    """What `decide` and a `reward` with an id write. Each record is in the file before the call returns."""

    SUFFIX, VERSION = log.DECISIONS, decisions.FORMAT_VERSION
    has_decisions = False

    def add_decision(
        self,
        spaces: Spaces,
        observation: Nest,
        tensors: list[np.ndarray],
        id: str,
        log_prob: float,
        version: int,
        session: str | None,
    ) -> None:
        """Logs a decision in the spaces for its number of candidates. `tensors` are as for `Logbook.add_step`."""
        space, own = spaces.observation, self._spaces.observation
        if space.paths != own.paths:  # A newer version on a server may have its keys in another order.
            tensors = [*own.flatten(space.unflatten(tensors)), *tensors[len(own.leaves) :]]
        parts = zip(own.leaves, own.flatten(observation), strict=True)
        strings = [leaf.as_member(part).tolist() for leaf, part in parts if leaf.kind == "Text"]
        count = 0 if spaces.candidates is None else int(spaces.action.leaves[0].high) + 1
        content, self.has_decisions = self._content(tensors, with_codes=False), True
        self._append(decisions.decision_record(id, log_prob, version, count, content, session, strings))

    def add_outcome(self, id: Any, reward: Any, terminated: bool, truncated: bool) -> None:
        if not isinstance(id, str) or not decisions.ID.fullmatch(id):
            raise InputError(f"id is {id!r}, but must be the string decision.id, from what decide returned.")
        outcome = decisions.Outcome(id, _as_number(reward), bool(terminated), bool(truncated))
        self._append(decisions.reward_record(new_id(), outcome))

    def _append(self, record: bytes) -> None:
        with self._own_lock():
            self._put(record, 0.5)


class Logbook(_Writer):
    """What `act` and a `reward` without an id write.

    A reader leaves out a last step that still waits for its reward. So a step that follows a rewarded one is written
    only with its own reward, or when the next begins: that halves the writes, and a killed process loses no more.

    Attributes:
        has_ended: Whether the latest step's outcome ended its episode.
    """

    SUFFIX, VERSION = log.STEPS, log.FORMAT_VERSION

    def __init__(self, folder: Path, spaces: Spaces) -> None:
        super().__init__(folder, spaces)
        self._record_size = log.record_type(spaces).itemsize
        # A greedy choice is certain, but a greedy Box has no density.
        self._greedy_log_prob = math.nan if any(leaf.kind == "Box" for leaf in spaces.action.leaves) else 0.0
        try:
            self._begin_file()
        except OSError as error:
            if error.errno not in NO_ROOM:  # Such as a folder that may not be written to, which waiting does not mend.
                raise
            self._note_failure(error)

    def _become_new_writer(self) -> None:
        self._thread, self._is_first, self.has_ended = _ThreadState(), True, False
        self._latest: _Step | None = None
        self._is_shared = self._has_sparse_rewards = False
        super()._become_new_writer()

    @property
    def has_steps(self) -> bool:
        return self._latest is not None

    def begin_episode(self) -> None:
        """Truncates the present episode."""
        with self._own_lock():
            step = self._latest
            if step and not self._is_first and math.isnan(step.reward):  # A reader would take it for unfinished.
                step.truncated = True
                self._write(step)
            self._is_first, self.has_ended = True, False

    def add_step(self, tensors: list[np.ndarray], log_prob: float | None, model_version: int) -> None:
        """Logs a step from its observation's leaves and then its action's. A greedy one has no `log_prob`."""
        content = self._content(tensors, with_codes=True)
        log_prob = self._greedy_log_prob if log_prob is None else log_prob
        with self._own_lock():
            if (earlier := self._thread.latest) is not (last := self._latest):
                self._is_shared = True
            if earlier and math.isnan(earlier.reward):  # A warm-up says nothing of the threads that start after it.
                self._thread.has_sparse_rewards, self._has_sparse_rewards = True, self._is_shared
            if last and not last.place:
                self._write(last)
            step = _Step(last.number + 1 if last else 0, self._is_first, log_prob, model_version, content)
            self._latest = self._thread.latest = step
            self._is_first = self.has_ended = False
            if not last or math.isnan(last.reward):
                self._write(step)

    def add_outcome(self, reward: Any, terminated: bool, truncated: bool) -> None:
        """Adds to the latest step. While every step gets a reward, a thread's own waiting step comes before that."""
        value, terminated, truncated = _as_number(reward), bool(terminated), bool(truncated)
        with self._own_lock():
            step = self._thread.latest
            if not step or not math.isnan(step.reward) or self._has_sparse_rewards or self._thread.has_sparse_rewards:
                step = self._latest
            if not step:
                raise InputError("reward belongs to the latest call of act, but there has been none. Call act first.")
            if not math.isnan(step.reward) and abs(value := value + step.reward) >= LARGEST_VALUE:
                raise InputError(f"This step's rewards add up to {value:g}, but must stay below {LARGEST_VALUE:g}.")
            step.reward = value
            if terminated or truncated:
                step.terminated |= terminated
                step.truncated |= truncated
                self.has_ended |= step is self._latest and not self._is_first
            self._write(step)

    def _write(self, step: _Step) -> None:
        """Writes a step's next revision. If that fails, it is tried once more when the next step begins."""
        step.revision += 1
        flags = step.is_first, step.terminated, step.truncated
        record = _HEAD.pack(step.number, step.revision, *flags, step.reward, step.log_prob, step.model_version)
        record += step.tensors
        record += zlib.crc32(record, self._seed).to_bytes(4, "little")
        step.place = self._put(record, 0.5 if step.is_first else 1, step.place)


def _as_number(reward: Any) -> float:
    value = reward
    if not isinstance(reward, (float, int)):
        array = np.asarray(reward)
        value = array.item() if array.size == 1 and array.dtype.kind in "biuf" else math.nan
    if not abs(value) < LARGEST_VALUE:
        raise InputError(f"reward is {reward!r}, but must be one finite number, below {LARGEST_VALUE:g} in size.")
    return float(value)
