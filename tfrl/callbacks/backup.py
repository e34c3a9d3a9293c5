"""The callback that lets a run go on after it was killed."""

import collections
import contextlib
import itertools
import os
import re
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfrl.agents.agent import Agent
from tfrl.agents.fitting import ResumingCallback, report_epoch
from tfrl.backend import optimizers
from tfrl.callbacks import backup_folder
from tfrl.core import internal, real_number
from tfrl.envs.fingerprint import Fingerprint, common
from tfrl.learners.loop import Position

_SIGNALS = signal.SIGINT, signal.SIGTERM
_REMEMBERED = "best", "wait", "best_epoch", "best_weights", "cooldown_counter"
"""What callbacks that follow a figure keep, Keras's among them."""


class Backup(ResumingCallback):
    """Lets the same call of `fit`, run again after a kill, go on from the last backup to the same total of steps.

    It saves after each epoch, and on Ctrl-C or SIGTERM before those take effect.

    Args:
        folder: Where the backup is kept.
        every: Also saves within an epoch, once so many seconds have passed.
        keep: Whether to keep the backup when `fit` has finished. The same call then trains no further.
        any_env: Goes on from the backup even if its env, its episodes or its optimizer seem to be others.
    """

    def __init__(
        self, folder: str | os.PathLike[str], *, every: float = 600.0, keep: bool = False, any_env: bool = False
    ) -> None:
        super().__init__()
        self._path, self._every, self._keep = Path(folder).expanduser(), real_number("every", every), keep
        self._any_env = any_env

    @internal
    def prepare(self, model: Agent) -> None:
        backup_folder.take_earlier_layout(self._path, model)

    @internal
    @contextlib.contextmanager
    def guarding(
        self, others: Sequence[keras.callbacks.Callback], position: Position, traits: Callable[[], Fingerprint]
    ) -> Iterator[None]:
        agent = self.model
        self._others, self._position, self._signal = others, position, 0
        self._logs: list[tuple[int, dict[str, float]]] = []
        self._saved_at: float | None = None
        self._describe = lambda: traits() | self._optimizer_traits()
        self._traits = self._describe()
        with contextlib.closing(backup_folder.BackupFolder(self._path, agent)) as self._folder:
            self._restored, steps = self._folder.read(self._check_same_task), agent.env_steps
            with self._deferring_signals():
                try:
                    yield
                except Exception:
                    if self._restored is None and agent.env_steps == steps:
                        backup_folder.delete(self._path)  # It holds nothing, and would bar corrected settings.
                    raise
                finally:
                    # A signal to the whole process group may have ended an env's process, and with it the update.
                    if self._signal and not position.ending and self._saved_at is not None:
                        self._save()
        if not self._keep:
            backup_folder.delete(self._path)

    def on_train_begin(self, logs: dict[str, float] | None = None) -> None:
        if (run := self._restored) is None:
            self._began_at = self.model.env_steps
            self._save()
            return
        vars(self._position).update(run["position"])
        self._logs, self._began_at = run["logs"], run["began_at"]
        for path, logger in self._loggers().items():
            if logger.append and str(path) in run["log_sizes"]:
                _drop_row_after(path, run["log_sizes"][str(path)], self._position.epoch)
                logger.append_header = not path.stat().st_size
        for recorder in *(logger for logger in self._loggers().values() if not logger.append), self.model.history:
            for epoch, figures in self._logs:
                report_epoch(recorder, epoch, dict(figures))
        for name, callback in self._named_others().items():
            vars(callback).update(memory := run["callbacks"].get(name, {}))
            if memory.get("best_weights"):
                callback.best_weights = list(map(np.array, memory["best_weights"]))
        self._saved_at = time.monotonic()

    def on_train_batch_end(self, batch: int, logs: dict[str, float]) -> None:
        if self._position.ending:
            return
        self._obey_signal()
        if time.monotonic() - (self._saved_at or 0) >= self._every:
            self._save()

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        self._logs.append((epoch, dict(logs)))
        vars(self._position).update(epoch=epoch + 1, ending=False, stopped=self.model.stop_training)
        self._obey_signal()
        self._save()

    def _check_same_task(self, run: dict[str, Any]) -> None:
        if not self._any_env and (theirs := run["traits"]):
            self._traits = {name: value for name, value in self._traits.items() if name in theirs}
            advice = " If it is the same run, Backup(any_env=True) goes on from it."
            backup_folder.check_same(self._path, self._traits, theirs, advice)

    def _optimizer_traits(self) -> Fingerprint:
        """Describes the optimizer. The default one's rate is a setting, and is compared with the other settings."""
        optimizer, has_own_rate = self.model.optimizer, self.model.has_own_rate
        rate = {"optimizer's learning rate": f"{optimizers.learning_rate_of(optimizer):.6g}"} if has_own_rate else {}
        return {"optimizer": ", ".join(type(each).__name__ for each in optimizers.innermost(optimizer)), **rate}

    def _save(self) -> None:
        self._traits = common(self._traits, self._describe())  # What changes as the run goes on is no part of the task.
        memories = {
            name: {key: getattr(callback, key) for key in _REMEMBERED if hasattr(callback, key)}
            for name, callback in self._named_others().items()
        }
        sizes = {str(path): path.stat().st_size for path in self._loggers()}
        run = {"position": vars(self._position), "began_at": self._began_at, "logs": self._logs}
        self._folder.write(run | {"log_sizes": sizes, "callbacks": memories, "traits": self._traits})
        self._saved_at = time.monotonic()

    def _named_others(self) -> dict[str, Any]:
        """Returns the other callbacks, named by their class and their place among those of that class."""
        counts: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)
        return {f"{type(each).__name__} {next(counts[type(each).__name__])}": each for each in self._others}

    def _loggers(self) -> dict[Path, keras.callbacks.CSVLogger]:
        loggers = (each for each in self._others if isinstance(each, keras.callbacks.CSVLogger))
        return {Path(logger.filename).resolve(): logger for logger in loggers}

    def _obey_signal(self) -> None:
        """Unwinds `fit`, so that envs and workers are closed."""
        if self._signal:
            raise KeyboardInterrupt if self._signal == signal.SIGINT else SystemExit(128 + self._signal)

    @contextlib.contextmanager
    def _deferring_signals(self) -> Iterator[None]:
        def note(number: int, frame: Any) -> None:
            impatient, self._signal = self._signal, number
            if impatient:  # Within an update nothing is fit to save.
                self._saved_at = None
                self._obey_signal()

        with contextlib.ExitStack() as stack:
            for number in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
                stack.callback(signal.signal, number, signal.signal(number, note) or signal.SIG_DFL)
            try:
                yield
            except Exception:
                self._obey_signal()
                raise
            self._obey_signal()


def _drop_row_after(log: Path, size: int, epoch: int) -> None:
    """Deletes the one row by which a log may be ahead of the backup. Any other new rows are another run's."""
    # On Windows, Keras ends each row with two carriage returns.
    added = re.findall(rb"[^\r\n]+", log.read_bytes()[size:])[not size :]  # Without any header.
    if len(added) == 1 and re.match(rb"%d\D" % epoch, added[0]):
        os.truncate(log, size)
