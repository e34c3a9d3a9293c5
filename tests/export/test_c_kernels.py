"""An op becomes C that computes what LiteRT does, or is refused with its layer."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from gymnasium import spaces
from keras import layers, ops

import tfrl
from tests.export.firmware import assert_c_acts_as_its_actor
from tests.export.test_quantization import shaken
from tests.probes import Sampled
from tests.roster import small
from tfrl.export.c.kernels import Op, Unsupported, translate
from tfrl.export.c.loops import Program, new
from tfrl.runtime.description import TensorSpec

ENV = Sampled(spaces.Box(-1, 1, (12,)), spaces.Box(-np.inf, np.inf, (4,)))


class Unusual(layers.Layer):
    """Has the ops whose options, ranks or computed inputs change what they mean."""

    def call(self, inputs):
        grid, cube = tf.reshape(inputs, (-1, 3, 4)), tf.reshape(inputs, (-1, 2, 3, 2))
        picks = tf.cast(grid[:, :, :2] > 0, "int32") * 3
        square, rows = tf.reshape(inputs[:, :9], (-1, 3)), tf.reshape(inputs[:, 9:], (-1,))
        parts = [
            tf.gather(grid, picks, batch_dims=2),
            tf.gather(cube, picks[:, :2] - tf.minimum(picks[:, :2], 1), axis=2, batch_dims=2),
            tf.gather(cube, tf.minimum(picks[:, 0], 1), axis=3, batch_dims=1),
            tf.gather(np.float32([[1, 2, 3, 4], [5, 6, 7, 8]]).T, picks),
            tf.raw_ops.Select(condition=rows > 0, x=square, y=-2 * square),
            tf.cast(tf.reduce_any(grid > 0.5, 1), "float32") - tf.cast(tf.reduce_all(grid > -0.5, 1), "float32"),
            tf.round(tf.floor(inputs * 8) / 2),
            tf.matmul(grid, grid, transpose_a=True),
            ops.gelu(inputs * 3, approximate=False) + ops.elu(inputs),
        ]
        sizes = [6, 8, 12, 12, 9, 4, 12, 16, 12]
        return tf.concat([tf.reshape(part, (-1, size)) for part, size in zip(parts, sizes, strict=True)], 1) / 4


class Turning(layers.Layer):
    """A cell whose next state is a view of its state."""

    state_size = output_size = 4

    def call(self, inputs, states):
        return inputs + states[0], [states[0][:, ::-1]]


class Window(layers.Layer):
    def call(self, inputs):
        start = tf.cast(inputs[0, 0] > 0, "int32")
        return tf.slice(inputs, [0, start], [-1, 4])

    def compute_output_shape(self, shape):
        return shape[0], 4


def test_ops_with_unusual_options_are_right(tmp_path):
    keras.utils.set_random_seed(0)
    agent = shaken(small("ppo", ENV, network=keras.Sequential([Unusual(), layers.Dense(4)]), memory=Turning()))
    source, episodes = agent.export(tmp_path / "policy.c"), tfrl.record(agent, ENV, 3, seed=0)
    assert_c_acts_as_its_actor(source, episodes)
    assert agent.export_report.max_error < 1e-5
    state = np.float32([[1, 2, 3, 4]])
    assert tfrl.runtime.load(source).act_batch(episodes.observations[:1], state)[1].tolist() == [[4, 3, 2, 1]]


def test_a_slice_at_a_computed_index_is_refused_by_layer(tmp_path):
    agent = small("ppo", ENV, network=keras.Sequential([Window(name="window"), layers.Dense(4)]))
    with pytest.raises(tfrl.ExportError, match=r"SLICE with a place.* depends on the observation \(in window\)"):
        agent.export(tmp_path / "policy.c")
    assert not list(tmp_path.iterdir())


X, ONES = new((2, 2), "float32"), np.int32([1, 1])


@pytest.mark.parametrize(
    ("kind", "inputs", "options", "words"),
    [
        ("STRIDED_SLICE", [X, ONES * 0, ONES * 2, ONES], schema.StridedSliceOptionsT(offset=True), "option offset"),
        ("FULLY_CONNECTED", [X, X], schema.FullyConnectedOptionsT(weightsFormat=1), "option weightsFormat"),
        ("NEG", [X], schema.CumsumOptionsT(reverse=True), "option reverse"),
        ("ADD", [X, X], schema.AddOptionsT(schema.ActivationFunctionType.TANH), "a fused TANH"),
        ("TRANSPOSE", [X, new((2,), "int32")], None, "depends on the observation"),
        ("SUM", [X, new((1,), "int32")], None, "depends on the observation"),
        ("SPLIT", [new((), "int32"), X], None, "depends on the observation"),
        ("POW", [new((2, 2), "int32"), ONES], None, "int32 numbers"),
        ("CAST", [np.ones((2, 2), "float16")], None, "float16 numbers"),
        ("PAD", [X, np.int32([[0, 1], [0, 0]])], None, "inputs of the shapes"),
    ],
)
def test_what_a_kernel_does_not_see_is_refused(kind, inputs, options, words):
    with pytest.raises(Unsupported, match=words):
        translate(kind, Op(Program("policy"), inputs, [TensorSpec((2, 2), "float32")], options, False))
