"""Keeping the best agent of a run."""

import inspect
import json
import math
import os
import warnings
from pathlib import Path
from typing import Any

import keras

from tfrl import runtime
from tfrl.agents.validation import ComparingCallback
from tfrl.core import ExportError, InputError, check_version, internal, suggest
from tfrl.core.files import staged
from tfrl.envs.factory import open_envs
from tfrl.episodes.episodes import as_episodes
from tfrl.export.exporter import Exporter
from tfrl.runtime import Actor
from tfrl.runtime.loading import checksum

FORMAT_VERSION = 1
_RETURN = "val_episode_return"
OVER_LIMIT = -1e30
"""The score of a policy that is over the limit is this times its cost's share of the limit."""
_NOTE = "best.json"
"""Has the score of an export, where a later run cannot find that out by playing it."""


def monitored(callback: keras.callbacks.Callback, monitor: str, logs: dict[str, float]) -> float | None:
    """Returns an epoch's figure, or None where it says nothing yet."""
    validated = any(name.startswith("val_") for name in logs)
    if monitor.startswith("val_") and not validated and callback.params["scores"]:
        return None
    if monitor not in logs:
        advice = (
            "Give fit a validation_env." if monitor.startswith("val_") and not validated else suggest(monitor, logs)
        )
        raise InputError(f"monitor is {monitor!r}, which the epoch did not log. {advice}")
    # Until an episode has ended, `episode_return` is that of unfinished ones.
    return logs[monitor] if monitor.startswith("val_") or logs.get("episodes", 1) else None


def share_of_limit(callback: keras.callbacks.Callback, monitor: str, logs: dict[str, float]) -> float:
    """Returns the cost of the episodes that the monitored figure comes from, over any `cost_limit`. Without one, 0."""
    limit, name = callback.model.cost_rule().limit, "val_episode_cost" if monitor.startswith("val_") else "episode_cost"
    return 0.0 if limit is None else logs.get(name, logs.get("episode_cost", 0.0)) / limit


class KeepBest(ComparingCallback):
    """Calls `keep` after each epoch whose figure is the best so far, unless the path already holds a better policy.

    A policy that is over the agent's `cost_limit` ranks below all that are within it, and the lower the more it costs.

    Attributes:
        best: That figure's `score`.
    """

    keeps_ties = False

    def __init__(self, path: Path, monitor: str) -> None:
        super().__init__()
        self.path, self.monitor, self.best = path, monitor, -math.inf
        self._known: dict[int | None, float | None] = {None: -math.inf}

    def on_train_begin(self, logs: dict[str, float] | None = None) -> None:
        if self.monitor == _RETURN and not self.params["validates"]:
            raise InputError(f"{type(self).__name__} follows val_episode_return. Give fit a validation_env.")

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        if monitored(self, self.monitor, logs) is None:
            return
        score = self._ranked(logs)
        if score > self.best or (self.keeps_ties and score == self.best):
            standing = self.standing()
            if (standing is None or score >= standing) and self.keep(score):
                self.best = self._known[checksum(self.path)] = score

    def _ranked(self, logs: dict[str, float]) -> float:
        share = share_of_limit(self, self.monitor, logs)
        return OVER_LIMIT * share if share > 1 else self.score(logs[self.monitor])

    @internal
    def score(self, figure: float) -> float:
        """Returns what must rise."""
        return -figure if self.monitor.endswith(("loss", "error")) else figure

    @internal
    def standing(self) -> float | None:
        """Returns the score of the policy at the path, which another run may have left, or None if it is unknown."""
        if (key := checksum(self.path)) not in self._known:
            self._known[key] = self.judge()
        return self._known[key]

    @internal
    def judge(self) -> float | None:
        """Lets that policy play this run's validation episodes, since the other run's may have been easier."""
        return self._ranked(self.scores_of(self.kept())) if self.scores_of and self.monitor == _RETURN else None

    @internal
    def kept(self) -> Actor:
        """Opens the policy at the path."""
        raise NotImplementedError

    @internal
    def keep(self, score: float) -> bool:
        """Writes the agent's policy to the path, and returns whether it did."""
        raise NotImplementedError


