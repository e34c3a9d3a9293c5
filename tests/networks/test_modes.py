"""Dropout, batch normalisation and regularizers are on in learning, and off in acting and in exports."""

import gymnasium as gym
import keras
import numpy as np
import pytest
from keras import layers, ops

import tfrl
from tests.probes import Counter, Sampled
from tests.roster import SQUASHING, assert_same, differ, small, under_verify

pytestmark = pytest.mark.backends


class Tally(keras.Layer):
    """Counts its calls in training mode."""

    def build(self, input_shape):
        self.calls = self.add_weight(shape=(), initializer="zeros", trainable=False)

    def call(self, inputs, training=False):
        if training:
            self.calls.assign_add(1.0)
        return inputs


def find(model, kind):
    return [layer for layer in model._flatten_layers() if isinstance(layer, kind)]


def trained(algorithm, *middle, **settings):
    action = gym.spaces.Box(-1, 1, (1,)) if algorithm in SQUASHING else gym.spaces.Discrete(2)

    def env():
        return Sampled(gym.spaces.Box(4, 6, (2,)), action)

    network = keras.Sequential([*middle, layers.Dense(4)])
    agent = small(algorithm, env, network=network, **{"normalize_observations": False} | settings)
    if algorithm == "bc":
        return agent, agent.fit(tfrl.record(agent, env, 100), 4, validation_split=0.2, verbose=0).history
    return agent, agent.fit(env, 256, verbose=0).history


@pytest.mark.parametrize("algorithm", ["dqn", "bc", *under_verify("sac", "td3")])
def test_a_network_is_in_training_mode_once_for_each_of_its_gradient_steps(algorithm, tmp_path):
    agent, history = trained(algorithm, Tally(), layers.BatchNormalization(momentum=0.5), layers.Dropout(0.5))
    steps = history["gradient_steps"][-1]
    counts = [float(layer.calls.numpy()) for layer in find(agent, Tally)]
    assert sorted(counts) == ([steps / 2, steps, steps] if algorithm in ("sac", "td3") else [steps])
    given = [each for each in find(agent, layers.BatchNormalization) if each.momentum == 0.5]  # SAC adds its own.
    assert len(given) == len(counts)
    for layer in given:
        assert layer.moving_mean.numpy() == pytest.approx([5, 5], abs=0.3)

    observations, before = np.random.default_rng(0).uniform(4, 6, (50, 2)), agent.get_weights()
    actor = tfrl.runtime.load(agent.export(tmp_path / "policy.tflite"))
    for each in agent, actor:
        np.testing.assert_allclose(each.act_batch(observations)[0], agent.predict(observations), atol=1e-5)
    assert_same(agent.get_weights(), before)


def test_ppos_ratio_stays_1_while_its_critic_drops_out_and_its_statistics_follow_the_rollouts():
    middle = Tally(), layers.BatchNormalization(momentum=0.5), layers.Dropout(0.5)
    agent, history = trained("ppo", *middle, learning_rate=0, batch_size=64)
    assert (history["approx_kl"], history["clip_fraction"]) == (pytest.approx([0], abs=1e-6), [0])
    assert [float(find(part, Tally)[0].calls.numpy()) for part in (agent.policy, agent.critic)] == [1, 16]
    assert find(agent.policy, layers.BatchNormalization)[0].moving_mean.numpy() == pytest.approx([2.5] * 2, abs=0.1)


def test_target_weights_keep_the_statistics_that_go_with_them():
    agent, _ = trained("dqn", layers.BatchNormalization(momentum=0.5), target_update_every=10**6)
    observations = np.float32([[5, 5]])
    with agent.target.applied():
        lagging = agent.policy.q_values(observations)
    new, _ = trained("dqn", layers.BatchNormalization(), learning_rate=0, training_mode=False)
    np.testing.assert_allclose(lagging, new.policy.q_values(observations), atol=1e-6)


@keras.saving.register_keras_serializable("tests")
class Fined(keras.Layer):
    def call(self, inputs):
        self.add_loss(0 * ops.sum(inputs) + 100)
        return inputs


@pytest.mark.parametrize(("algorithm", "copies"), [("dqn", 1), ("a2c", 2)])
def test_activity_regularizers_and_added_losses_join_the_loss_once(algorithm, copies):
    """Each row's four ones cost 4,000, and the four biases 40,000."""
    penalties = {"activity_regularizer": keras.regularizers.L1(1000), "bias_regularizer": keras.regularizers.L2(10_000)}
    ones = layers.Dense(4, kernel_initializer="zeros", bias_initializer="ones", **penalties)
    _, history = trained(algorithm, ones, Fined(), learning_rate=0)
    assert history["loss"][-1] == pytest.approx(copies * 44_100, abs=20)


@pytest.mark.verify
def test_a_cells_dropout_is_on_in_learning():
    def learned(training_mode):
        cell = layers.GRUCell(4, dropout=0.5, recurrent_dropout=0.5, seed=0)
        agent = small("dqn", Counter(), memory=cell, training_mode=training_mode, sequence_length=4, burn_in=1)
        agent.fit(Counter, 128, verbose=0)
        return agent.get_weights()

    assert differ(learned(True), learned(False))


def test_penalties_from_before_the_loss_do_not_join_it():
    class CriticOnly(tfrl.A2C):
        def compute_loss(self, batch):
            return 0 * ops.mean(self.critic(batch.observations, batch.state)), {}

    agent = small(CriticOnly, Counter(), network=keras.Sequential([layers.Dense(2), Fined()]), share_network=True)
    assert agent.fit(Counter, 64, verbose=0).history["loss"] == [100]
