"""The value agents learn with their default settings. They may collapse later, so their best policy is what counts."""

import statistics

import pytest

import tfrl
from tfrl.cli.callbacks import SaveBest

pytestmark = pytest.mark.verify


@pytest.mark.parametrize("algorithm", ["C51", "PQN"])
def test_cartpole_is_solved(algorithm):
    env, stop = "CartPole-v1", tfrl.callbacks.StopAtReturn(500)
    agent = getattr(tfrl, algorithm)(env, seed=1)
    agent.fit(env, 200_000, epochs=40, validation_env=env, validation_episodes=30, callbacks=[stop], verbose=0)
    score = agent.evaluate(env, 100, seed=0)["episode_return"]
    print(f"{algorithm}: {score:.1f} after {agent.env_steps:,} steps")
    assert score >= 475


@pytest.mark.parametrize(
    ("algorithm", "env", "steps", "threshold"),
    [
        ("DQN", "CartPole-v1", 100_000, 475),
        pytest.param("C51", "CartPole-v1", 200_000, 475, marks=pytest.mark.scores),
        pytest.param("DQN", "Acrobot-v1", 200_000, -100, marks=pytest.mark.scores),
        pytest.param("C51", "Acrobot-v1", 200_000, -100, marks=pytest.mark.scores),
    ],
)
def test_the_best_checkpoint_on_fresh_episodes(algorithm, env, steps, threshold, tmp_path):
    def score(seed):
        best = tmp_path / f"{seed}.keras"
        getattr(tfrl, algorithm)(env, seed=seed).fit(
            env, steps, validation_env=env, callbacks=[SaveBest(best)], verbose=0
        )
        agent = tfrl.load(best)
        actors = agent, tfrl.runtime.load(agent.export(tmp_path / "policy.tflite"))
        trained, shipped = (tfrl.evaluate(actor, env, 100, seed=0)["episode_return"] for actor in actors)
        print(f"{algorithm}, {env}, seed {seed}: agent {trained:.1f}, .tflite {shipped:.1f}, step {agent.env_steps}")
        return min(trained, shipped)

    assert statistics.median(map(score, [1, 2, 3])) >= threshold
