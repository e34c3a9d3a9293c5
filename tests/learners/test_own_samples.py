"""An on-policy agent takes its own samples, and no other actions."""

import numpy as np
import pytest

import tfrl
from tests.roster import small
from tfrl.learners.own_samples import DRAWS, check_own

STEPS = 1000


@pytest.fixture(scope="module")
def agent():
    """Its two actions are about as likely everywhere, so that no action is a surprise."""
    return small("ppo", "CartPole-v1")


@pytest.mark.parametrize(
    ("choose", "steps", "finding"),
    [
        (lambda agent, seen: agent.predict(seen), 64, "agent's likeliest"),
        (lambda agent, seen: np.ones(len(seen), int), 256, "differ too much"),
        (lambda agent, seen: (seen[:, 2] + seen[:, 3] > 0).astype(int), 256, "differ too much"),
    ],
)
def test_a_new_agent_refuses_greedy_play_and_a_controllers(agent, choose, steps, finding):
    seen = np.random.default_rng(0).normal(size=(steps, 4))
    with pytest.raises(tfrl.InputError, match=finding):
        agent.update(tfrl.Episodes(seen, choose(agent, seen), np.ones(steps)))
    assert agent.env_steps == 0


def check_normal(draws, noise_steps=1):
    """Takes the actions and then the draws of a standard normal policy, of which the env sees the clipped ones."""
    draws = draws.clip(-30, 1)
    seen = np.cumsum(draws[0], axis=0) - draws[0]  # As in a real env, each follows from the actions before it.
    check_own([seen], [[each] for each in draws], (draws**2).sum(-1) / 2, noise_steps)


@pytest.mark.parametrize(("steps", "width", "held"), [(1, 1, 1), (20, 1, 1), (200, 17, 1), (STEPS, 2, 1), (8, 2, 64)])
def test_own_samples_pass_also_from_a_policy_that_is_an_update_behind(steps, width, held):
    random = np.random.default_rng(0)
    for _ in range(100):
        draws = random.normal(size=(DRAWS + 1, steps * held, width))
        draws[0] = draws[0, :steps].repeat(held, axis=0) + 0.2 / np.sqrt(width)
        check_normal(draws, held)


def test_a_few_actions_that_the_policy_would_never_take_are_found():
    draws = np.random.default_rng(0).normal(size=(DRAWS + 1, STEPS, 1))
    draws[0, ::25] = -8
    with pytest.raises(tfrl.InputError, match="differ too much"):
        check_normal(draws)


def test_greedy_play_adds_up_over_short_episodes():
    agent, seen = small("a2c", "CartPole-v1"), np.random.default_rng(0).normal(size=(10, 4))
    with pytest.raises(tfrl.InputError, match="agent's likeliest"):
        for _ in range(10):
            agent.update(tfrl.Episodes(seen, agent.predict(seen), np.zeros(10), np.arange(10) == 9))
    assert 10 <= agent.env_steps <= 60
