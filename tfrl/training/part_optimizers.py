"""An optimizer for each part of an agent, behind the one attribute that Keras saves and its callbacks read."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import keras

from tfrl.backend import Tensor
from tfrl.errors import InputError


@keras.saving.register_keras_serializable("tfrl")
class PartOptimizers(keras.optimizers.Optimizer):
    """Unlike Keras's `MultiOptimizer`, it steps one part without the others, and has a learning rate.

    That rate is the policy's. Setting it sets every part's.
    """

    def __init__(self, parts: Mapping[str, Any], members: Mapping[str, Sequence[keras.Variable]] | None = None) -> None:
        factor, *others = {part.loss_scale_factor for part in parts.values()}
        if others:
            raise InputError("The parts' optimizers differ in loss_scale_factor. Give all the same one, or none.")
        super().__init__(learning_rate=0.0, loss_scale_factor=factor, name="parts")
        owners = {id(variable): name for name, variables in (members or {}).items() for variable in variables}
        # Functions, which Keras does not look into: it would save each part's state twice.
        self._parts, self._owner = dict(parts).copy, lambda variable: owners.get(id(variable), "critic")

    @property
    def parts(self) -> dict[str, Any]:
        return self._parts()

    @property
    def variables(self) -> list[keras.Variable]:
        return [variable for part in self.parts.values() for variable in part.variables]

    @property
    def iterations(self) -> Tensor:
        return self.parts["critic"].iterations

    @property
    def learning_rate(self) -> Tensor:
        return self.parts["policy"].learning_rate

    @learning_rate.setter
    def learning_rate(self, value: Any) -> None:
        for part in self.parts.values():
            part.learning_rate = value

    def build(self, variables: Sequence[keras.Variable]) -> None:
        for part, indices in self._dealt(variables):
            part.build([variables[index] for index in indices])
        self.built = True

    def apply(self, grads: Sequence[Tensor], trainable_variables: Sequence[keras.Variable]) -> None:
        for part, indices in self._dealt(trainable_variables):
            part.apply([grads[index] for index in indices], [trainable_variables[index] for index in indices])

    def finalize_variable_values(self, var_list: Sequence[keras.Variable]) -> None:
        for part, indices in self._dealt(var_list):
            part.finalize_variable_values([var_list[index] for index in indices])

    def _dealt(self, variables: Sequence[keras.Variable]) -> list[tuple[Any, list[int]]]:
        owners = list(map(self._owner, variables))
        return [
            (part, [index for index, owner in enumerate(owners) if owner == name])
            for name, part in self.parts.items()
            if name in owners
        ]

    def get_config(self) -> dict[str, Any]:
        rates = [part.get_config().get("learning_rate") for part in self.parts.values()]
        least_free = next((rate for rate in rates if not isinstance(rate, float)), rates[0])
        return {"parts": keras.saving.serialize_keras_object(self.parts), "learning_rate": least_free}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(keras.saving.deserialize_keras_object(config["parts"]))
