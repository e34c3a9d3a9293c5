"""A lone wild reading or reward changes little, and a real change of scale is followed."""

import copy
import functools

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import tfrl
from tests.probes import Dock
from tests.roster import SQUASHING, small
from tests.runtime.test_learning import LEARNERS, values_of
from tfrl.core.outliers import RewardLimit, moments

STEPS = 3072
WILD_VALUES = st.builds(lambda sign, power: sign * 10.0**power, st.sampled_from([-1, 1]), st.floats(3, 17))
GLITCHES = st.tuples(st.sampled_from(["reading", "reward"]), st.integers(1, STEPS), WILD_VALUES)


@pytest.fixture(scope="module", params=["ppo", "dqn", "td3"])
def learn(request, tmp_path_factory):
    """Returns what trains the same new agent on one env with a glitch, and then gives its score and its deviations."""
    make = functools.partial(Dock, request.param in SQUASHING)
    options = {"rollout_steps": 128} if request.param == "ppo" else {"updates_per_step": 0.5}
    agent = small(request.param, make, network=(32,), learning_rate=1e-2, final_decay=True, **options)
    agent.save_weights(blank := tmp_path_factory.mktemp("blank") / "blank.weights.h5")

    @functools.cache
    def run(glitch):
        agent.load_weights(blank)
        agent.learner.replay and agent.replay.clear()
        agent.fit(make(glitch=glitch), STEPS, epochs=1, verbose=0)
        return agent.evaluate(make, 20, seed=0)["episode_return"], np.sqrt(agent.policy.normalizer.variance.numpy())

    return run


@settings(max_examples=4)
@given(glitch=GLITCHES)
@example(glitch=("reading", 100, 65535))
@example(glitch=("reward", 1, 1e6))
@example(glitch=("reward", 2000, -1e6))
def test_one_wild_reading_or_reward_leaves_the_policy_unharmed(learn, glitch):
    (clean, deviations), (score, found) = learn((None, None, None)), learn(glitch)
    assert min(clean, score) > 0.85
    assert found == pytest.approx(deviations, rel=0.2)


class Glitching(gym.Wrapper):
    def __init__(self, field, step):
        super().__init__(gym.make("CartPole-v1"))
        self.field, self.left = field, step

    def step(self, action):
        seen, reward, *rest = super().step(action)
        self.left -= 1
        if self.left == 0:
            seen, reward = (np.float32([0, 0, 65535, 0]), reward) if self.field == "reading" else (seen, 1e6)
        return seen, reward, *rest


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_nor_do_they_harm_a_device(name, tmp_path):
    def learned(field, step):
        actor = tfrl.runtime.load(LEARNERS / f"{name}.tflite")
        actor.fit(Glitching(field, step), 1024, verbose=False)
        return values_of(actor, tmp_path)

    clean = learned("reward", -1)
    for ours, theirs in zip(learned("reward", 100), clean, strict=True):
        np.testing.assert_array_equal(ours, theirs)  # It counts as the largest other reward, which is the true one.
    variances = learned("reading", 100)[1], clean[1]
    assert np.sqrt(variances[0][2]) == pytest.approx(np.sqrt(variances[1][2]), rel=0.2)


def test_nor_a_first_reading_that_comes_alone():
    agent = small("dqn", Dock(), update_every=1, warmup_steps=64)
    agent.fit(Dock(glitch=("reading", 1, 65535)), 64, verbose=0)
    _, variance, count = agent.policy.normalizer.get_weights()
    assert (np.sqrt(variance[0]), count) == (pytest.approx(0.7, abs=0.15), 64)


def test_nor_a_log():
    log = tfrl.record(small("ppo", Dock()), Dock(), 200, seed=0, deterministic=False)
    wild = copy.deepcopy(log)
    wild.rewards[301], wild.observations[17, 0] = 1e6, 65535
    agent = small("iql", log, min_minibatches=300, final_decay=True)
    agent.fit(wild, 1, verbose=0)
    assert np.sqrt(agent.policy.normalizer.variance.numpy()) == pytest.approx(log.observations.std(axis=0), rel=0.02)
    assert agent.evaluate(Dock, 20, seed=0)["episode_return"] > 0.85


