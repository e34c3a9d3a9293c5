import random

import gymnasium as gym
import keras
import numpy as np
import pytest

import tfrl
from tests.networks.zoo import Gate
from tests.probes import Aim, Counter, observations_of
from tests.roster import assert_same, differ, small, state_of


def torso():
    layers = keras.layers
    return keras.Sequential(
        [layers.Dense(8, "relu"), layers.LayerNormalization(), layers.Dropout(0.5), Gate(), layers.Reshape((4, 2))]
    )


def test_each_role_gets_its_own_seeded_copy_and_the_original_is_left_alone():
    network, before = torso(), random.getstate()
    agent = small("ppo", Counter(), network=network)
    assert random.getstate() == before
    assert not network.built
    assert differ(agent.policy.torso.get_weights(), agent.critic.torso.get_weights())
    assert_same(agent.get_weights(), small("ppo", Counter(), network=torso()).get_weights())


def test_a_built_network_brings_its_weights_and_may_be_frozen():
    inputs = keras.Input((2,))
    network = keras.Model(inputs, keras.layers.Dense(3, trainable=False)(inputs))
    agent = small("ppo", Counter(), network=network, value_network=(5,))
    assert_same(agent.policy.torso.get_weights(), network.get_weights())
    assert [tuple(weight.shape) for weight in agent.policy.trainable_weights] == [(3, 2), (2,)]
    assert agent.critic.torso.output_shape == (None, 5)


@pytest.mark.verify
@pytest.mark.backends
def test_a_custom_network_trains_saves_and_exports(tmp_path):
    agent = small("ppo", "CartPole-v1", network=torso())
    assert (
        agent.fit("CartPole-v1", 256, verbose=0).history["approx_kl"][0] < 0.05
    )  # Dropout is off, so it stays near 0.
    agent.save(tmp_path / "agent.keras")
    loaded = tfrl.load(tmp_path / "agent.keras", {"Gate": Gate})
    assert_same(state_of(loaded), state_of(agent))
    observations = observations_of(tfrl.envs.make("CartPole-v1"))
    actor = tfrl.runtime.load(loaded.export(tmp_path / "policy.tflite"))
    assert (actor.act_batch(observations)[0] == agent.predict(observations)).all()


def test_a_regularizer_joins_the_loss():
    agent = small("ppo", Counter(), network=keras.layers.Dense(4, kernel_regularizer=keras.regularizers.L2(0.5)))
    kernels = [weight.numpy() for weight in agent.weights if weight.regularizer]
    assert len(kernels) == 2
    loss = agent.minimize(lambda: 1 + 0 * keras.ops.sum(agent.trainable_weights[0]))["loss"]
    assert float(loss) == pytest.approx(1 + 0.5 * np.sum(np.square(kernels)))


def test_a_network_for_another_shape_is_named():
    with pytest.raises(tfrl.InputError, match=r"network must map a batch of observations of shape \(2,\)"):
        small("ppo", Counter(), network=keras.Sequential([keras.Input((7,)), keras.layers.Dense(3)]))


def test_a_lambda_is_refused_since_it_could_not_be_loaded_safely():
    with pytest.raises(tfrl.InputError, match="in place of a lambda"):
        small("ppo", Counter(), network=keras.layers.Lambda(lambda x: 2 * x))


def test_an_adapted_normalization_keeps_its_statistics():
    normalization = keras.layers.Normalization()
    normalization.adapt(np.float32([[0, 10], [4, 30]]))
    agent = small("ppo", Counter(), network=keras.Sequential([keras.Input((2,)), normalization]))
    np.testing.assert_allclose(agent.policy.torso([np.float32([[4, 0]])]), [[1, -2]])


def test_a_new_layer_on_top_of_a_trained_one():
    trained = keras.layers.Dense(4)
    trained.build((None, 2))
    agent = small("ppo", Counter(), network=keras.Sequential([trained, keras.layers.Dense(3)]))
    assert_same(agent.policy.torso.get_weights()[:2], trained.get_weights())


def test_a_recurrent_layer_that_does_not_convert_names_the_way_out(tmp_path):
    frames = tfrl.Spaces(gym.spaces.Box(-1, 1, (3, 2)), gym.spaces.Discrete(2))
    with pytest.raises(tfrl.ExportError, match="unroll=True"):
        small("ppo", frames, network=keras.layers.GRU(4)).export(tmp_path / "policy.tflite")
    assert small("ppo", frames, network=keras.layers.GRU(4, unroll=True)).export(tmp_path / "policy.tflite").exists()


def test_heads_and_observations_stay_float32_under_mixed_precision():
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        agent = small("ppo", Aim())
    finally:
        keras.config.set_dtype_policy("float32")
    agent.policy.normalizer.mean.assign([5.005, 0])
    agent.policy.normalizer.variance.assign([0.005**2, 1])
    first, second = agent.predict([[5, 0], [5.01, 0]])  # bfloat16 cannot tell these apart.
    assert first == pytest.approx(-second, rel=0.05)
    assert first != 0
