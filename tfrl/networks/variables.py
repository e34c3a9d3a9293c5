"""Which of a model's variables are learned."""

import keras


def learnable_variables(model: keras.Layer) -> list[keras.Variable]:
    """Frozen ones too, so that freezing and thawing layers never changes what is saved."""
    return [variable for layer in model._flatten_layers() for variable in layer._trainable_variables]
