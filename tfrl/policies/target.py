"""Second copies of a model's weights: target networks and TD7's checkpoints."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from tfrl.backend import Tensor, modes
from tfrl.backend.variables import Untracked, learnable_variables, learned_weights
from tfrl.core import migrations

_RECORD_KEPT = 0.9
"""A record of single episodes is lowered to this share of itself, when it must stand against the worst of many."""


class _Copies(keras.layers.Layer):
    """Holds one weight of its own for each of some variables."""

    def __init__(self, originals: list[keras.Variable], name: str) -> None:
        super().__init__(name=name)
        self._originals = Untracked(originals)
        self.copies = [self._new_weight(each.shape, each.dtype) for each in originals]
        self.built = True

    def copy(self) -> None:
        """Gives the copies the values of their originals."""
        for original, copy in self._pairs():
            copy.assign(original.value)

    def _pairs(self) -> Iterator[tuple[keras.Variable, keras.Variable]]:
        return zip(self._originals.value, self.copies, strict=True)

    def _new_weight(self, shape: tuple[int, ...], dtype: str) -> keras.Variable:
        return self.add_weight(shape=shape, initializer="zeros", dtype=dtype, trainable=False, autocast=False)


class Lagging(_Copies):
    """A lagging copy of a model's weights. Within `with lagging.applied():` the model computes with the copy.

    The statistics of batch normalisation lag too, since they describe what those weights compute.
    """

    def __init__(self, model: keras.Model) -> None:
        super().__init__(learned_weights(model), "target")
        self._model_variables, self._learned_count = Untracked(model.variables), len(learnable_variables(model))
        self.copy()

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        copies = {id(original): copy for original, copy in self._pairs()}
        # Scopes do not inherit, so this one maps the model's other variables too.
        values = [(each, copies.get(id(each), each).value) for each in self._model_variables.value]
        with keras.StatelessScope(values), modes.inference():
            yield

    def copies_of(self, variables: list[keras.Variable]) -> list[keras.Variable]:
        """Returns the copies of those among these variables that this target has."""
        wanted = set(map(id, variables))
        return [copy for each, copy in self._pairs() if id(each) in wanted]

    def follow(self, due: Tensor | None, tau: float) -> None:
        """Moves the copies the share `tau` of the way to the model's weights, if `due` is true or None."""
        sides = self._originals.value, self.copies
        new, old = ([ops.convert_to_tensor(each.value) for each in side] for side in sides)

        def moved() -> list[Tensor]:
            return new if tau == 1 else [(1 - tau) * lagging + tau * now for now, lagging in zip(new, old, strict=True)]

        for copy, value in zip(self.copies, moved() if due is None else ops.cond(due, moved, lambda: old), strict=True):
            copy.assign(value)

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(migrations.target_copies(store, self._originals.value, self._learned_count))


class Target(Lagging):
    """Lagging weights that an agent moves by `tau`. Within `with target.applied():` the model computes with them."""


class PolicyCheckpoint(_Copies):
    """The weights of the policy whose worst return in training was the best.

    The policy has the checkpoint's, except within `learning`. So callbacks, validation, files and exports all get the
    checkpoint, and need not know of it.
    """

    def __init__(self, policy: keras.Model) -> None:
        super().__init__(policy.weights, "checkpoint")
        self.record = self._new_weight((), "float32")
        self.record_episodes = self._new_weight((), "int32")
        """On how many episodes the record was set, or 0 before there is one."""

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
        self.copy()

    def _set_record(self, record: float, episodes: int) -> None:
        self.record.assign(record)
        self.record_episodes.assign(episodes)

    def _swap(self) -> None:
        if self.record_episodes.numpy():
            for original, copy in self._pairs():
                held = copy.numpy()
                copy.assign(original.numpy())
                original.assign(held)
