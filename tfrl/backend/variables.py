"""Which of a model's variables are learned, and which are statistics."""

import keras

from tfrl.backend.private import all_layers, own_variables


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
