"""Second copies of a model's weights: target networks and TD7's checkpoints."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from tfrl.backend import Tensor, modes
from tfrl.backend.variables import Untracked, batch_statistics, learnable_variables
from tfrl.policies.policy import Policy


class Target(keras.layers.Layer):
    """A copy of a model's learned weights. Within `with target.applied():` the model computes with the copy.

    The statistics of batch normalisation lag too, since they describe what those weights compute.
    """

    def __init__(self, model: keras.Model) -> None:
        super().__init__(name="target")
        self._originals = Untracked([*learnable_variables(model), *batch_statistics(model)])
        self._model_variables, self._learned_count = Untracked(model.variables), len(learnable_variables(model))
        self.copies = [
            self.add_weight(shape=each.shape, initializer="zeros", dtype=each.dtype, trainable=False)
            for each in self._originals.value
        ]
        self.built = True
        self.copy()

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        copies = {id(variable): copy for variable, copy in zip(self._originals.value, self.copies, strict=True)}
        # Scopes do not inherit, so this one maps the model's other variables too.
        values = [(each, copies.get(id(each), each).value) for each in self._model_variables.value]
        with keras.StatelessScope(values), modes.inference():
            yield

    def copies_of(self, variables: list[keras.Variable]) -> list[keras.Variable]:
        wanted = set(map(id, variables))
        return [copy for each, copy in zip(self._originals.value, self.copies, strict=True) if id(each) in wanted]

    def copy(self) -> None:
        for variable, copy in zip(self._originals.value, self.copies, strict=True):
            copy.assign(variable.value)

    def follow(self, due: Tensor | None, tau: float) -> None:
        """If it is due, or that is None, moves the share `tau` of the way to the model's weights."""
        sides = self._originals.value, self.copies
        new, old = ([ops.convert_to_tensor(each.value) for each in side] for side in sides)

        def moved() -> list[Tensor]:
            return new if tau == 1 else [(1 - tau) * lagging + tau * now for now, lagging in zip(new, old, strict=True)]

        for copy, value in zip(self.copies, moved() if due is None else ops.cond(due, moved, lambda: old), strict=True):
            copy.assign(value)

    def load_own_variables(self, store: Any) -> None:
        """A file of version 1 has no copies of the statistics. They start as the model's, which Keras loads first."""
        saved = {key: store[key] for key in store.keys()}  # noqa: SIM118
        if len(saved) == self._learned_count:
            saved = {str(index): each.numpy() for index, each in enumerate(self._originals.value)} | saved
        super().load_own_variables(saved)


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
