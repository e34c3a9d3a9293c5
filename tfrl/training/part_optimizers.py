"""An optimizer for each part of an agent, behind the one attribute that Keras saves and its callbacks read."""

import collections
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import keras

from tfrl.backend import Tensor
from tfrl.training.optimizers import innermost, set_learning_rate


@keras.saving.register_keras_serializable("tfrl")
class PartOptimizers(keras.optimizers.Optimizer):
    """Unlike Keras's `MultiOptimizer`, it steps one part without the others, and has a learning rate.

    That rate is the policy's. Setting it sets every part's.
    """

    def __init__(self, parts: Mapping[str, Any], members: Mapping[str, Sequence[keras.Variable]] | None = None) -> None:
        super().__init__(learning_rate=0.0, name="parts")
        owners = {id(variable): name for name, variables in (members or {}).items() for variable in variables}
        # Functions, which Keras does not look into: it would save each part's state twice.
        self._parts, self._owner = dict(parts).copy, lambda variable: owners.get(id(variable), "critic")

    @property
    def parts(self) -> dict[str, Any]:
        return self._parts()

    @property
    def optimizers(self) -> Iterable[Any]:
        """What Keras's `SwapEMAWeights` looks for. It is no list, which Keras would save in place of `parts`."""
        return collections.deque(inner for part in self.parts.values() for inner in innermost(part))

    @property
    def variables(self) -> list[keras.Variable]:
        return [variable for part in self.parts.values() for variable in part.variables]

    @property
    def iterations(self) -> Tensor:
        return self.parts["critic"].iterations

    @property
    def learning_rate(self) -> Tensor:
        return innermost(self.parts["policy"])[0].learning_rate

    @learning_rate.setter
    def learning_rate(self, value: Any) -> None:
        set_learning_rate(self, value)

    def build(self, variables: Sequence[keras.Variable]) -> None:
        for part, indices in self._dealt(variables):
            part.build([variables[index] for index in indices])
        self.built = True

    def scale_loss(self, loss: Tensor) -> Tensor:
        """By the least of the parts' scales, since one loss may train several."""
        return loss * functools.reduce(keras.ops.minimum, (part.scale_loss(1.0) for part in self.parts.values()))

    def apply(self, grads: Sequence[Tensor], trainable_variables: Sequence[keras.Variable]) -> None:
        scale = self.scale_loss(1.0)
        for part, indices in self._dealt(trainable_variables):
            factor = part.scale_loss(1.0) / scale
            part.apply([factor * grads[index] for index in indices], [trainable_variables[index] for index in indices])

    def _dealt(self, variables: Sequence[keras.Variable]) -> list[tuple[Any, list[int]]]:
        owners = list(map(self._owner, variables))
        return [
            (part, [index for index, owner in enumerate(owners) if owner == name])
            for name, part in self.parts.items()
            if name in owners
        ]

    def get_config(self) -> dict[str, Any]:
        return {"parts": keras.saving.serialize_keras_object(self.parts)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(keras.saving.deserialize_keras_object(config["parts"]))
