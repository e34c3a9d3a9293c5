"""An optimizer for each part of an agent, behind the one attribute that Keras saves and its callbacks read."""

import collections
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import keras

from tfrl.backend import Tensor
from tfrl.backend.optimizers import chosen, copy_of, innermost, set_learning_rate
from tfrl.backend.variables import Untracked
from tfrl.core import InputError, suggest


@keras.saving.register_keras_serializable("tfrl")
class PartOptimizers(keras.optimizers.Optimizer):
    """Unlike Keras's `MultiOptimizer`, it steps one part without the others, and has a learning rate.

    That rate is the policy's. Setting it sets every part's.
    """

    def __init__(self, parts: Mapping[str, Any], members: Mapping[str, Sequence[keras.Variable]] | None = None) -> None:
        super().__init__(learning_rate=0.0, name="parts")
        owners = {id(variable): name for name, variables in (members or {}).items() for variable in variables}
        self._parts, self._owners = Untracked(dict(parts)), Untracked(owners)  # Keras would save each part twice.

    @property
    def parts(self) -> dict[str, Any]:
        return dict(self._parts.value)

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
        for part, indices in self._by_part(variables):
            part.build([variables[index] for index in indices])
        self.built = True

    def scale_loss(self, loss: Tensor) -> Tensor:
        """By the least of the parts' scales, since one loss may train several."""
        return loss * functools.reduce(keras.ops.minimum, (part.scale_loss(1.0) for part in self.parts.values()))

    def apply(self, grads: Sequence[Tensor], trainable_variables: Any = None) -> None:
        scale = self.scale_loss(1.0)
        for part, indices in self._by_part(trainable_variables):
            factor = part.scale_loss(1.0) / scale
            part.apply([factor * grads[index] for index in indices], [trainable_variables[index] for index in indices])

    def _by_part(self, variables: Sequence[keras.Variable]) -> list[tuple[Any, list[int]]]:
        owners = [self._owners.value.get(id(variable), "critic") for variable in variables]
        return [
            (part, [index for index, owner in enumerate(owners) if owner == name])
            for name, part in self.parts.items()
            if name in owners
        ]

    def get_config(self) -> dict[str, Any]:
        return {"parts": keras.saving.serialize_keras_object(self.parts)}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        return cls(keras.saving.deserialize_keras_object(config["parts"], custom_objects))


def for_parts(
    given: Any, parts: Mapping[str, Sequence[keras.Variable]], variables: Sequence[keras.Variable], learning_rate: float
) -> PartOptimizers:
    """Takes an argument of `compile`. A lone optimizer is copied for each part, since each counts its own steps."""
    if isinstance(given, PartOptimizers):
        given = given.parts
    if not isinstance(given, Mapping):
        first = chosen(given, learning_rate)
        given = {name: copy_of(first, variables) for name in parts} | {"policy": first}
    for name in given.keys() - parts.keys():
        raise InputError(f"optimizer has the key {name!r}, which is no part of the agent. {suggest(name, parts)}")
    optimizers = {name: chosen(given.get(name), learning_rate) for name in parts}
    if len(set(map(id, optimizers.values()))) < len(parts):
        raise InputError("optimizer has the same object for two parts. Make one for each, or give it alone.")
    return PartOptimizers(optimizers, parts)
