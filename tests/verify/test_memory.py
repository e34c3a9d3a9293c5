"""A2C, memory and curiosity learn. Training stops once validation is perfect, and is then scored on fresh episodes."""

import statistics

import keras
import pytest

import tfrl
from examples import curiosity
from tests.probes import Cue, without_velocities
from tests.roster import under_scores

pytestmark = pytest.mark.verify


def scores(algorithm, env, steps, best, tmp_path, **settings):
    """Returns each seed's score, which its `.tflite` file must match."""
    found = []
    for seed in 1, 2, 3:
        agent = getattr(tfrl, algorithm)(env, seed=seed, **settings)
        stop = tfrl.callbacks.StopAtReturn(best)
        agent.fit(env, steps, validation_env=env, validation_episodes=30, callbacks=[stop], verbose=0)
        actors = agent, tfrl.runtime.load(agent.export(tmp_path / "policy.tflite"))
        trained, shipped = (tfrl.evaluate(actor, env, 200, seed=0)["episode_return"] for actor in actors)
        print(f"{algorithm}, seed {seed}: agent {trained:.2f}, .tflite {shipped:.2f} after {agent.env_steps:,} steps")
        assert shipped == pytest.approx(trained, rel=0.01, abs=0.02)
        found.append(trained)
    return found


def test_a2c_on_cartpole(tmp_path):
    assert statistics.median(scores("A2C", "CartPole-v1", 300_000, 500, tmp_path)) >= 475


def test_recurrent_ppo_on_cartpole_without_velocities(tmp_path):
    settings = {"memory": keras.layers.GRUCell(64), "batch_size": 256}
    assert statistics.median(scores("PPO", without_velocities, 299_000, 500, tmp_path, **settings)) >= 475


@pytest.mark.parametrize("algorithm", ["PPO", *under_scores("A2C")])
def test_a_cue_from_ten_steps_earlier(algorithm, tmp_path):
    assert min(scores(algorithm, Cue, 150_000, 1, tmp_path, memory=keras.layers.GRUCell(64))) > 0.95
    assert max(map(abs, scores(algorithm, Cue, 150_000, 1, tmp_path))) < 0.2


@pytest.mark.scores
def test_icm_finds_and_keeps_a_goal_that_ppo_alone_does_not():
    curious, plain = (
        [curiosity.train(seed, icm)["episode_return"] for seed in range(1, 6)] for icm in (tfrl.ICM(), None)
    )
    print(
        "The last five epochs, with ICM and without:", *([min(each[-5:]) for each in side] for side in (curious, plain))
    )
    assert min(statistics.fmean(returns[-5:]) for returns in curious) > 0.9
    assert statistics.median(map(max, plain)) < 0.1
