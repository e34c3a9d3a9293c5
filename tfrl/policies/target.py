"""Weights that lag behind a model's."""

import keras
from keras import ops

from tfrl.backend import Tensor
from tfrl.networks.variables import learnable_variables


class Target(keras.layers.Layer):
    """A copy of a model's learned weights. Within `with target.applied():` the model computes with the copy."""

    def __init__(self, model: keras.Model) -> None:
        super().__init__(name="target")
        learned = learnable_variables(model)
        # In functions, so that Keras does not take the model's variables for this layer's own.
        self._learned, self._model_variables = learned.copy, model.variables.copy
        self.copies = [
            self.add_weight(shape=each.shape, initializer="zeros", dtype=each.dtype, trainable=False)
            for each in learned
        ]
        self.built = True
        self.copy()

    def applied(self) -> keras.StatelessScope:
        copies = {id(variable): copy for variable, copy in zip(self._learned(), self.copies, strict=True)}
        # Scopes do not inherit, so this one maps the model's other variables too.
        return keras.StatelessScope([(each, copies.get(id(each), each).value) for each in self._model_variables()])

    def copy(self) -> None:
        for variable, copy in zip(self._learned(), self.copies, strict=True):
            copy.assign(variable.value)

    def follow(self, due: Tensor | None, tau: float) -> None:
        """If it is due, or that is None, moves the share `tau` of the way to the model's weights."""
        new, old = ([ops.convert_to_tensor(each.value) for each in side] for side in (self._learned(), self.copies))

        def moved() -> list[Tensor]:
            return new if tau == 1 else [(1 - tau) * lagging + tau * now for now, lagging in zip(new, old, strict=True)]

        for copy, value in zip(self.copies, moved() if due is None else ops.cond(due, moved, lambda: old), strict=True):
            copy.assign(value)
