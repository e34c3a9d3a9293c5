"""Keras callbacks for agents. Keras's own work too."""

import keras

from tfrl.errors import InputError, suggest

__all__ = ["StopAtReturn"]


class StopAtReturn(keras.callbacks.Callback):
    """Ends training after the first epoch whose mean return reaches `target`.

    Args:
        target: The return to reach.
        monitor: The figure to compare. By default that is `val_episode_return` if `fit` has a `validation_env`, and
            otherwise `episode_return`.

    Attributes:
        stopped_epoch: The epoch that reached the target, or None.
    """

    def __init__(self, target: float, *, monitor: str | None = None) -> None:
        super().__init__()
        self.target = float(target)
        self.monitor = monitor
        self.stopped_epoch: int | None = None

    def on_train_begin(self, logs: dict[str, float] | None = None) -> None:
        self.stopped_epoch = None

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        validates = self.params["validates"]
        monitor = self.monitor or ("val_episode_return" if validates else "episode_return")
        if monitor not in logs:
            if validates and monitor.startswith("val_") and "val_episode_return" not in logs:
                return  # An epoch between validations.
            raise InputError(f"monitor is {monitor!r}, which the epoch did not log. {suggest(monitor, logs)}")
        # Until an episode has ended, `episode_return` is that of unfinished ones, which says nothing about the target.
        if logs[monitor] >= self.target and (monitor.startswith("val_") or logs["episodes"]):
            self.stopped_epoch = epoch
            self.model.stop_training = True
