"""Keeping the best agent of a run."""

import inspect
import math
import os
import warnings
from pathlib import Path
from typing import Any

import keras

from tfrl.envs.opening import open_envs
from tfrl.episodes.episodes import as_episodes
from tfrl.errors import ExportError, InputError, suggest
from tfrl.export.request import Request
from tfrl.internal import internal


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


class KeepBest(keras.callbacks.Callback):
    """Calls `keep` after each epoch whose figure is the highest so far.

    Attributes:
        best: That figure.
    """

    keeps_ties = False

    def __init__(self, monitor: str = "val_episode_return") -> None:
        super().__init__()
        self.monitor = monitor
        self.best = -math.inf

    def on_train_begin(self, logs: dict[str, float] | None = None) -> None:
        if self.monitor == "val_episode_return" and not self.params["validates"]:
            raise InputError(f"{type(self).__name__} follows val_episode_return. Give fit a validation_env.")

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        if (figure := monitored(self, self.monitor, logs)) is not None:
            score = self.score(figure)
            if (score > self.best or (self.keeps_ties and score == self.best)) and self.keep():
                self.best = score

    @internal
    def score(self, figure: float) -> float:
        """Returns what must rise."""
        return figure

    @internal
    def keep(self) -> bool:
        """Returns whether it did."""
        raise NotImplementedError


class ExportBest(KeepBest):
    """Exports the policy whenever validation improves, so that a server which polls the folder follows training.

    An export that fails its check is a warning, and training goes on.

    Args:
        path: A folder, which gets a new version each time, or a file, which is replaced.
        monitor: The figure that must rise.
        **options: The keywords of `agent.export`.

    Attributes:
        best: The figure of the latest export.
        paths: Everything that was written.
    """

    def __init__(self, path: str | os.PathLike[str], *, monitor: str = "val_episode_return", **options: Any) -> None:
        super().__init__(monitor)
        self._verbose = options.pop("verbose", False)
        for name in options.keys() - (known := inspect.signature(Request).parameters.keys() - {"path"}):
            raise InputError(f"ExportBest has no argument {name!r}. {suggest(name, known)}")
        self._request = Request(path, **options)
        self._path, self._options = path, options
        self.paths: list[Path] = []

    def on_train_begin(self, logs: dict[str, float] | None = None) -> None:
        super().on_train_begin(logs)
        # So that bad arguments fail now, not after the first epoch.
        if self._request.calibration is not None:
            as_episodes(self._request.calibration, self.model.spaces)
        if self._request.validation_env is not None:
            with open_envs(self._request.validation_env, spaces=self.model.spaces):
                pass

    @internal
    def keep(self) -> bool:
        try:
            self.paths.append(self.model.export(self._path, verbose=self._verbose, **self._options))
        except ExportError as error:
            warnings.warn(f"The policy after {self.model.env_steps:,} steps was not exported. {error}", stacklevel=1)
            return False
        return True
