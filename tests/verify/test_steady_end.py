"""With only an env and a number of steps, the last policy is one to export."""

import pytest

import tfrl

pytestmark = pytest.mark.verify


@pytest.mark.parametrize(("algorithm", "seeds", "needed"), [("PPO", 20, 20), ("DQN", 10, 9)])
def test_the_last_policy_of_a_default_fit_solves_cartpole(algorithm, seeds, needed):
    found = []
    for seed in range(seeds):
        agent = getattr(tfrl, algorithm)("CartPole-v1", seed=seed)
        agent.fit("CartPole-v1", 100_000, verbose=0)
        found.append(agent.evaluate("CartPole-v1", 30, seed=0)["episode_return"])
    print(algorithm, found)
    assert sum(score >= 475 for score in found) >= needed
