"""Weights that lag behind a model's."""

import contextlib
from collections.abc import Iterator
from typing import Any

import keras
from keras import ops

from tfrl.backend import Tensor, modes
from tfrl.backend.untracked import Untracked
from tfrl.backend.variables import batch_statistics, learnable_variables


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
