"""A SavedModel's strings, which it turns into the codes of `tfrl.core.text`. Needs Keras on TensorFlow."""

from typing import Any

import tensorflow as tf

from tfrl.backend import Tensor
from tfrl.core.text import LONGEST, MODULUS, NUMERAL
from tfrl.export.graphs import Act


def taking_strings(act: Act) -> Act:
    """Wraps `act` so that it takes a tensor of strings in the place of each tensor of codes."""

    def run(*inputs: Tensor, **options: Any) -> list[Tensor]:
        return act(*(codes(each) if each.dtype == tf.string else each for each in inputs), **options)

    return run


def codes(strings: Tensor) -> Tensor:
    flat = tf.reshape(strings, [-1])
    width = tf.clip_by_value(tf.reduce_max(tf.strings.length(flat)), 1, LONGEST)
    content = tf.cast(tf.io.decode_raw(flat, tf.uint8, fixed_length=width), tf.int64)
    powers = tf.constant([pow(256, place, MODULUS) for place in range(LONGEST)], tf.int64)
    hashed = -1 - tf.reduce_sum(content * powers[:width], axis=-1) % MODULUS
    is_numeral = tf.strings.regex_full_match(flat, NUMERAL)
    numbers = tf.strings.to_number(tf.where(is_numeral, flat, "0"), tf.int64)
    chosen = tf.where(is_numeral & (numbers >= tf.int32.min) & (numbers <= tf.int32.max), numbers, hashed)
    return tf.ensure_shape(tf.reshape(tf.cast(chosen, tf.int32), tf.shape(strings)), strings.shape)
