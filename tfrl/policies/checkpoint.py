"""TD7's checkpoints: the policy whose worst return in training was the best."""

import contextlib
from collections.abc import Callable, Iterator

import keras
import numpy as np

from tfrl.backend.untracked import Untracked
from tfrl.policies.policy import Policy

_RECORD_KEPT = 0.9
"""The record of single episodes is lowered to this share of itself, when it must stand against the worst of many."""


class PolicyCheckpoint(keras.layers.Layer):
    """A second set of a policy's weights. The policy has the checkpoint's, except within `learning`.

    So callbacks, validation, files and exports all get the checkpoint, and need not know of it.
    """

    def __init__(self, policy: Policy) -> None:
        super().__init__(name="checkpoint")
        self._originals = Untracked(policy.weights)
        self.others = [self._new(each.shape, each.dtype) for each in policy.weights]
        self.record = self._new((), "float32")
        self.record_episodes = self._new((), "int32")
        """On how many episodes the record was set, or 0 before there is one."""
        self.built = True

    def _new(self, shape: tuple[int, ...], dtype: str) -> keras.Variable:
        return self.add_weight(shape=shape, initializer="zeros", dtype=dtype, trainable=False, autocast=False)

    @contextlib.contextmanager
    def learning(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def assess(self, play_episode: Callable[[], float], episodes: int) -> None:
        """Within `learning`, plays until a return is below the record. If none is, the policy is the checkpoint."""
        earlier = int(self.record_episodes.numpy())
        record, worst = float(self.record.numpy()) if earlier else -np.inf, np.inf
        if 0 < earlier < episodes:
            record -= (1 - _RECORD_KEPT) * abs(record)
            self._set_record(record, episodes)
        for _ in range(episodes):
            if (worst := min(worst, play_episode())) < record:
                return
        self._set_record(worst, episodes)
        for other, variable in zip(self.others, self._originals.value, strict=True):
            other.assign(variable.numpy())

    def _set_record(self, record: float, episodes: int) -> None:
        self.record.assign(record)
        self.record_episodes.assign(episodes)

    def _swap(self) -> None:
        if self.record_episodes.numpy():
            for other, variable in zip(self.others, self._originals.value, strict=True):
                held = other.numpy()
                other.assign(variable.numpy())
                variable.assign(held)
