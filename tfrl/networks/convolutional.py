"""Torsos for images, which they take as floats with the channels last."""

import functools
from collections.abc import Sequence
from typing import Any

import keras

from tfrl.backend import Tensor
from tfrl.core import InputError, whole_number
from tfrl.networks.layers import activated, as_activation, dense

_Sizes = Sequence[tuple[int, int, int]]
"""The filters, the side and the stride of each convolution."""


class _Stages(keras.layers.Layer):
    """Applies its layers one after another."""

    stages: list[keras.Layer]

    def build(self, input_shape: tuple[Any, ...]) -> None:
        for stage in self.stages:
            stage.build(input_shape)
            input_shape = stage.compute_output_shape(input_shape)

    def call(self, images: Tensor) -> Tensor:
        for stage in self.stages:
            images = stage(images)
        return images

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return functools.reduce(lambda shape, stage: stage.compute_output_shape(shape), self.stages, input_shape)


class _ConvNet(_Stages):
    """Some convolutions and then one dense layer, all with orthogonal weights."""

    def __init__(
        self, sizes: _Sizes, padding: str, features: int, activation: str, layer_norm: bool, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.features = whole_number("features", features)
        self.layer_norm = layer_norm
        convolutions = [_convolution(*each, padding) for each in sizes]
        self.stages = [
            *(layer for each in convolutions for layer in activated(each, activation, layer_norm)),
            keras.layers.Flatten("channels_last"),
            *activated(dense(self.features), activation, layer_norm),
        ]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "features": self.features, "layer_norm": self.layer_norm}


@keras.saving.register_keras_serializable("tfrl")
class NatureCNN(_ConvNet):
    """The torso of Mnih et al. 2015, for images of at least 36×36.

    Args:
        features: The width of its last layer.
        layer_norm: Whether a layer normalisation, over the channels, comes before each activation.
    """

    SMALLEST_SIDE = 36

    def __init__(self, *, features: int = 512, layer_norm: bool = False, **kwargs: Any) -> None:
        super().__init__([(32, 8, 4), (64, 4, 2), (64, 3, 1)], "valid", features, "relu", layer_norm, **kwargs)

    def build(self, input_shape: tuple[Any, ...]) -> None:
        if len(input_shape) != 4 or min(input_shape[1:3]) < self.SMALLEST_SIDE:
            raise InputError(
                f"NatureCNN needs images of at least {self.SMALLEST_SIDE}×{self.SMALLEST_SIDE} with the channels last, "
                f"but got {tuple(input_shape[1:])}. Leave network out for a default that fits."
            )
        super().build(input_shape)


@keras.saving.register_keras_serializable("tfrl")
class TinyCNN(_ConvNet):
    """A few narrow 3×3 convolutions, with stride 2, and a dense layer.

    It is the default for images that are too small for `NatureCNN`, and the quickest way to learn a game from 42×42
    frames on a CPU.

    Args:
        filters: How many filters each convolution has.
        features: The width of its last layer.
        activation: What follows every layer, with the choices of an agent's `activation`.
        layer_norm: Whether a layer normalisation, over the channels, comes before each activation.
    """

    def __init__(
        self,
        *,
        filters: Sequence[int] = (16, 32),
        features: int = 128,
        activation: str = "relu",
        layer_norm: bool = False,
        **kwargs: Any,
    ) -> None:
        counts = [whole_number("filters", count) for count in keras.tree.flatten(filters)]
        activation = as_activation(activation, "activation")
        super().__init__([(count, 3, 2) for count in counts], "same", features, activation, layer_norm, **kwargs)
        self.filters, self.activation = tuple(counts), activation

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "filters": list(self.filters), "activation": self.activation}


@keras.saving.register_keras_serializable("tfrl")
class SmallCNN(_Stages):
    """The torso of Pathak et al. 2017: four 3×3 convolutions of 32 filters, with stride 2, padding 1 and ELU.

    It has no dense layer, and gives 288 features for 42×42 images.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        stages = []
        for _ in range(4):  # Keras's "same" would pad only two sides of an even image.
            stages += [keras.layers.ZeroPadding2D(1, "channels_last"), _convolution(32, 3, 2, "valid", "elu")]
        self.stages = [*stages, keras.layers.Flatten("channels_last")]


def _convolution(filters: int, size: int, stride: int, padding: str, activation: str | None = None) -> keras.Layer:
    initializer = keras.initializers.Orthogonal(2**0.5)
    return keras.layers.Conv2D(
        filters, size, stride, padding, "channels_last", activation=activation, kernel_initializer=initializer
    )
