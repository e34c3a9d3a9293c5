"""Wrappers that keep statistics, which no saved agent and no export has."""

import contextlib
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers.utils import RunningMeanStd

import tfrl
from tests.probes import Counter
from tests.roster import small


def paying():
    """Pays 1, 2 and 3."""
    return Counter(3)


def clipped():
    return wrappers.ClipReward(wrappers.NormalizeReward(paying()), -0.5, 0.5)


def frozen():
    env = wrappers.NormalizeReward(paying())
    env.return_rms.var, env.update_running_mean = 9.0, False
    return env


class Centred(gym.RewardWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.moments = RunningMeanStd()

    def reward(self, reward):
        self.moments.update(np.array([reward]))
        return reward - self.moments.mean


NORMALIZED_REWARDS = {
    "single": lambda: wrappers.TimeLimit(wrappers.NormalizeReward(paying()), 9),
    "clipped afterwards": clipped,
    "twice": lambda: wrappers.NormalizeReward(clipped()),
    "by a user's wrapper": lambda: Centred(paying()),
    "in some of a vector env": lambda: SyncVectorEnv([paying, clipped], autoreset_mode=AutoresetMode.SAME_STEP),
    "in other processes": lambda: AsyncVectorEnv([clipped, frozen]),
    "around a vector env": lambda: VectorWrapper(wrappers.vector.NormalizeReward(SyncVectorEnv([paying] * 2))),
    "around and inside": lambda: wrappers.vector.NormalizeReward(AsyncVectorEnv([clipped] * 2)),
}


@pytest.fixture(scope="module")
def agent():
    return small("ppo", paying)


@pytest.mark.parametrize("place", NORMALIZED_REWARDS)
def test_behind_normalised_rewards_scores_and_recordings_are_the_true_ones(place, agent):
    with contextlib.closing(NORMALIZED_REWARDS[place]()) as env:
        assert agent.evaluate(env, 4)["episode_returns"] == pytest.approx([6] * 4, rel=1e-12)
        assert tfrl.record(agent, env, 4).rewards == pytest.approx([1, 2, 3] * 4, rel=1e-12)


def test_fit_reports_the_true_returns_and_learns_from_the_wrappers_rewards(agent, monkeypatch):
    learned = []
    monkeypatch.setattr(agent.learner.model, "note_steps", learned.append)
    history = agent.fit(clipped, 64, epochs=1, num_envs=2, validation_env=clipped, verbose=0).history
    assert history["episode_return"] == history["val_episode_return"] == [6]
    assert learned[0].rewards.max() == 0.5


def test_steps_that_a_wrapper_repeats_are_summed_or_where_they_cannot_be_read_refused(agent):
    def make():
        return wrappers.MaxAndSkipObservation(clipped(), 2)

    assert tfrl.record(agent, make, 1).rewards.tolist() == [3, 3]
    with pytest.raises(tfrl.InputError, match=r"cannot read the true ones.*Remove it"):
        agent.evaluate(lambda: AsyncVectorEnv([make]))


class Standardized(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.moments = RunningMeanStd(shape=(2,))


def normalized():
    return wrappers.NormalizeObservation(paying())


NORMALIZED_OBSERVATIONS = {
    "single": lambda: wrappers.TimeLimit(normalized(), 9),
    "by a user's wrapper": lambda: SyncVectorEnv([lambda: Standardized(paying())]),
    "inside a vector env": lambda: VectorWrapper(SyncVectorEnv([normalized])),
    "in another process": lambda: AsyncVectorEnv([normalized]),
    "around a vector env": lambda: VectorWrapper(wrappers.vector.NormalizeObservation(SyncVectorEnv([paying]))),
}
WAY_OUT = r"NormalizeObservation.*Remove the wrapper.*normalize_observations"


@pytest.mark.parametrize("place", NORMALIZED_OBSERVATIONS)
def test_nothing_is_learned_or_recorded_behind_normalised_observations(place, agent):
    make, steps = NORMALIZED_OBSERVATIONS[place], agent.env_steps
    for call in (
        lambda: agent.fit(make, 32),
        lambda: agent.fit(paying, 32, num_envs=2, validation_env=make),
        lambda: tfrl.record(agent, make),
    ):
        with pytest.raises(tfrl.InputError, match=WAY_OUT):
            call()
    assert agent.env_steps == steps


def test_an_agent_that_was_made_for_them_opens_and_plays_but_is_neither_updated_nor_exported(tmp_path):
    small("ppo", normalized).save(tmp_path / "agent.keras")
    agent = tfrl.load(tmp_path / "agent.keras")
    assert agent.evaluate(normalized, 1)["episode_return"] == 6
    with pytest.raises(tfrl.InputError, match=WAY_OUT):
        agent.update(tfrl.Episodes(np.ones((2, 2)), [0, 1], [1, 1]))
    with pytest.raises(tfrl.InputError, match=WAY_OUT):
        agent.export(tmp_path / "policy.tflite")


def test_a_device_reports_the_true_returns_and_refuses_normalised_observations():
    actor = tfrl.runtime.load(Path(__file__).parents[1] / "stored" / "2" / "learners" / "ppo.tflite")
    env = gym.make("CartPole-v1", max_episode_steps=4)
    assert actor.fit(wrappers.NormalizeReward(env), 1, verbose=False)["episode_return"] == [4]
    with pytest.raises(tfrl.InputError, match=WAY_OUT):
        actor.fit(wrappers.NormalizeObservation(env), 1)
