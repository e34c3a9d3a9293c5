"""PPO learns with its default settings, on every seed, and its `.tflite` file scores the same."""

import pytest

import tfrl
from tests.roster import under_scores

pytestmark = pytest.mark.verify


@pytest.mark.parametrize("seed", [1, *under_scores(2, 3)])
@pytest.mark.parametrize(
    ("env", "steps", "threshold"),
    [("CartPole-v1", 100_000, 475), ("Pendulum-v1", 200_000, -200)],
    ids=["cartpole", "pendulum"],
)
def test_ppo(env, steps, threshold, seed, tmp_path):
    agent = tfrl.PPO(env, seed=seed)
    agent.fit(env, steps, verbose=0)
    actors = agent, tfrl.runtime.load(agent.export(tmp_path / "policy.tflite"))
    trained, shipped = (tfrl.evaluate(actor, env, 100, seed=0)["episode_return"] for actor in actors)
    print(f"{env}, seed {seed}: agent {trained:.1f}, .tflite {shipped:.1f}")
    assert min(trained, shipped) >= threshold
    assert shipped == pytest.approx(trained, rel=0.01)
