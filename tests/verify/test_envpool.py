"""EnvPool's batches of envs work as they are."""

import pytest

import tfrl

pytestmark = pytest.mark.verify


def test_ppo_learns_cartpole_in_a_pool_and_plays_it_in_gymnasium():
    import envpool

    pool = envpool.make_gymnasium("CartPole-v1", num_envs=8, seed=0)
    agent = tfrl.PPO(pool, seed=0)
    history = agent.fit(pool, 60_000, verbose=0).history
    assert history["episode_length"] == history["episode_return"]  # A step that only resets an env counts for nothing.
    assert agent.evaluate("CartPole-v1", 20, seed=0)["episode_return"] >= 475
