"""The callbacks with which `tfrl train` fills its folder."""

import math
from pathlib import Path
from typing import Any

import keras

import tfrl
from tfrl.callbacks.best import OVER_LIMIT, KeepBest
from tfrl.cli.run_folder import has_backup
from tfrl.core import settings_file
from tfrl.core.folders import SETTINGS
from tfrl.runtime import Actor

_HELD_OUT = "estimated_return", "estimated_low", "estimated_high", "logged_return", "loss", "accuracy", "action_error"


class Announce(keras.callbacks.Callback):
    """Prints and saves the settings once any backup has been read, which may bring the seed."""

    def __init__(self, folder: Path, keys: dict[str, Any], run: dict[str, Any]) -> None:
        super().__init__()
        self._folder, self._keys, self._run = folder, keys, run
        self._is_new = not has_backup(folder)

    def on_train_begin(self, logs: dict[str, float] | None = None) -> None:
        agent = self.model
        settings_file.save(self._folder / SETTINGS, self._keys | {"seed": agent.seed}, self._run)
        start = "Training" if self._is_new else f"Going on from step {agent.env_steps:,} with"
        print(f"{start} {type(agent).__name__} on {self._run['env']}, seed {agent.seed}, into {self._folder}")
        print(*(f"  {key} = {value}" for key, value in self._keys.items() if key != "seed"), sep="\n", flush=True)


class SaveBest(KeepBest):
    """Saves the agent that validates best. Unlike `ModelCheckpoint` it prefers the later of equals.

    Many tasks have a top score, and the first policy to reach it in a few episodes is the least sure to do so again.
    """

    keeps_ties = True

    def __init__(self, path: Path, monitor: str = "val_episode_return") -> None:
        super().__init__(path, monitor)

    def score(self, figure: float) -> float:
        """A policy that the log cannot judge is kept only until one comes that it can."""
        return -math.inf if math.isnan(figure) else super().score(figure)

    def is_over_limit(self) -> bool:
        return bool(self.model.cost_rule().limit) and (self.standing() or self.best) <= OVER_LIMIT

    def summary(self, history: dict[str, list[float]], steps: int) -> str:
        """Describes the agent that was kept after so many steps."""
        score, limit = self.standing() or self.best, self.model.cost_rule().limit
        if self.is_over_limit():
            return (
                f"No epoch met the cost limit of {limit:g}. The agent with the lowest cost was kept: "
                f"{limit * score / OVER_LIMIT:.4g} an episode, after {steps:,} steps"
            )
        if self.monitor == "val_episode_return":
            costs = dict(zip(history["env_steps"], history.get("val_episode_cost", ()), strict=False))
            cost = f", at a cost of {costs[steps]:.4g}" if steps in costs else ""
            return (
                f"Best validation return{' within the limit' * bool(limit)}: {score:.1f}{cost}, after {steps:,} steps"
            )
        if self.monitor == "env_steps":
            return "Nothing was held out, so the last epoch was kept."
        if self.best == -math.inf:
            return (
                "The last epoch was kept, since the held-out log is too short or does not cover the policy. "
                "Try a larger --validation-split or a lower --max-episode-steps."
            )
        epoch = history["env_steps"].index(steps)
        shown = [name for name in _HELD_OUT if f"val_{name}" in history]
        figures = (f"{name.replace('_', ' ')} {history[f'val_{name}'][epoch]:.4g}" for name in shown)
        return f"Best on the held-out log, after epoch {epoch + 1}: {', '.join(figures)}"

    def on_train_batch_end(self, batch: int, logs: dict[str, float]) -> None:
        if not math.isfinite(logs["loss"]):
            raise FloatingPointError(f"Training has diverged: the loss is {logs['loss']}. Try a lower learning_rate.")

    def kept(self) -> Actor:
        """A run that was killed just before its backup has saved a better agent than the backup knows of."""
        return tfrl.load(self.path)

    def keep(self, score: float) -> bool:
        self.model.save(self.path)
        return True
