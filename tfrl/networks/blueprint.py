"""A torso as the user described it, from which each role builds a copy of its own."""

import contextlib
import copy
import random
from collections.abc import Iterator, Sequence
from typing import Any, Self

import keras

from tfrl.errors import InputError, whole_number


@keras.saving.register_keras_serializable("tfrl")
class Blueprint:
    """Widths, or a Keras layer's config. It holds no layer, so Keras does not count one among an agent's weights."""

    def __init__(self, network: Any, name: str = "network") -> None:
        self._name = name
        self._widths: tuple[int, ...] | None = None
        if isinstance(network, keras.Layer):
            self._config = keras.saving.serialize_keras_object(network)
            self._weights = network.get_weights()
            self.classes = {type(layer) for layer in network._flatten_layers()}
        elif isinstance(network, Sequence) and not isinstance(network, str):
            self._widths = tuple(whole_number(f"A width in {name}", width) for width in network)
            self.classes = set()
        else:
            raise InputError(f"{name} is {network!r}, but must be a Keras layer or model, or widths such as (64, 64).")

    @classmethod
    def of(cls, network: Any, name: str) -> "Blueprint":
        return network if isinstance(network, Blueprint) else cls(network, name)

    def build(self, shape: tuple[int, ...]) -> keras.Layer:
        """Returns a new torso from inputs of this shape to flat features, with the original's weights if it had any."""
        inputs = keras.Input(shape)
        if self._widths is not None:
            features = _flat(inputs)
            for width in self._widths:
                initializer = keras.initializers.Orthogonal(2**0.5)
                features = keras.layers.Dense(width, "tanh", kernel_initializer=initializer)(features)
        else:
            layer = self._copy()
            try:
                features = _flat(layer(inputs))
            except Exception as error:
                raise InputError(
                    f"{self._name} must map a batch of observations of shape {shape} to one tensor of features, "
                    f"but it failed: {error}"
                ) from error
            if self._weights:
                layer.set_weights(self._weights)
        return keras.Model(inputs, keras.layers.Identity()(features), name="torso")

    def _copy(self) -> keras.Layer:
        """Initialisers draw their seeds when they are made, so even an unbuilt layer is made again."""
        classes = {keras.saving.get_registered_name(cls): cls for cls in self.classes}
        try:
            return keras.saving.deserialize_keras_object(copy.deepcopy(self._config), classes)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{self._name} cannot be made again from its config, so it could not be saved either. Give custom "
                "layers a get_config, and in place of a lambda use a function that is decorated with "
                f"keras.saving.register_keras_serializable. Keras said: {str(error)[-300:]}"
            ) from error

    def get_config(self) -> dict[str, Any]:
        return {"network": self._config if self._widths is None else list(self._widths)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(keras.saving.deserialize_keras_object(config["network"]))

    def __repr__(self) -> str:
        return self._config["class_name"] if self._widths is None else repr(self._widths)


@contextlib.contextmanager
def seeded_initializers(seed: int) -> Iterator[None]:
    """Seeds the layers made in the block. Keras draws from Python's generator, which is put back afterwards."""
    before = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(before)


def _flat(features: keras.KerasTensor) -> keras.KerasTensor:
    return features if len(features.shape) == 2 else keras.layers.Flatten()(features)
