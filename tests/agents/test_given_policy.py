"""An agent that is given a policy acts from it from the first step."""

import copy

import gymnasium as gym
import keras
import numpy as np
import pytest
from gymnasium.spaces import Box

import tfrl
from tests.probes import Counter
from tests.roster import small

pytestmark = pytest.mark.filterwarnings("ignore:Nothing will be learned")


class Motor(gym.Env):
    """Notes the highest voltage that it has been given."""

    observation_space, action_space, peak = Box(-1, 1, (1,)), Box(-24, 24, (1,)), 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 1).astype("float32"), {}

    def step(self, action):
        self.peak = max(self.peak, abs(float(action[0])))
        return self.reset()[0], 0.0, False, False, {}


def peak(agent):
    agent.fit(motor := Motor(), 200, verbose=0)
    return motor.peak


def test_sac_drives_a_motor_as_its_clone_does_also_after_a_save(tmp_path):
    seen = np.linspace(-1, 1, 512, dtype="float32")[:, None]
    clone = small("bc", Motor(), gaussian=tfrl.Gaussian(squash=True))
    clone.fit(tfrl.Episodes(seen, 3 * seen), 60, verbose=0)
    options = {"batch_size": 8, "update_every": 50}
    tfrl.SAC(Motor(), seed=0, policy=clone.policy, **options).save(tmp_path / "agent.keras")
    assert 2.5 < peak(tfrl.load(tmp_path / "agent.keras")) < 6


def test_weights_that_are_set_count_as_given_and_a_blank_policy_warms_up_at_random():
    agent = small("td3", Motor(), warmup_steps=1000, exploration_noise=0.01)
    assert peak(agent) > 23
    agent.policy.set_weights([0 * each for each in agent.policy.get_weights()])
    assert peak(agent) < 1.2


@pytest.mark.parametrize(("algorithm", "last"), [(tfrl.DQN, 0.15), (tfrl.C51, 0.05), (tfrl.PQN, 0.2)])
def test_a_default_epsilon_skips_its_random_start(algorithm, last):
    trained = algorithm(Counter(), network=2)
    trained.policy.set_weights([each + 1 for each in trained.policy.get_weights()])
    agent, own = (
        algorithm(Counter(), policy=trained, **options) for options in ({}, {"epsilon": tfrl.schedules.Linear(1, 0, 9)})
    )
    assert (trained.epsilon, agent.epsilon, agent.policy.epsilon, own.epsilon) == (1, last, last, 1)
    assert agent.learning_rate == trained.learning_rate and getattr(agent, "v_min", None) is None


def test_a_copy_of_a_new_agent_is_still_new():
    inputs = keras.Input((2,))
    agent = tfrl.DQN(Counter(), network=keras.Model(inputs, keras.layers.Dense(2)(inputs)))
    assert copy.deepcopy(agent).has_blank_policy()
