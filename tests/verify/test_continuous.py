"""The continuous agents reach their scores. SAC and TD3 do so on several seeds, and keep them in int8."""

import statistics

import pytest

import tfrl

pytestmark = pytest.mark.verify

SEEDS = 1, 2, 3
# With a gamma of 0.9999 the values climb past the goal's reward, and a policy that has found the goal then avoids it.
MOUNTAIN_CAR = {
    "gaussian": tfrl.Gaussian(sde_steps=200, std_init=3),
    "network": (64, 64),
    "normalize_observations": True,
    "entropy_weight": 0.1,
    "warmup_steps": 0,
    "update_every": 32,
    "tau": 0.01,
}


def scores(agent, env, steps, folder, **options):
    agent.fit(env, steps, verbose=0, **options)
    # TD3 may balance by swinging between its extreme actions, and rounding then changes about half of them.
    is_steep = isinstance(agent, tfrl.TD3)
    path = agent.export(
        folder / "a.tflite", quantize="int8", validation_env=env, min_agreement=0.3 if is_steep else None
    )
    int8 = tfrl.runtime.load(path)
    found = [tfrl.evaluate(actor, env, 100, seed=0)["episode_return"] for actor in (agent, int8)]
    # An episode's first steps come before any balancing, so there every policy must agree.
    starts = tfrl.verify(int8, tfrl.record(agent, env, 100, max_episode_steps=10, seed=0), min_agreement=0.9)
    print(type(agent).__name__, env, "seed", agent.seed, "agent and int8:", found, "agreement:", starts.agreement)
    assert starts.passed
    assert found[1] == pytest.approx(found[0], rel=0.03 if is_steep else 0.05)
    return found[0]


@pytest.mark.parametrize(
    ("algorithm", "seed", "steps"), [("SAC", 1, 15_000), ("TD7", 1, 15_000), *(("TD3", seed, 20_000) for seed in SEEDS)]
)
def test_small_networks_swing_the_pendulum_up(algorithm, seed, steps):
    """After 15,000 steps, about one run of TD3 in six still spins the pendulum at full speed from some starts."""
    env = "Pendulum-v1"
    agent = getattr(tfrl, algorithm)(env, seed=seed, network=(64, 64), batch_size=128, update_every=32)
    agent.fit(env, steps, verbose=0)
    score = agent.evaluate(env, 100, seed=0)["episode_return"]
    print(f"{algorithm} with small networks: {score:.1f}")
    assert score >= -170


@pytest.mark.scores
@pytest.mark.parametrize("algorithm", [tfrl.SAC, tfrl.TD3], ids=["sac", "td3"])
def test_pendulum(algorithm, tmp_path):
    env = "Pendulum-v1"
    assert statistics.median(scores(algorithm(env, seed=seed), env, 20_000, tmp_path) for seed in SEEDS) >= -170


@pytest.mark.scores
def test_gsde_on_mountain_car(tmp_path):
    env = "MountainCarContinuous-v0"
    agents = (tfrl.SAC(env, seed=seed, **MOUNTAIN_CAR) for seed in SEEDS)
    assert statistics.median(scores(agent, env, 50_000, tmp_path, num_envs=1) for agent in agents) >= 90
