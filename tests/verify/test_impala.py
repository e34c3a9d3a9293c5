import pytest

import tfrl
from tests.roster import under_scores
from tfrl.cli.callbacks import SaveBest

pytestmark = pytest.mark.verify


@pytest.mark.parametrize("seed", [1, *under_scores(2, 3)])
def test_impala_solves_cartpole_on_workers(seed, tmp_path):
    env, path = "CartPole-v1", tmp_path / "best.keras"
    agent = tfrl.IMPALA(env, seed=seed)
    callbacks = [SaveBest(path), tfrl.callbacks.StopAtReturn(500)]
    agent.fit(
        env, 300_000, epochs=20, workers=2, validation_env=env, validation_episodes=30, callbacks=callbacks, verbose=0
    )
    score = tfrl.load(path).evaluate(env, 100, seed=0)["episode_return"]
    print(f"IMPALA, seed {seed}: {score} after {agent.env_steps:,} steps")
    assert score >= 475
