"""`act` runs in another compiled form than `act_batch`, and must not be told apart from it."""

import concurrent.futures

import gymnasium as gym
import keras
import numpy as np
import pytest

from tests.roster import assert_same, small

pytestmark = pytest.mark.backends
OBSERVATIONS = np.random.default_rng(0).uniform(-1, 1, (400, 3)).astype("float32")


def assert_acts_like_a_batch(agent):
    actions = np.array([agent.act(each) for each in OBSERVATIONS[:5]])
    np.testing.assert_allclose(actions, agent.predict(OBSERVATIONS[:5]), atol=1e-6)
    return actions


def test_act_sees_each_change_of_a_weight_or_a_statistic():
    agent = small("ppo", "Pendulum-v1")
    before = assert_acts_like_a_batch(agent)
    for variable in agent.policy.variables:
        if variable.name in {"kernel", "bias", "mean", "variance"}:
            variable.assign(variable * 0.5 + 0.01)
            after = assert_acts_like_a_batch(agent)
            assert not np.array_equal(before, after), variable.path
            before = after


def test_threads_each_get_the_action_for_their_own_observation():
    agent = small("ppo", "Pendulum-v1", network=(256, 256))
    expected = list(map(agent.act, OBSERVATIONS))
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert_same(pool.map(agent.act, OBSERVATIONS), expected)


def test_a_policy_that_does_not_convert_still_acts(recwarn):
    torso = keras.Sequential([keras.layers.Dense(4), keras.layers.Lambda(keras.ops.arcsinh)])
    assert np.ptp(assert_acts_like_a_batch(small("ppo", "Pendulum-v1", network=torso))) > 0
    has_warned = any("acts more slowly" in str(each.message) for each in recwarn)
    assert has_warned == (keras.backend.backend() == "tensorflow")


@pytest.mark.parametrize("memory", [None, keras.layers.GRUCell(2)])
def test_each_validation_scores_the_weights_of_its_own_epoch(memory):
    def make():
        env = gym.make("Pendulum-v1", max_episode_steps=20)
        env.reset = lambda reset=env.reset, **_: reset(seed=0)
        return env

    agent, expected = small("ppo", "Pendulum-v1", memory=memory, learning_rate=0.03), []
    score = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: expected.append(agent.evaluate(make, 1)["episode_return"])
    )
    history = agent.fit("Pendulum-v1", 512, epochs=2, validation_env=make, callbacks=[score], verbose=0).history
    assert history["val_episode_return"] == pytest.approx(expected, abs=1e-3)
    assert abs(expected[0] - expected[1]) > 0.01
