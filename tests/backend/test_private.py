"""Each private call into TensorFlow, JAX or Keras still does what tfrl needs of it."""

import gc
import importlib
import subprocess
import sys
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfrl import backend
from tfrl.backend import private


def test_a_direct_call_sees_captured_variables_as_they_are_now():
    variable = tf.Variable(2.0)
    graph = tf.function(lambda x: [x * variable, x + 1]).get_concrete_function(tf.TensorSpec((), "float32"))
    call = private.direct_call(graph)
    variable.assign(3.0)
    assert list(map(float, call([tf.constant(5.0)]))) == list(map(float, call([np.array(5, "float32")]))) == [15, 6]


def test_a_graph_that_took_a_density_is_freed_with_its_function():
    graphs = []

    def density(rows):
        graphs.append(weakref.ref(rows.graph))
        return [backend.tfd.MultivariateNormalDiag(rows, tf.exp(rows)).log_prob(2 * rows)]

    (found,) = backend.compiled(density, [], jit=False)(np.zeros((1, 2), "float32"))
    gc.collect()
    assert found == pytest.approx([-np.log(2 * np.pi)])
    assert [graph() for graph in graphs] == [None]


def test_a_tensor_that_outlives_its_place_in_the_bijectors_cache_goes_quietly(monkeypatch):
    tfp, errors = importlib.import_module("tensorflow_probability"), []
    monkeypatch.setattr(sys, "unraisablehook", errors.append)
    tensor = tf.constant([0.5])
    tfp.bijectors.Tanh().forward(tensor)
    private.clear_bijector_cache(tfp)
    del tensor
    assert errors == []


def test_variables_are_read_together_in_their_own_dtypes():
    variables = tf.Variable([1.5]), tf.Variable([7], dtype="int64")
    read = private.variables_reader(variables)
    variables[0].assign([2.5])
    assert [(each.dtype.name, each.numpy().tolist()) for each in read()] == [("float32", [2.5]), ("int64", [7])]


def test_an_op_in_a_gradient_is_replaced_only_within_the_block():
    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.nn.relu(x)
        return tape.gradient(y, x)

    x = tf.constant(2.0)
    with private.replacing_ops({"ReluGrad": lambda _, gradient, x: 7 * gradient}):
        replaced = tf.function(slope).get_concrete_function(x)
    assert [float(replaced(x)), float(tf.function(slope)(x))] == [7, 1]


def test_tensorflow_is_hidden_only_within_the_block_and_only_if_it_is_not_loaded(monkeypatch):
    with private.tensorflow_hidden():
        assert importlib.import_module("tensorflow") is tf
    monkeypatch.delitem(sys.modules, "tensorflow")
    with private.tensorflow_hidden(), pytest.raises(ImportError):
        importlib.import_module("tensorflow")
    assert "tensorflow" not in sys.modules


@pytest.mark.verify
def test_tfp_imports_on_jax_with_the_patch_and_still_needs_it():
    imports = "from tensorflow_probability.substrates import jax as tfp; tfp.distributions.Normal(0.0, 1.0).mean()"
    program = f"""
import jax
assert not hasattr(jax.interpreters.xla, "pytype_aval_mappings"), "The patch can go."
import sys, types
sys.modules["keras"] = types.SimpleNamespace(Layer=None, Variable=None, Model=None, KerasTensor=None)
import runpy
runpy.run_path({private.__file__!r})["prepare_jax_for_tfp"]()
del sys.modules["keras"]
{imports}
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.fixture
def model():
    inner = keras.Sequential([keras.Input((2,)), keras.layers.BatchNormalization()])
    return keras.Sequential([keras.Input((2,)), inner, keras.layers.Dense(1)])


def test_layers_and_their_own_variables_are_found_also_when_frozen(model):
    inner, dense = model.layers
    (normalization,) = inner.layers
    assert {model, inner, normalization, dense} <= set(private.all_layers(model))
    assert {inner, dense, normalization} & set(private.child_layers(model)) == {inner, dense}
    model.trainable = False
    names = [[each.name for each in private.own_variables(normalization, learned=flag)] for flag in (True, False)]
    assert names == [["gamma", "beta"], ["moving_mean", "moving_variance"]]


def test_a_symbolic_tensor_knows_what_made_it():
    inputs, layer = keras.Input((2,)), keras.layers.Dense(1)
    assert private.producer(layer(inputs)) == (layer, [inputs])


def test_an_optimizers_exclusions_variables_and_averages(model):
    optimizer, variables = keras.optimizers.AdamW(use_ema=True), model.layers[1].weights
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    optimizer.build(variables)
    assert [private.is_decayed(optimizer, each) for each in variables] == [True, False]
    assert list(map(id, private.optimized_variables(optimizer))) == list(map(id, variables))
    assert [np.shape(each) for each in private.moving_averages(optimizer)] == [(2, 1), (1,)]


def test_the_epoch_that_keras_restored_is_read_once(model, tmp_path):
    model.compile("sgd")
    callback = keras.callbacks.BackupAndRestore(tmp_path)
    callback.set_model(model)
    callback.on_epoch_end(2)
    callback.on_train_begin()
    assert [private.pop_restored_epoch(model) for _ in range(2)] == [3, None]


def test_a_subclass_keeps_its_automatic_arguments():
    class Base(keras.Layer):
        @private.with_automatic_arguments
        def get_config(self):
            return {**super().get_config(), "base": 1}

    class Child(Base):
        def __init__(self, size):
            super().__init__()

    assert Child(5).get_config().items() >= {"base": 1, "size": 5}.items()


CONVOLVING = """
import re, jax, numpy as np
from tfrl.backend import private

def learn(images, kernel):
    def loss(images, kernel):
        return (jax.lax.conv(images, kernel, (2, 1), "SAME") ** 2).sum()
    return jax.lax.map(lambda batch: jax.value_and_grad(loss, (0, 1))(batch, kernel), images)

random = np.random.default_rng(0)
arrays = random.random((2, 5, 3, 9, 8), "float32"), random.random((4, 3, 3, 2), "float32")

def run(**options):
    jax.clear_caches()
    compiled = jax.jit(learn, **options).lower(*arrays).compile()
    return jax.tree.leaves(compiled(*arrays)), set(re.findall(r"dim_labels=([\\w>-]+)", compiled.as_text()))

expected, usual_layouts = run()
private.keep_convolutions_fast_in_loops()
found, layouts = run(compiler_options=private.JAX_COMPILER_OPTIONS)
assert layouts == {"b01f_01io->b01f"}, layouts
assert usual_layouts != layouts or jax.__version_info__ >= (0, 11)  # JAX 0.12 finds that layout by itself.
for pair in zip(found, expected, strict=True):
    np.testing.assert_allclose(*pair, rtol=1e-5)
"""


@pytest.mark.verify
def test_convolutions_and_their_gradients_in_a_loop_have_channels_last_and_the_same_values():
    subprocess.run([sys.executable, "-c", CONVOLVING], check=True)


def test_an_unchecked_assignment_changes_the_variable():
    variable = keras.Variable(np.zeros(2, "float32"))
    private.assign_unchecked(variable, keras.ops.ones(2))
    assert variable.numpy().tolist() == [1, 1]
