"""Networks of many kinds. Each function takes the width of its input and a function that picks among choices."""

import keras
import numpy as np
from keras import layers, ops


class Gate(layers.Layer):
    """A custom layer that is not registered with Keras."""

    def build(self, input_shape):
        self.gate = self.add_weight(shape=input_shape[-1:], initializer="random_normal")

    def call(self, inputs):
        return inputs * ops.sigmoid(self.gate)


class Residual(keras.Model):
    """A subclassed model whose layers are built by its first call."""

    def __init__(self, width=3, **kwargs):
        super().__init__(**kwargs)
        self.first, self.second = layers.Dense(width, "tanh"), layers.Dense(width)

    def call(self, inputs):
        hidden = self.first(inputs)
        return hidden + self.second(hidden)


class Configured(Residual):
    def get_config(self):
        return {**super().get_config(), "width": self.first.units}


class Holder(layers.Layer):
    """A custom layer whose config holds another."""

    def __init__(self, inner, **kwargs):
        super().__init__(**kwargs)
        self.inner = inner

    def call(self, inputs):
        return 2 * self.inner(inputs)

    def get_config(self):
        return {**super().get_config(), "inner": keras.saving.serialize_keras_object(self.inner)}

    @classmethod
    def from_config(cls, config):
        return cls(**keras.saving.deserialize_keras_object(config))


class Shrink(keras.regularizers.Regularizer):
    def __call__(self, weights):
        return 0.01 * ops.sum(ops.square(weights))

    def get_config(self):
        return {}


def soft_sign(inputs):
    return inputs / (1 + ops.abs(inputs))


CUSTOM = {each.__name__: each for each in (Gate, Residual, Configured, Holder, Shrink, soft_sign)}


def lone_layer(width, pick):
    return layers.Dense(pick(3, 5), pick("relu", "tanh", soft_sign), kernel_regularizer=pick(None, "l2", Shrink()))


def sequential(width, pick):
    middle = pick(layers.LayerNormalization(), layers.BatchNormalization(), layers.Dropout(0.5), Gate())
    return keras.Sequential([*pick([], [keras.Input((width,))]), lone_layer(width, pick), middle, layers.Dense(4)])


def functional(width, pick):
    inputs = keras.Input((width,))
    return keras.Model(inputs, lone_layer(width, pick)(inputs))


def with_operations(width, pick):
    inputs = keras.Input((width,))
    hidden = layers.Dense(4)(inputs)
    scale = np.float32([1, 2, 3, 4])
    return keras.Model(inputs, ops.concatenate([ops.tanh(hidden) * scale + 1, inputs[:, :1]], -1))


def with_a_shared_layer(width, pick):
    inputs, shared = keras.Input((width,)), layers.Dense(width, "tanh")
    return keras.Model([inputs], [layers.Add()([shared(shared(inputs)), inputs])])


def nested(width, pick):
    inputs, inner = keras.Input((width,)), pick(functional, sequential, with_operations, subclassed)(width, pick)
    return keras.Model(inputs, layers.Dense(4)(inner(inputs) - inner(-inputs)))


def functional_in_sequential(width, pick):
    return keras.Sequential([functional(width, pick), layers.Lambda(soft_sign), layers.Dense(4)])


def subclassed(width, pick):
    return pick(Residual(), Configured(4))


def held(width, pick):
    return Holder(pick(functional, lone_layer)(width, pick))


def over_a_sequence(width, pick):
    inputs = keras.Input((width,))
    sequence = layers.Conv1D(2, 1)(layers.Reshape((width, 1))(inputs))
    mixers = (
        lambda: layers.MultiHeadAttention(1, 2)(sequence, sequence),
        lambda: layers.Bidirectional(layers.SimpleRNN(2, unroll=True))(sequence),
        lambda: layers.TimeDistributed(layers.Dense(2))(sequence),
    )
    return keras.Model(inputs, pick(*mixers)())


def pretrained(width, pick):
    """It was compiled, and part of it is frozen."""
    normalization = layers.Normalization()
    normalization.adapt(np.random.default_rng(0).normal(1, 2, (8, width)))
    inputs = keras.Input((width,))
    model = keras.Model(inputs, layers.Dense(4)(layers.Dense(3, "tanh", trainable=False)(normalization(inputs))))
    model.compile("adam", lambda wanted, found: ops.mean(ops.square(wanted - found)), metrics=["mae"])
    return model


def named_like_tfrls(width, pick):
    """Another process gives out the same names again, so one may be that of a layer that tfrl adds."""
    following = int(layers.Activation("linear").name.partition("_")[2] or 0) + 1
    return layers.Dense(4, name=f"activation_{following}")


KINDS = [
    lone_layer,
    sequential,
    functional,
    with_operations,
    with_a_shared_layer,
    nested,
    functional_in_sequential,
    subclassed,
    held,
    over_a_sequence,
    pretrained,
    named_like_tfrls,
]
