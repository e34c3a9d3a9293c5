"""Ending a run early."""

import keras

from tfrl.callbacks.best import monitored, share_of_limit


class StopAtReturn(keras.callbacks.Callback):
    """Ends training after the first epoch whose mean return reaches `target`, within any `cost_limit`.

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
        monitor = self.monitor or ("val_episode_return" if self.params["validates"] else "episode_return")
        score = monitored(self, monitor, logs)
        if score is not None and score >= self.target and share_of_limit(self, monitor, logs) <= 1:
            self.stopped_epoch = epoch
            self.model.stop_training = True
