"""What robot users rely on learns, as the median of three seeds. benchmarks/robots.py has the longer tasks."""

import statistics

import gymnasium as gym
import numpy as np
import pytest

import tfrl
from examples import goals, sim_to_real
from examples.hybrid_actions import Duel

pytestmark = [pytest.mark.verify, pytest.mark.scores]
SEEDS = 1, 2, 3
QUICK = {"network": (64, 64), "update_every": 32, "batch_size": 128}


def median(name, figures):
    figures = list(figures)
    print(f"{name}:", *(f"{each:.4g}" for each in figures))
    return statistics.median(figures)


def trained(agent, env, steps, episodes=100):
    agent.fit(env, steps, verbose=0)
    return agent.evaluate(env, episodes, seed=0)


def test_sac_on_cartpole():
    env = "CartPole-v1"
    assert median(env, (trained(tfrl.SAC(env, seed=s, **QUICK), env, 50_000)["episode_return"] for s in SEEDS)) >= 475


def test_sac_solves_the_hybrid_task_in_a_third_of_ppos_steps():
    def steps(agent):
        options = {"validation_env": Duel, "validation_episodes": 500, "callbacks": [tfrl.callbacks.StopAtReturn(0.99)]}
        agent.fit(Duel, steps_per_epoch=1024, epochs=100, verbose=0, **options)
        assert agent.evaluate(Duel, 500, seed=0)["episode_return"] >= 0.95
        return agent.env_steps

    settings = QUICK | {"updates_per_step": 2, "target_entropy": -2}
    sac = median("SAC's steps", (steps(tfrl.SAC(Duel, seed=seed, **settings)) for seed in SEEDS))
    assert 3 * sac <= median("PPO's steps", (steps(tfrl.PPO(Duel, seed=seed)) for seed in SEEDS))


def test_hindsight_flips_fifteen_bits():
    assert median("With hindsight", (goals.trained(seed, True)["is_success"] for seed in SEEDS)) >= 0.9
    assert median("Without", (goals.trained(seed, False)["is_success"] for seed in SEEDS)) < 0.1


class Blurred(gym.ObservationWrapper):
    """Pendulum through very noisy sensors."""

    def __init__(self):
        super().__init__(gym.make("Pendulum-v1"))
        self.observation_space = gym.spaces.Dict(dict.fromkeys(["sensors", "truth"], gym.spaces.Box(-50, 50, (3,))))

    def observation(self, truth):
        return {"sensors": np.float32(truth + self.np_random.normal(0, [0.3, 0.3, 1.5])), "truth": truth}


def test_a_privileged_critic_helps():
    def sensors_alone():
        return gym.wrappers.FilterObservation(Blurred(), ["sensors"])

    def returns(env, **settings):
        agents = (tfrl.SAC(env, seed=seed, key_torsos=False, **QUICK, **settings) for seed in SEEDS)
        return (trained(agent, env, 20_000)["episode_return"] for agent in agents)

    assert median("Privileged", returns(Blurred, privileged=["truth"])) > median("Plain", returns(sensors_alone)) + 100


def test_smoothness_halves_the_change_of_action_and_keeps_the_gain():
    env, random, found = "Pendulum-v1", -1180, []
    for smoothness in 0, 10:
        runs = [trained(tfrl.TD3(env, seed=s, smoothness=smoothness, update_every=32), env, 20_000) for s in SEEDS]
        keys = "action_change", "episode_return"
        found.append([median(f"{key} at {smoothness}", (each[key] for each in runs)) for key in keys])
    (rough, best), (smooth, kept) = found
    assert smooth <= rough / 2
    assert kept - random >= 0.95 * (best - random)


def test_the_examples_student_keeps_its_teachers_gain(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs, random = list(map(sim_to_real.main, SEEDS)), 5
    assert median("Teacher", (each["teacher"] for each in runs)) >= 450
    assert median("Kept", ((each["int8 C"] - random) / (each["teacher"] - random) for each in runs)) >= 0.9
