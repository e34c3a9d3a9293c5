"""Recurrent off-policy agents remember, priorities save updates, and a new continuous agent learns."""

import statistics

import gymnasium as gym
import keras
import numpy as np
import pytest

import tfrl
from examples.tqc import TQC
from tests.probes import Cue
from tests.verify.test_memory import scores

pytestmark = pytest.mark.verify
QUICK = {"network": (64, 64), "update_every": 32}


def blind_pendulum():
    env = gym.make("Pendulum-v1")
    return gym.wrappers.TransformObservation(env, lambda observation: observation[:2], gym.spaces.Box(-1, 1, (2,)))


@pytest.mark.parametrize("algorithm", ["DQN", "C51"])
def test_a_cue_from_six_steps_earlier(algorithm, tmp_path):
    assert min(scores(algorithm, lambda: Cue(6), 20_000, 1, tmp_path, memory=keras.layers.GRUCell(32))) == 1


@pytest.mark.scores
@pytest.mark.parametrize(("algorithm", "summary"), [("SAC", min), ("TD3", statistics.median)])
def test_pendulum_without_velocities(algorithm, summary, tmp_path):
    """Recurrent TD3 stalls on some seeds."""
    settings = QUICK | {"memory": keras.layers.GRUCell(32), "updates_per_step": 0.5}
    assert summary(scores(algorithm, blind_pendulum, 40_000, -180, tmp_path, **settings)) >= -250


def cliff_walks(length):
    """Every way through a chain in which one action moves on and the other ends the episode. Only the far end pays."""
    steps = []
    for number in range(2**length):
        for cell in range(length):
            goes_on = bool(number >> cell & 1)
            at_end = goes_on and cell == length - 1
            steps.append((cell, (cell + goes_on) % 2, float(at_end), at_end or not goes_on))
            if not goes_on:
                break
    return tfrl.Episodes(*map(np.array, zip(*steps, strict=True)))


@pytest.mark.scores
def test_priorities_need_fewer_updates_on_a_chain_with_one_rare_reward():
    """The blind cliff walk of Schaul et al.: one of the buffer's 32,766 steps pays.

    One run's count varies severalfold, with the seed and with the processor's rounding, so medians are compared.
    """
    length, gamma = 14, 0.9
    spaces, episodes = tfrl.Spaces(gym.spaces.Discrete(length), gym.spaces.Discrete(2)), cliff_walks(length)
    cells, more = np.arange(length), tfrl.Episodes([0] * 16, [0] * 16, [0] * 16, [True] * 16)
    wanted = np.zeros((length, 2))
    wanted[cells, (cells + 1) % 2] = gamma ** cells[::-1]

    def updates(seed, prioritized):
        settings = {"gamma": gamma, "n_step": 1, "batch_size": 32, "updates_per_step": 1, "target_update_every": 16}
        agent = tfrl.DQN(spaces, seed=seed, prioritized=prioritized, **settings)
        agent.replay.add(episodes)
        while agent.env_steps < 40_000 and abs(np.array(agent.policy.q_values(cells)) - wanted).max() > 0.1:
            agent.update(more)
        return agent.env_steps

    prioritized, uniform = ([updates(seed, flag) for seed in range(1, 8)] for flag in (True, False))
    print(f"Updates until every value is within 0.1: prioritised {prioritized}, uniform {uniform}")
    assert 2 * statistics.median(prioritized) < statistics.median(uniform)


@pytest.mark.scores
def test_the_tqc_example_learns_pendulum():
    found = []
    for seed in 1, 2, 3:
        agent = TQC("Pendulum-v1", seed=seed, batch_size=128, **QUICK)
        agent.fit("Pendulum-v1", 15_000, verbose=0)
        found.append(agent.evaluate("Pendulum-v1", 100, seed=0)["episode_return"])
    print("TQC on Pendulum-v1:", found)
    assert statistics.median(found) > -200
