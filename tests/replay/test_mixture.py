"""A fixed share of each minibatch comes from the demonstrations."""

import gymnasium as gym
import keras
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import tfrl
from tests.roster import small, under_verify


class Line(gym.Env):
    """Counts from `first` for five steps, and pays what it shows."""

    observation_space = Box(-100, 100, (1,))

    def __init__(self, first=1, action_space=None):
        self.first, self.action_space = first, action_space or Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.count = self.first
        return np.float32([self.count]), {}

    def step(self, action):
        self.count += 1
        return np.float32([self.count]), self.count - 1, self.count == self.first + 5, False, {}


def minibatches(agent, *, env=Line, **options):
    """Returns the fields of the last update of a short run."""
    seen, update = [], agent.learner.model.update
    agent.learner.model.update = lambda arrays: seen.append(arrays.fields) or update(arrays)
    agent.fit(env, 256, verbose=0, **options)
    return seen[-1]


@pytest.mark.parametrize(
    "options",
    [
        {"prioritized": True},
        *under_verify({"memory": keras.layers.GRUCell(2), "sequence_length": 4, "burn_in": 2}, {"replay_size": 100}),
    ],
    ids=lambda options: next(iter(options)),
)
def test_their_share_is_fixed_and_their_returns_follow_their_own_episodes(options):
    agent = small("dqn", Line, gamma=1, n_step=2, demonstration_share=0.25, **options)
    fields = minibatches(agent, demonstrations=tfrl.record(agent, Line(-50), 2))
    for each in fields, minibatches(agent):
        seen, following = each["observations"][..., 0], each["next_observations"][..., 0]
        is_last = np.isin(seen, [5, -46]) | ((seen > 0) & (following == seen + 1))  # Or an env's newest step.
        assert (seen < 0).mean() == pytest.approx(0.25, abs=0.1 * ("memory" in options))
        np.testing.assert_array_equal(following, seen + 2 - is_last)
        np.testing.assert_array_equal(each["rewards"], np.where(is_last, seen, 2 * seen + 1))
        np.testing.assert_array_equal(each["discounts"], ~np.isin(following, [6, -45]))
    assert agent.replay.to_episodes().observations.min() == 1


@pytest.mark.parametrize("algorithm", under_verify("c51", "sac", "td3", "td7"))
def test_every_agent_with_a_buffer_takes_them_in_fit_and_update(algorithm, tmp_path):
    space = None if algorithm == "c51" else Box(-1, 1, (1,))
    agent = small(algorithm, Line(1, space), **({"v_min": -300, "v_max": 300} if algorithm == "c51" else {}))
    tfrl.record(agent, Line(-50, space), 2).save(tmp_path / "shown.npz")
    agent.update(tfrl.record(agent, Line(1, space), 20), demonstrations=tmp_path / "shown.npz")
    assert (minibatches(agent, env=lambda: Line(1, space))["observations"] < 0).mean() == 0.5


def test_what_is_refused():
    agent, shown = small("dqn", Line), tfrl.Episodes(np.float32([[1], [2]]), [0, 1])
    with pytest.raises(tfrl.InputError, match="no rewards"):
        agent.fit(Line, 100, demonstrations=shown)
    with pytest.raises(tfrl.InputError, match="Raise batch_size"):
        small("dqn", Line, batch_size=1).fit(Line, 100, demonstrations=shown)
