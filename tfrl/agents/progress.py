"""What `fit` prints."""

import shutil
import sys
import time
from collections.abc import Sequence

import keras
from tqdm import tqdm

from tfrl.core import InputError
from tfrl.learners.loop import Position

_BAR = "{percentage:3.0f}%|{bar}| {n:,}/{total:,} steps{postfix}"
_NOTEBOOK_COLUMNS = 130


class Progress(keras.callbacks.Callback):
    """A bar with steps, return, episode length and time left, or one line an epoch."""

    def __init__(self, verbose: int | str, info_keys: Sequence[str], position: Position) -> None:
        super().__init__()
        if verbose == "auto":
            verbose = 1 if sys.stdout.isatty() or "ipykernel" in sys.modules else 2
        if verbose not in (0, 1, 2):
            raise InputError(f"verbose is {verbose!r}, but must be 0, 1, 2 or 'auto'.")
        self.verbose, self._info_keys, self._position = verbose, info_keys, position
        self._bar: tqdm | None = None
        self._validated = ""

    def plan(self, ends: Sequence[int]) -> None:
        """Takes the steps at which epochs end, once a backup has said how many are done, perhaps of a shorter run."""
        total, self._epochs = ends[-1], self._position.epoch + sum(end > self._position.steps for end in ends)
        self._total, self._done, self._untimed = total, self._position.steps, 0
        if self.verbose == 1 and self._done < total and not self._position.stopped:
            columns, rows = shutil.get_terminal_size()  # tqdm draws nothing where a terminal reports a size of 0.
            self._bar = tqdm(
                total=total,
                initial=self._done,
                bar_format=_BAR,
                file=sys.stdout,
                postfix="starting",
                ncols=columns - 1 if sys.stdout.isatty() else _NOTEBOOK_COLUMNS,
                nrows=rows,
            )

    def on_train_batch_end(self, batch: int, logs: dict[str, float]) -> None:
        steps = min(self._position.steps, self._total) - self._done
        if not self._untimed:  # The first update holds the compilation, which says nothing of the time left.
            self._started, self._untimed = time.perf_counter(), self._done + steps
        self._done += steps
        if self._bar is not None:
            self._bar.set_postfix_str(self._status(logs), refresh=False)
            self._bar.update(steps)

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        if logs.keys() & {"val_episode_return", "val_estimated_return", "val_loss"}:
            self._validated = f", validation {self._headline(logs, 'val_')}"
        if self._bar is not None:
            self._bar.set_postfix_str(self._status(logs))
        elif self.verbose:
            print(f"Epoch {epoch + 1}/{self._epochs}: {self._done:,}/{self._total:,} steps, {self._status(logs)}")
            self._validated = ""

    def _status(self, logs: dict[str, float]) -> str:
        left = "?" if self._done < self._total else "00:00"
        if timed := self._done - self._untimed:
            left = tqdm.format_interval((time.perf_counter() - self._started) * (self._total - self._done) / timed)
        return f"{self._headline(logs, '')}{self._validated}, {left} left"

    def _headline(self, logs: dict[str, float], prefix: str) -> str:
        """Returns the return, any cost, training's episode length and the `info_keys`, or with no env the loss."""
        if f"{prefix}episode_return" not in logs:
            names = [name for name in ("estimated_return", "loss", "accuracy") if prefix + name in logs]
            return ", ".join(f"{name.replace('_', ' ')} {logs[prefix + name]:.4g}" for name in names)
        figures = {name: logs[key] for name in ("return", "cost") if (key := f"{prefix}episode_{name}") in logs}
        figures |= {f"last {key}" if key in figures else key: logs[prefix + key] for key in self._info_keys}
        first, *others = (f"{name} {value:.{1 if abs(value) >= 10 else 2}f}" for name, value in figures.items())
        return ", ".join([first, *([] if prefix else [f"length {logs['episode_length']:.0f}"]), *others])

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
