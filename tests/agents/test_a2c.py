import gymnasium as gym
import keras
import numpy as np
import pytest
from keras import ops

import tfrl
from tests.probes import Aim, Counter
from tests.roster import small
from tfrl.backend.batch import Batch

pytestmark = pytest.mark.backends


def test_the_loss_matches_a_hand_calculation():
    agent = small("a2c", Counter(), entropy_weight=0.1, value_weight=0.25)
    agent.set_weights([np.zeros_like(weight) for weight in agent.get_weights()])  # Values of 0.
    agent.policy.head.weights[-1].assign(np.log([0.2, 0.8]))
    batch = Batch(
        observations=np.zeros((2, 2), "float32"),
        state=None,
        actions=np.int32([0, 1]),
        advantages=np.float32([1, -3]),
        returns=np.float32([1, 3]),
    )
    entropy = -(0.2 * np.log(0.2) + 0.8 * np.log(0.8))
    loss, _ = agent.compute_loss(batch.map(ops.convert_to_tensor))
    assert float(loss) == pytest.approx(-(np.log(0.2) - 3 * np.log(0.8)) / 2 + 0.25 * 5 - 0.1 * entropy)


@pytest.mark.parametrize("algorithm", ["ppo", "impala"])
def test_update_refuses_actions_that_are_not_the_agents_own_samples(algorithm):
    env = Aim()
    agent = small(algorithm, env, gaussian=tfrl.Gaussian(std_init=0.2), learning_rate=0)
    own = tfrl.record(agent, env, 200, deterministic=False, seed=0)
    assert agent.update(own)["env_steps"] == 200
    for actions, word in (np.full((200, 1), 0.5), "differ too much"), (agent.predict(own.observations), "likeliest"):
        with pytest.raises(tfrl.InputError, match=word):
            agent.update(tfrl.Episodes(own.observations, actions, own.rewards, own.terminations))
    assert agent.env_steps == 200


class Copy(gym.Env):
    """Pays 1 for an action that equals the observation, for 100 steps."""

    observation_space = action_space = gym.spaces.MultiBinary(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.draw(), {}

    def step(self, action):
        reward, self.t = float(np.array_equal(action, self.flags)), self.t + 1
        return self.draw(), reward, False, self.t == 100, {}

    def draw(self):
        self.flags = self.np_random.integers(2, size=4, dtype="int8")
        return self.flags


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.verify) for seed in range(1, 5))])
def test_with_its_defaults_it_learns_to_copy_four_flags(seed):
    agent = tfrl.A2C(Copy, seed=seed, gamma=0.4)
    agent.fit(Copy, 20_000, verbose=0)
    assert agent.evaluate(Copy, seed=0)["episode_return"] >= 90
    assert agent.evaluate(Copy, seed=0, deterministic=False)["episode_return"] >= 70


def test_with_memory_its_default_rate_is_lower():
    assert [tfrl.A2C(Counter(), memory=cell).learning_rate for cell in (None, keras.layers.GRUCell(2))] == [2e-3, 5e-4]