class ExportBest(KeepBest):
    """Exports the policy whenever validation improves, so that a server which polls the folder follows training.

    A policy that is already at the path plays the same validation episodes, and stays until an epoch does as well.
    An export that fails its check is a warning, and training goes on. A policy that is over the agent's `cost_limit`
    is never exported.

    Args:
        path: A folder, which gets a new version each time, or a file, which is replaced.
        monitor: The figure that must rise, or fall if its name ends in "loss" or "error".
        **options: The keywords of `agent.export`.

    Attributes:
        best: The figure of the latest export, negated if it must fall.
        paths: Everything that was written.
    """

    def __init__(self, path: str | os.PathLike[str], *, monitor: str = "val_episode_return", **options: Any) -> None:
        super().__init__(Path(path).expanduser(), monitor)
        self._verbose = options.pop("verbose", False)
        for name in options.keys() - (known := inspect.signature(Exporter).parameters.keys() - {"path"}):
            raise InputError(f"ExportBest has no argument {name!r}. {suggest(name, known)}")
        self._exporter = Exporter(path, **options)
        self._options = options
        self._note = self._exporter.format.sidecar(_NOTE)
        self.paths: list[Path] = []

    def on_train_begin(self, logs: dict[str, float] | None = None) -> None:
        super().on_train_begin(logs)
        # So that bad arguments fail now, not after the first epoch.
        if self._exporter.calibration is not None:
            as_episodes(self._exporter.calibration, self.model.spaces)
        if self._exporter.validation_env is not None:
            with open_envs(self._exporter.validation_env, spaces=self.model.spaces):
                pass

    def on_epoch_begin(self, epoch: int, logs: dict[str, float] | None = None) -> None:
        if self.best == -math.inf and self.standing() is None:  # Only now has a backup brought `best` back.
            raise InputError(
                f"{self.path} holds a policy whose {self.monitor} is not known, so a worse one might replace it. "
                "Give another path, move that policy away, or follow val_episode_return with a validation_env."
            )

    def on_train_end(self, logs: dict[str, float] | None = None) -> None:
        if self.best == -math.inf and checksum(self.path) is not None and self.params["verbose"]:
            print(f"{self.path} keeps its policy, since no epoch replaced it with one of as good a {self.monitor}.")

    @internal
    def judge(self) -> float | None:
        if self._can_play():
            return super().judge()
        if not self._note.exists():
            return None
        note = json.loads(self._note.read_text("utf-8"))
        check_version(str(self._note), note["format_version"], FORMAT_VERSION)
        return note["score"] if (note["monitor"], note["checksum"]) == (self.monitor, checksum(self.path)) else None

    def _can_play(self) -> bool:
        """Whether validation episodes give an export's figure."""
        return self._exporter.format.runs_here() and self.scores_of is not None and self.monitor == _RETURN

    @internal
    def kept(self) -> Actor:
        if (actor := runtime.load(self.path)).spaces != self.model.spaces:
            raise InputError(
                f"{self.path} holds a policy for {actor.spaces}, but this agent is for {self.model.spaces}. "
                "Give another path, or move that policy away."
            )
        return actor

    @internal
    def keep(self, score: float) -> bool:
        if score <= OVER_LIMIT:
            return False
        try:
            self.paths.append(self.model.export(self.path, verbose=self._verbose, **self._options))
        except ExportError as error:
            warnings.warn(f"The policy after {self.model.env_steps:,} steps was not exported. {error}", stacklevel=1)
            return False
        if not self._can_play():
            note = {"format_version": FORMAT_VERSION, "monitor": self.monitor, "checksum": checksum(self.path)}
            with staged(self._note) as draft:
                draft.write_text(json.dumps(note | {"score": float(score)}), "utf-8")
        return True
