"""PPO learns correlated, hybrid and masked actions."""

import statistics

import gymnasium as gym
import numpy as np
import pytest

import tfrl
from examples import correlated_exploration, hybrid_actions
from tests.roster import under_scores

pytestmark = pytest.mark.verify


@pytest.mark.parametrize("seed", [1, *under_scores(2, 3)])
def test_a_full_covariance_learns_the_correlation_and_beats_the_diagonal(seed):
    slope = -1 if seed == 2 else 1
    diagonal, _, _ = correlated_exploration.train("diagonal", slope, seed)
    full, _, covariance = correlated_exploration.train("full", slope, seed)
    correlation = covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])
    print(f"Seam, slope {slope}, seed {seed}: diagonal {diagonal:.2f}, full {full:.2f}, correlation {correlation:+.2f}")
    assert correlation * slope > 0.8
    assert full > diagonal + 0.2


@pytest.mark.parametrize("seed", [1, *under_scores(2, 3)])
def test_hybrid_actions(seed, tmp_path):
    agent = tfrl.PPO(hybrid_actions.Duel, seed=seed)
    agent.fit(hybrid_actions.Duel, 100_000, verbose=0)
    actor = tfrl.runtime.load(agent.export(tmp_path / "policy.tflite"))
    score = tfrl.evaluate(actor, hybrid_actions.Duel, 500, seed=0)["episode_return"]
    print(f"Duel, seed {seed}: {score:.3f}")
    assert score >= 0.95  # Ignoring any one part gets 0.5 at most.


class Referee(gym.Wrapper):
    """Checks each action against Taxi's own rules."""

    def step(self, action):
        assert self.unwrapped.action_mask(self.unwrapped.s)[action]
        return super().step(action)


@pytest.mark.scores
def test_masked_taxi():
    def taxi():
        return tfrl.envs.with_action_mask(Referee(gym.make("Taxi-v4")))

    scores = []
    for seed in 1, 2, 3:
        agent = tfrl.PPO(taxi, seed=seed)
        agent.fit(taxi, 299_008, verbose=0)
        scores.append(agent.evaluate(taxi, 500, deterministic=False, seed=0)["episode_return"])
    print("Taxi-v4:", scores)
    assert statistics.median(scores) >= 5
