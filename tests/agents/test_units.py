"""With default settings, learning does not depend on the units of observations or rewards."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import tfrl
from tests.pairs import pairs
from tests.probes import Counter
from tests.roster import SQUASHING, small


class Signs(gym.Env):
    """Five steps, each of which pays if the action has the first sensor's sign. The second sensor is constant."""

    observation_space = Box(-np.inf, np.inf, (2,), "float64")

    def __init__(self, continuous, scale=1.0, constant=0.0, pay=1.0):
        self.action_space = Box(-1, 1, (1,)) if continuous else Discrete(2)
        self.continuous, self.scale, self.constant, self.pay = continuous, scale, constant, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        reward = self.pay * self.sign * (np.sign(action[0]) if self.continuous else 2 * int(action) - 1)
        self.t += 1
        return self.observe(), reward, self.t == 5, False, {}

    def observe(self):
        self.sign = self.np_random.choice([-1, 1])
        return np.array([self.scale * self.sign * self.np_random.uniform(0.5, 1), self.constant])


STEPS = {"PPO": 8000, "A2C": 8000, "DQN": 3000, "C51": 3000, "SAC": 2000, "TD3": 2000}
UNITS = {"tiny": {"scale": 1e-6, "constant": 101325.3}, "huge": {"scale": 1e8}}


def score(algorithm, seed, units, **settings):
    """Returns 1 for a perfect policy and 0 for chance."""

    def make():
        return Signs(algorithm.lower() in SQUASHING, **units)

    smaller = {"network": (64, 64), "batch_size": 64} if algorithm.lower() in SQUASHING else {}
    agent = getattr(tfrl, algorithm)(make, seed=seed, **smaller, **settings)
    agent.fit(make, STEPS[algorithm], verbose=0)
    return agent.evaluate(make, 50, seed=0)["episode_return"] / 5 / make().pay, agent, make


QUICK = [("PPO", "tiny", None), ("DQN", "huge", None)]
OTHERS = [
    pytest.param(*case, marks=pytest.mark.verify) for case in pairs(STEPS, UNITS, [None, "int8"]) if case not in QUICK
]


@pytest.mark.parametrize(("algorithm", "name", "quantize"), [*QUICK, *OTHERS])
def test_observations_in_any_units_are_learned_from_and_exported(algorithm, name, quantize, tmp_path):
    found, agent, make = score(algorithm, 3 if quantize else 1, UNITS[name])
    assert found > 0.8
    path = agent.export(tmp_path / "policy.tflite", quantize=quantize, validation_env=make if quantize else None)
    assert tfrl.evaluate(tfrl.runtime.load(path), make, 50, seed=0)["episode_return"] > 4


@pytest.mark.verify
@pytest.mark.parametrize("pay", [1e6, 1e-6])
def test_an_on_policy_agent_learns_from_rewards_of_any_size(pay):
    assert score("A2C", 1, {"pay": pay})[0] > 0.8


@pytest.mark.parametrize(("algorithm", "pay"), [("DQN", 1e-6), pytest.param("SAC", 1e6, marks=pytest.mark.verify)])
def test_so_does_a_replay_agent_and_its_values_are_in_the_envs_units(algorithm, pay):
    found, agent, _ = score(algorithm, 1, {"pay": pay})
    assert found > 0.8
    assert 1 < agent.value([[0.75, 0]])[0] / pay < 6


def test_steps_that_are_added_to_the_replay_buffer_reach_the_normaliser():
    agent = tfrl.DQN(Counter())
    agent.replay.add(tfrl.Episodes([[0, 10], [4, 30]], [0, 1], [1, 1], [False, True]))
    assert [weight.tolist() for weight in agent.policy.normalizer.get_weights()] == [[2, 20], [4, 100], 2]


def test_a_file_without_a_normaliser_turns_the_default_one_off_for_good(tmp_path):
    raw = small("dqn", Counter(), normalize_observations=False, reward_scale=1)
    agent = small("dqn", Counter(), normalize_observations=None, seed=1, learning_rate=0, reward_scale=1)
    with pytest.raises(ValueError, match="weight list of length 4"):
        agent.policy.set_weights(raw.policy.get_weights())
    raw.policy.save_weights(tmp_path / "raw.weights.h5")
    agent.policy.load_weights(tmp_path / "raw.weights.h5")
    agent.fit(Counter, 128, verbose=0)
    far = np.float32([[500, -70]])
    np.testing.assert_allclose(agent.policy.q_values(far), raw.policy.q_values(far), rtol=1e-6)
    episodes = tfrl.Episodes(far * np.linspace(-1, 1, 100)[:, None], np.zeros(100))
    assert tfrl.verify(tfrl.runtime.load(agent.export(tmp_path / "a.tflite")), episodes, reference=raw).passed
