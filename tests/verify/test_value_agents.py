"""DQN and C51 learn with their default settings. They may collapse later, so the best checkpoint is what counts."""

import statistics

import pytest

import tfrl
from tfrl.cli.callbacks import SaveBest

pytestmark = pytest.mark.verify


@pytest.mark.parametrize(
    ("algorithm", "env", "steps", "threshold"),
    [
        ("DQN", "CartPole-v1", 100_000, 475),
        ("C51", "CartPole-v1", 200_000, 475),
        ("DQN", "Acrobot-v1", 200_000, -100),
        ("C51", "Acrobot-v1", 200_000, -100),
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
