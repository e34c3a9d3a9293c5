"""What `tfrl train` writes besides the exports."""

import math
from pathlib import Path

import keras
from matplotlib.figure import Figure

from tfrl.callbacks.best import KeepBest
from tfrl.files import staged


class Announce(keras.callbacks.Callback):
    """Names the run once any backup has been read, which may bring its seed."""

    def __init__(self, env: str, folder: Path, *, is_new: bool) -> None:
        super().__init__()
        self._env, self._folder, self._is_new = env, folder, is_new

    def on_train_begin(self, logs: dict[str, float] | None = None) -> None:
        self.title = f"{type(self.model).__name__} on {self._env}, seed {self.model.seed}"
        start = "Training" if self._is_new else f"Going on from step {self.model.env_steps:,} with"
        print(f"{start} {self.title}, into {self._folder}", flush=True)


class SaveBest(KeepBest):
    """Saves the agent that validates best. Unlike `ModelCheckpoint` it prefers the later of equals.

    Many tasks have a top score, and the first policy to reach it in a few episodes is the least sure to do so again.
    """

    _keeps_ties = True

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    def on_train_batch_end(self, batch: int, logs: dict[str, float]) -> None:
        if not math.isfinite(logs["loss"]):
            raise FloatingPointError(f"Training has diverged: the loss is {logs['loss']}. Try a lower learning_rate.")

    def _keep(self) -> bool:
        self.model.save(self._path)
        return True


def draw_curve(history: dict[str, list[float]], title: str, path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for key, label in {
        "episode_return": "training (sampled actions)",
        "val_episode_return": "validation (greedy)",
    }.items():
        if key in history:
            axes.plot(history["env_steps"], history[key], ".-", label=label)
    axes.set_title(title, parse_math=False)
    axes.set(xlabel="env steps", ylabel="mean episode return")
    axes.grid(alpha=0.3)
    axes.legend()
    with staged(path) as draft:
        figure.savefig(draft, dpi=120)
