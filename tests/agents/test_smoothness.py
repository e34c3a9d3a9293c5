"""The penalty on jerky actions, and the figure that `evaluate` gives for them."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box

import tfrl
from tests.agents.test_distillation import Rule
from tests.probes import Counter
from tests.roster import small, under_verify

pytestmark = pytest.mark.backends


class Flicker(gym.Env):
    """The target jumps between ±0.5, and a miss costs its square.

    So actions of ±a cost (0.5 − a)² + smoothness × 2a, which is lowest at a = 0.5 − smoothness.
    """

    observation_space = action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.target, self.steps = 0.5, 0
        return np.float32([self.target]), {}

    def step(self, action):
        reward, self.target, self.steps = -((action[0] - self.target) ** 2), -self.target, self.steps + 1
        return np.float32([self.target]), reward, False, self.steps == 10, {}


@pytest.mark.parametrize("algorithm", ["td3", *under_verify("sac", "td7")])
def test_the_policy_trades_reward_against_the_penalty(algorithm):
    smooth_critic = {"network": (32, 32), "activation": "elu"}  # With ReLU, the optimum would lie on a kink.
    agent = small(algorithm, Flicker, smoothness=0.3, gamma=0, learning_rate=3e-3, final_decay=True, **smooth_critic)
    agent.fit(Flicker, 8000, verbose=0)
    assert agent.evaluate(Flicker, 2)["action_change"] == pytest.approx(2 * (0.5 - 0.3), abs=0.08)


@pytest.mark.verify
def test_ppo_moves_less_with_the_penalty():
    changes = []
    for smoothness in 0, 2:
        agent = small("ppo", Flicker, smoothness=smoothness, gamma=0)
        history = agent.fit(Flicker, 12_000, verbose=0).history
        changes.append(agent.evaluate(Flicker, 2)["action_change"])
    assert changes == pytest.approx([1, 0], abs=0.15)
    assert history["smoothness_loss"][-1] < 0.15


def test_the_change_of_action_is_in_the_envs_units_and_within_episodes():
    class Steered(Counter):
        action_space = Box(0, 100, (2,))

    ramp = Rule(lambda observation: np.float32([3, 1]) * observation[1])
    assert tfrl.evaluate(ramp, Steered(), 3)["action_change"] == 2
    assert "action_change" not in tfrl.evaluate(Rule(lambda _: 0), Counter(), 1)


def test_a_penalty_that_would_do_nothing_is_refused():
    with pytest.raises(tfrl.InputError, match="smoothness is for Box actions"):
        small("ppo", Counter(), smoothness=1)
    with pytest.raises(tfrl.InputError, match="Give smoothness too"):
        small("sac", Flicker, sensor_noise=0.1)
