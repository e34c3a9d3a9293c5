"""Which variables belong to a layer, which of them are learned, and which are statistics."""

from typing import Generic, TypeVar

import keras

from tfrl.backend.private import all_layers, own_variables

_Value = TypeVar("_Value")


class Untracked(Generic[_Value]):
    """Keras counts and saves every layer and variable in a layer's attributes, lists and dicts, but not in this."""

    def __init__(self, value: _Value) -> None:
        self.value = value


def learnable_variables(model: keras.Layer) -> list[keras.Variable]:
    """Includes frozen ones, so that freezing and thawing layers never changes what is saved."""
    return [variable for layer in all_layers(model) for variable in own_variables(layer, learned=True)]


def batch_statistics(model: keras.Layer) -> list[keras.Variable]:
    """Returns the moving means and variances of the model's batch normalisation."""
    layers = [layer for layer in all_layers(model) if isinstance(layer, keras.layers.BatchNormalization)]
    return [variable for layer in layers for variable in own_variables(layer, learned=False)]


def copy_weights(source: keras.Layer, destination: keras.Layer) -> None:
    """Gives a model the learned weights and batch statistics of another of the same shape, also in compiled code."""
    sides = ([*learnable_variables(model), *batch_statistics(model)] for model in (source, destination))
    for original, copy in zip(*sides, strict=True):
        copy.assign(original.value)
