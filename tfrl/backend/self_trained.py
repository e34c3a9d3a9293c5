"""Layers that the model's own optimizer leaves alone."""

import keras

from tfrl.backend.private import child_layers
from tfrl.backend.variables import learnable_variables
from tfrl.core import InputError


class SelfTrainedLayer(keras.layers.Layer):
    """A layer that learns from a loss of its own, with the optimizer in its `optimizer` attribute."""

    optimizer: keras.optimizers.Optimizer


def build_own_optimizer(layer: SelfTrainedLayer) -> None:
    if layer.optimizer.built:
        return
    if unbuilt := [child.name for child in child_layers(layer) if not child.built]:
        raise InputError(f"{type(layer).__name__} has unbuilt layers: {unbuilt}. Build them in build_networks.")
    layer.optimizer.build(learnable_variables(layer))
