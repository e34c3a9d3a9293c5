"""A replay buffer on disk, as files that each hold some consecutive steps and are written only once."""

import uuid
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.core.files import staged
from tfrl.replay.buffer import Replay

PATTERN = "replay-*.npz"
_MOST_BYTES = 2**26
"""Of one file's observations, before equal frames are shared."""


class Journal:
    """The files in which a backup keeps one buffer.

    Attributes:
        entries: For each file, its name, the lifetime number of its first step, and that of the one after its last.
    """

    def __init__(self, folder: Path, replay: Replay) -> None:
        self._folder, self._replay = folder, replay
        self.entries: list[Any] = []
        self._generation = replay.generation

    def extend(self) -> None:
        """Writes the steps that are new, and forgets the files whose steps have all been overwritten."""
        replay = self._replay
        oldest = replay.added - len(replay)
        entries = [entry for entry in self.entries if entry[2] > oldest and self._generation == replay.generation]
        size = max(1, _MOST_BYTES // (2 * replay.spaces.observation.nbytes))
        for first in range(max([oldest, *(entry[2] for entry in entries)]), replay.added, size):
            entries.append([PATTERN.replace("*", uuid.uuid4().hex), first, min(first + size, replay.added)])
            arrays: dict[str, Any] = replay.dump(*entries[-1][1:])
            with staged(self._folder / entries[-1][0]) as draft:
                np.savez(draft, **arrays)
        self.entries, self._generation = entries, replay.generation

    def restore(self, entries: list[Any]) -> None:
        self._replay.clear()
        for name, first, stop in entries:
            with np.load(self._folder / Path(name).name, allow_pickle=False) as arrays:
                self._replay.restore(first, stop, dict(arrays))
        self.entries, self._generation = entries, self._replay.generation
