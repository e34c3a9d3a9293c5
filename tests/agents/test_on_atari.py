"""What agents learn from a game, and what they remember of it."""

import json

import numpy as np
import pytest

import tfrl
from tests.roster import small
from tfrl.cli import main

GAME = "ALE/MsPacman-v5"


def make():
    return tfrl.envs.make(GAME, screen_size=12, stack_size=2, frame_skip=8)


class Watched(tfrl.DQN):
    def compute_loss(self, batch):
        loss, logs = super().compute_loss(batch)
        return loss, {**logs, "reward": batch.rewards, "ended": batch.discounts == 0}


@pytest.mark.verify
def test_clipping_and_lost_lives_are_for_learning_alone(tmp_path, capsys):
    agent = small(
        Watched, make, normalize_observations=False, n_step=1, warmup_steps=640, update_every=640, batch_size=64
    )
    history = agent.fit(GAME, 640, num_envs=1, verbose=0).history
    games = agent.replay.to_episodes()
    assert history["episode_return"] == [pytest.approx(games.returns[:-1].mean())]
    assert games.rewards.max() >= 10
    assert history["reward"] == [pytest.approx(np.mean(games.rewards > 0), rel=0.15)]
    assert history["ended"][0] > 2 * games.terminations.mean()  # A game has three lives.

    exported = agent.export(tmp_path / "policy.tflite", verbose=False)
    assert main(["evaluate", str(exported), GAME, "--episodes", "1", "--json"]) == 0
    printed = capsys.readouterr()
    assert printed.err == ""
    agent.save(tmp_path / "agent.keras")
    loaded = tfrl.load(tmp_path / "agent.keras", {"Watched": Watched})
    assert json.loads(printed.out) == loaded.evaluate(GAME, 1, seed=0) == agent.evaluate(make, 1, seed=0)


def test_atari_has_defaults_of_its_own():
    on_atari, elsewhere = tfrl.C51(make), tfrl.C51("CartPole-v1")
    assert (on_atari.v_min, on_atari.v_max, on_atari.clip_rewards, on_atari.end_on_life_loss) == (-10, 10, True, True)
    assert (elsewhere.v_min, elsewhere.v_max, elsewhere.clip_rewards) == (None, None, False)
    assert tfrl.C51(make, v_max=20).policy.support[[0, -1]].tolist() == [-10, 20]
