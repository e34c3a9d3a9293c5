"""What a search has done so far, and the folder that keeps it."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfrl.core import folders
from tfrl.tuning.scoring import Scoring

FORMAT_VERSION = 1
RECORD = "tuning.json"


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
        folders.write_json(folder / RECORD, {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)})

    @classmethod
    def from_json(cls, content: Any) -> "Study":
        trials = {key: [Trial(**each) for each in content[key]] for key in ("trials", "confirmations")}
        return cls(**content | trials | {"scoring": Scoring(**content["scoring"])})


@contextlib.contextmanager
def claimed(out: Path | None, new: Study) -> Iterator[tuple[Path, Study]]:
    """Yields a locked folder and its study. Without `out`, that is the same command's unfinished one, or a new one."""

    def study_in(folder: Path) -> Study:
        path = folder / RECORD
        return folders.read_json(path, FORMAT_VERSION, Study.from_json) if path.exists() else new

    def obstacle(folder: Path) -> str | None:
        if (folder / folders.SETTINGS).exists() and not (out and (folder / RECORD).exists()):
            return f"already holds a {folders.SETTINGS}"
        for name in folders.changed(earlier := study_in(folder).command, new.command):
            return f"holds a search whose {name} was {earlier[name]!r}"
        return None

    name = f"{new.command['algorithm']}-{new.command['env']}-tuning"
    with folders.claimed(out, name, lambda folder: (folder / RECORD).exists(), obstacle) as folder:
        yield folder, study_in(folder)
