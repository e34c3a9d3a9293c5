"""Weights must mean in an agent what they meant in the one that saved them."""

import keras
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import tfrl
from tests.roster import assert_same, state_of
from tests.runtime.test_learning import LEARNERS

SEEN, PUSH = Box(-1, 1, (2,)), Box(-1, 1, (1,))
BOX, CHOICE = tfrl.Spaces(SEEN, PUSH), tfrl.Spaces(SEEN, Discrete(2))


class Shaky(keras.layers.Dropout):
    def __init__(self, rate=0.5, **options):
        super().__init__(rate, **options)

    def call(self, inputs, training=False):
        return super().call(inputs, training=True)


def layer(activation, **options):
    return {"network": keras.layers.Dense(4, activation, **options)}


def make(algorithm, env, **settings):
    return algorithm(env, **{"network": 4} | settings)


def keys(*names):
    return {"env": tfrl.Spaces(Dict([(name, SEEN) for name in names]), PUSH)}


@pytest.mark.parametrize(
    ("algorithm", "theirs", "ours", "cause"),
    [
        (tfrl.PPO, {}, {"activation": "relu"}, "activation is 'tanh' in the file and 'relu' here"),
        (tfrl.PPO, layer("tanh"), layer("elu"), "A layer of its network differs"),
        (tfrl.PPO, {}, {"gaussian": tfrl.Gaussian(squash=True, std_init=1)}, "gaussian is None in the file"),
        (tfrl.PPO, {}, {"env": tfrl.Spaces(SEEN, Box(-2, 2, (1,)))}, "action space is"),
        (tfrl.PPO, keys("left", "right"), keys("right", "left"), "order of keys is"),
        (tfrl.PPO, {}, {"network": 8}, r"network is \(4,\) in the file and \(8,\) here"),
        (tfrl.PPO, {"env": CHOICE}, {"env": tfrl.Spaces(SEEN, Discrete(2, start=5))}, "action space is"),
        (tfrl.C51, {"env": CHOICE, "v_max": 5}, {"env": CHOICE}, "v_max is 5.0 in the file"),
        (tfrl.DQN, {"env": CHOICE, "reward_scale": 0.1}, {"env": CHOICE}, "reward_scale is 0.1 in the file"),
    ],
)
def test_weights_that_would_act_differently_are_refused_with_the_setting(algorithm, theirs, ours, cause, tmp_path):
    make(algorithm, **{"env": BOX} | theirs).save_weights(path := tmp_path / "a.weights.h5")
    agent = make(algorithm, **{"env": BOX} | ours)
    before = agent.get_weights()
    with pytest.raises(tfrl.InputError, match=cause):
        agent.load_weights(path)
    assert_same(before, agent.get_weights())


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"network": None}, {"network": (64, 64), "normalize_observations": True, "gamma": 0.5}),
        ({"network": Shaky()}, {"network": Shaky()}),
        (layer("relu"), layer("relu", kernel_regularizer="l2") | {"activation": "elu"}),
    ],
)
def test_settings_that_leave_the_actions_alone_may_differ(theirs, ours, tmp_path):
    (first := make(tfrl.PPO, BOX, **theirs)).save(path := tmp_path / "a.keras")
    (second := make(tfrl.PPO, BOX, **ours)).load_weights(path)
    assert_same(state_of(first), state_of(second))


@pytest.mark.parametrize(
    ("suffix", "cause"), [(".keras", "activation is 'relu' in the file"), (".tflite", "activation")]
)
def test_an_older_agent_and_a_devices_file_are_checked_too(suffix, cause):
    with pytest.raises(tfrl.InputError, match=cause):
        tfrl.DQN("CartPole-v1", network=4, activation="tanh").load_weights((LEARNERS / "dqn").with_suffix(suffix))
    (agent := tfrl.DQN("CartPole-v1", network=4)).load_weights((LEARNERS / "dqn").with_suffix(suffix))
    assert (agent.env_steps, agent.reward_scale) == (256, 1)
