"""What a search has done so far, and the folder that keeps it."""

import contextlib
import dataclasses
import itertools
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from tfrl.core import InputError, check_version
from tfrl.core.files import staged
from tfrl.tuning.scoring import Scoring

FORMAT_VERSION = 1
RECORD, SETTINGS = "tuning.json", "settings.toml"


@dataclasses.dataclass
class Trial:
    """One training run. It has a `score` if it finished, an `error` if it failed, and neither if it was pruned."""

    number: int
    settings: dict[str, float]
    seed: int
    steps: int = 0
    halfway_score: float | None = None
    score: float | None = None
    episode_length: float | None = None
    error: str | None = None

    def rank(self) -> float:
        return -math.inf if self.score is None else self.score

    def __str__(self) -> str:
        outcome = f"failed: {self.error}" if self.error else f"was pruned after {self.steps:,} steps"
        if self.score is not None:
            outcome = f"scored {self.score:.5g}, length {self.episode_length:.0f}, after {self.steps:,} steps"
        settings = ", ".join(f"{name}={value}" for name, value in self.settings.items())
        return f"Trial {self.number} ({settings or 'the defaults'}) on seed {self.seed} {outcome}"


@dataclasses.dataclass
class Study:
    """The content of `tuning.json`, which docs/formats.md describes. It has only the trials that have ended."""

    command: dict[str, Any]
    scoring: Scoring
    trial_seconds: float
    search_seconds: float
    spent_seconds: float = 0.0
    trials: list[Trial] = dataclasses.field(default_factory=list)
    confirmations: list[Trial] = dataclasses.field(default_factory=list)

    def save(self, folder: Path) -> None:
        with staged(folder / RECORD) as draft:
            draft.write_text(json.dumps({"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}, indent=1))

    @classmethod
    def load(cls, folder: Path) -> "Study":
        try:
            content = json.loads((folder / RECORD).read_text("utf-8-sig"))
            check_version(str(folder / RECORD), content.pop("format_version"), FORMAT_VERSION)
            trials = {key: [Trial(**each) for each in content[key]] for key in ("trials", "confirmations")}
            return cls(**content | trials | {"scoring": Scoring(**content["scoring"])})
        except InputError:
            raise
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{folder / RECORD} is not as tfrl wrote it. Delete it, or give another out.") from error


@contextlib.contextmanager
def claimed(out: Path | None, new: Study) -> Iterator[tuple[Path, Study]]:
    """Yields a locked folder and its study. Without `out`, that is the same command's unfinished one, or a new one."""
    stem = re.sub(r"[^\w.-]+", "-", f"{new.command['algorithm']}-{new.command['env']}-tuning")
    unfinished = [
        each.parent for each in Path("runs").glob(f"{stem}-*/{RECORD}") if not each.with_name(SETTINGS).exists()
    ]
    unused = itertools.filterfalse(Path.exists, (Path("runs", f"{stem}-{number}") for number in itertools.count(1)))
    for folder in [out] if out else itertools.chain(sorted(unfinished), unused):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(folder / ".lock").acquire(timeout=0)
        except filelock.Timeout:
            obstacle = "is in use by a run that is still going"
            continue
        with lock:
            study = Study.load(folder) if (folder / RECORD).exists() else new
            changed = [name for name, value in new.command.items() if study.command.get(name, value) != value]
            if changed:
                obstacle = f"holds a search whose {changed[0]} was {study.command[changed[0]]!r}"
            elif study is new and (folder / SETTINGS).exists():
                obstacle = f"already holds a {SETTINGS}"
            else:
                yield folder, study
                return
    raise InputError(f"{folder} {obstacle}. Give another folder as out.")
