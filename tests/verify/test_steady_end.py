"""With only an env and a number of steps, the last policy is one to export."""

import pytest

import tfrl

pytestmark = [pytest.mark.verify, pytest.mark.scores]


@pytest.mark.parametrize(
    ("algorithm", "env", "enough", "seeds", "needed"),
    [
        ("PPO", "CartPole-v1", 475, 20, 20),
        ("PPO", "Pendulum-v1", -200, 10, 10),
        ("DQN", "CartPole-v1", 475, 10, 9),
        ("A2C", "CartPole-v1", 475, 10, 9),
    ],
)
def test_the_last_policy_of_a_default_fit_solves_its_task(algorithm, env, enough, seeds, needed):
    found = []
    for seed in range(100, 100 + seeds):
        agent = getattr(tfrl, algorithm)(env, seed=seed)
        agent.fit(env, 100_000, verbose=0)
        found.append(agent.evaluate(env, 50, seed=0)["episode_return"])
    print(algorithm, env, found)
    assert sum(score >= enough for score in found) >= needed
