"""Agents solve CartPole with `act` and `update` alone."""

import pytest

import tfrl
from examples.own_loop import train

pytestmark = pytest.mark.verify


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("algorithm", ["PPO", "DQN"])
def test_cartpole(algorithm, seed):
    agent = train(getattr(tfrl, algorithm), seed)
    score = agent.evaluate("CartPole-v1", 100, seed=0)["episode_return"]
    print(f"{algorithm}, seed {seed}: {score:.1f} after {agent.env_steps:,} steps")
    assert score >= 475