def running_deviation(batches, envs=1):
    space, known = tfrl.Spaces(gym.spaces.Box(-np.inf, np.inf, (1,)), gym.spaces.Discrete(2)).observation, [0, 0, 0]
    for batch in batches:
        count, mean, variance = moments(space, [batch[:, None]], [0], known, envs)
        share, shift = count / (known[2] + count), mean - known[0]
        pooled = (1 - share) * (known[1] + share * shift**2) + share * variance
        known = [known[0] + share * shift, pooled, known[2] + count]
    return np.sqrt(known[1][0])


@pytest.mark.parametrize("size", [1, 8, 2000])
def test_rare_glitches_never_add_up_but_a_lasting_change_of_readings_is_followed(size):
    rows = np.random.default_rng(0).normal(size=10_000)

    def deviation(rows):
        return running_deviation([rows[:2000], *np.split(rows[2000:], 8000 // size)])

    assert deviation(np.where(np.arange(10_000) % 2000 == 5, 65535, rows)) == pytest.approx(1, rel=0.05)
    changed = rows * np.where(np.arange(10_000) < 4000, 1, 1000)
    assert deviation(changed) == pytest.approx(changed.std(), rel=0.15)


@pytest.mark.parametrize(("envs", "lasting"), [(1, 10), (8, 5), (64, 1)])
def test_a_glitch_that_lasts_some_steps_in_every_env_is_one_glitch(envs, lasting):
    rows, limit = np.random.default_rng(0).normal(size=(256, envs)), RewardLimit()
    rows[110 : 110 + lasting] = 65535
    assert running_deviation([rows.ravel()], envs) == pytest.approx(1, rel=0.25)
    for step in rows:
        limit.add(step, np.zeros(envs, bool), envs)
    assert limit.clip(rows).max() == abs(rows[rows < 65535]).max()


def test_a_glitch_in_a_feature_that_has_been_constant_does_not_drown_what_follows():
    idle, moving = 65535.0 * (np.arange(3000) == 2500), np.random.default_rng(0).normal(size=3000)
    assert running_deviation(np.split(np.append(idle, moving), 750), 8) == pytest.approx(0.5**0.5, rel=0.1)


@pytest.mark.parametrize("wild", [-1e3, 1e6])
def test_a_wild_reward_that_ends_the_only_episode_to_terminate_is_no_goal(wild):
    rewards, limit = np.append(np.full(99, -2.0), wild), RewardLimit()
    limit.add(rewards, np.arange(100) == 99)
    assert abs(limit.clip(rewards)).max() == 2


def test_a_rare_flag_keeps_its_exact_deviation():
    flags = 1e-6 * (np.arange(2000) == 77)
    assert running_deviation([flags]) == pytest.approx(flags.std(), rel=1e-4)


def test_a_large_reward_counts_in_full_once_it_has_recurred_or_if_every_termination_pays_it():
    limit, costs, no = RewardLimit(), np.full(64, -0.1), np.zeros(64, bool)
    jackpot, found = np.append(costs[1:], 100), []
    limit.add(costs, no)
    goal = RewardLimit(limit.state)
    goal.add(jackpot, jackpot > 0)
    for _ in range(3):
        limit.add(jackpot, no)
        found.append(limit.clip(jackpot)[-1])
    assert (found, goal.clip(jackpot)[-1]) == ([0.1, 0.1, 100], 100)


@pytest.mark.parametrize("algorithm", ["a2c", "dqn"])
def test_a_glitch_that_was_the_first_reward_of_all_is_forgotten(algorithm):
    agent = small(algorithm, Dock())
    agent.fit(Dock(pay=0, glitch=("reward", 1, 1e6)), 256, verbose=0)
    agent.fit(Dock(), 64, verbose=0)
    assert 0.1 < float(agent.value_unit if algorithm == "dqn" else agent.reward_scaler.scale) < 2
