"""With default settings, no agent depends on the units of its rewards."""

import functools

import keras
import numpy as np
import pytest

import tfrl
from tests.probes import Constant, Cue, Dock
from tests.roster import SQUASHING, assert_same, small
from tfrl.networks.normalizers import RewardUnit

OFF_POLICY = "dqn", "c51", "sac", "td3", "td7"
OWN_UNITS = {"c51": {"v_min": None, "v_max": None}, "sac": {"entropy_weight": None}}
"""Takes back what the small agents are given in the units of the rewards."""


def docks(algorithm, pay):
    return functools.partial(Dock, algorithm in SQUASHING, pay)


@pytest.mark.backends
@pytest.mark.parametrize("algorithm", OFF_POLICY)
def test_delayed_rewards_in_other_units_give_the_very_same_policy_and_values_in_those_units(algorithm, tmp_path):
    """Powers of two round alike, and these are about 1e-4 and 1e4."""
    settings = {"network": (32,), "learning_rate": 1e-2, "updates_per_step": 0.5} | OWN_UNITS.get(algorithm, {})
    agent, found = small(algorithm, docks(algorithm, 1), final_decay=True, **settings), []
    agent.save_weights(blank := tmp_path / "blank.weights.h5")
    for pay in 2.0**-13, 2.0**13:
        agent.load_weights(blank)
        agent.replay.clear()
        history = agent.fit(docks(algorithm, pay), 3072, epochs=1, verbose=0).history
        assert agent.evaluate(docks(algorithm, pay), 20, seed=0)["episode_return"] / pay > 0.85
        assert agent.value([[0.0, 3.0]])[0] / pay == pytest.approx(1, abs=0.25)
        found.append([*agent.policy.get_weights(), history["q_value"][0] / pay])
    assert_same(*found)


@pytest.mark.verify
@pytest.mark.scores
@pytest.mark.parametrize("algorithm", OFF_POLICY)
def test_with_default_settings_they_are_learned_equally_well(algorithm):
    def score(pay, seed):
        env = docks(algorithm, pay)
        agent = getattr(tfrl, algorithm.upper())(env, seed=seed)
        agent.fit(env, 4000 if algorithm in SQUASHING else 15_000, verbose=0)
        return agent.evaluate(env, 50, seed=0)["episode_return"] / pay

    tiny, huge = ([score(pay, seed) for seed in (11, 12, 13)] for pay in (1e-4, 1e4))
    print(algorithm, "× 1e-4:", np.round(tiny, 3), "× 1e4:", np.round(huge, 3))
    assert min(tiny + huge) > 0.9
    assert tiny == pytest.approx(huge, abs=0.05)


class Paying(Constant):
    def __init__(self, pay, length=1000):
        super().__init__(length, (False, True))
        self.pay = pay

    def reward(self):
        return self.pay


@pytest.mark.parametrize("algorithm", ["dqn", "c51"])
def test_a_lasting_change_of_scale_is_followed_both_ways(algorithm):
    agent = small(algorithm, Constant(), gamma=0.5, replay_size=256, updates_per_step=2, **OWN_UNITS.get(algorithm, {}))
    for pay, steps in (1e-3, 512), (1e3, 1024), (100, 2048):
        agent.fit(lambda pay=pay: Paying(pay), steps, verbose=0)
        assert agent.value([[1, 1]])[0] == pytest.approx(2 * pay, rel=0.05)


def test_the_unit_falls_again_once_large_rewards_have_stayed_away():
    unit = RewardUnit()
    factors = [float(unit.follow(size, 2000, 1.0)) for size in (0.0, 64.0, 1.0, 0.0, 0.0, 1.0, 1.0)]
    assert (factors, float(unit.value)) == ([1, 1, 1, 1, 1, 1, pytest.approx(64 / 12)], 12)


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [("dqn", {"dueling": True}), ("sac", {"entropy_weight": None, "normalized_critic": False})],
)
def test_a_new_unit_leaves_the_values_and_their_targets_as_they_were(algorithm, settings):
    agent, seen = small(algorithm, docks(algorithm, 1), **settings), np.float32([[0.5, 1], [-0.25, 3]])

    def values():
        with agent.target.applied():
            lagging = agent.state_values(seen, None)
        return np.array([agent.state_values(seen, None), lagging]), float(getattr(agent, "temperature", 0))

    agent.rescale_values(agent.reward_unit.follow(2.0, 1, 1.0))
    before = values()
    agent.rescale_values(agent.reward_unit.follow(100.0, 1, 1.0))
    assert float(agent.value_unit) == 150
    for old, new in zip(before, values(), strict=True):
        np.testing.assert_allclose(new, old, rtol=1e-4)


def test_c51_keeps_its_distribution_when_its_support_widens():
    agent = tfrl.C51(Constant(), network=2)
    agent.reward_unit.follow(1.0, 1, 1.0)
    logits = -0.5 * np.square((agent.policy.support - np.float32([[40], [-20]])) / 12)
    agent.policy.set_weights([*map(np.zeros_like, agent.policy.get_weights()[:-1]), logits.ravel()])
    agent.rescale_values(agent.reward_unit.follow(1.2, 1, 1.0))
    found = agent.policy.value_distribution([[1, 1]])
    np.testing.assert_allclose(1.8 * np.array([found.mean()[0], found.stddev()[0]]), [[40, -20], [12, 12]], rtol=0.02)


def test_c51_finds_the_support_of_returns_that_its_first_steps_did_not_show():
    class Haven(Constant):
        """Nothing pays until action 1 has been taken four times in a row. From then on each such step does."""

        def reset(self, **options):
            self.run = 0
            return np.zeros(2, "float32"), super().reset(**options)[1]

        def step(self, action):
            self.run = min(self.run + 1, 4) * int(action)
            return np.float32([self.run, 0]), 100.0 * (self.run == 4), *super().step(action)[2:]

    agent = small("c51", Haven(), v_min=None, v_max=None, gamma=0.9, n_step=1, epsilon=1.0, updates_per_step=1)
    agent.fit(lambda: Haven(50, (False, True)), 4096, verbose=0)
    assert agent.value([[4, 0]])[0] == pytest.approx(1000, rel=0.1)


def test_c51_with_memory_learns_a_cue_that_pays_1():
    agent = tfrl.C51(Cue(6), seed=0, memory=keras.layers.GRUCell(32))
    agent.fit(lambda: Cue(6), 4000, verbose=0)
    assert agent.evaluate(lambda: Cue(6), 20, seed=0)["episode_return"] == 1


def test_settings_in_the_units_of_the_rewards_stay_in_the_envs():
    agent = small("sac", docks("sac", 1), entropy_weight=30.0)
    agent.reward_unit.follow(50.0, 1, 1.0)
    assert (float(agent.temperature), float(agent.value_unit)) == pytest.approx((30, 50))


def test_a_scale_that_is_given_is_kept():
    agent = small("dqn", Constant(), gamma=0.5, reward_scale=1e-3, updates_per_step=2)
    agent.fit(lambda: Paying(3000), 1024, verbose=0)
    assert (agent.value([[1, 1]])[0], np.max(agent.policy.q_values([[1, 1]]))) == pytest.approx((6000, 6), rel=0.05)


def test_a_policy_brings_the_unit_of_its_values():
    trained = small("dqn", Constant())
    trained.reward_unit.follow(100.0, 1, 1.0)
    assert small("dqn", Constant(), policy=trained.policy).value([[1, 1]]) == trained.value([[1, 1]])


@pytest.mark.backends
@pytest.mark.parametrize(("algorithm", "scale"), [("dqn", 0.1), ("td3", 1), ("c51", 1)])
def test_a_scale_that_is_given_later_leaves_the_values_as_they_were(algorithm, scale, tmp_path):
    agent = small(algorithm, docks(algorithm, 1), **OWN_UNITS.get(algorithm, {}))
    agent.reward_unit.follow(0.5, 1, 1.0)
    for weight in agent.value_weights()[1::2]:  # C51's atoms get a peak at a fifth of the support.
        weight.assign(-abs(np.arange(weight.shape[0]) % 21 - 14.0) if algorithm == "c51" else weight + 1)
    agent.save(tmp_path / "agent.keras")
    loaded, seen = tfrl.load(tmp_path / "agent.keras", reward_scale=scale), agent.observation_sample.get()
    assert float(loaded.value_unit) == pytest.approx(1 / scale)
    np.testing.assert_allclose(loaded.value(seen), agent.value(seen), rtol=0.1 if algorithm == "c51" else 1e-5)


def test_that_unit_outlasts_minibatches_without_a_reward():
    trained = small("dqn", Constant())
    trained.reward_unit.follow(100.0, 1, 1.0)
    agent = small("dqn", Constant(), policy=trained.policy)
    for size in 0.0, 100.0:
        agent.rescale_values(agent.reward_unit.follow(size, 1, 1.0))
        assert agent.value([[1, 1]]) == trained.value([[1, 1]]) != 0


def test_c51s_support_is_not_sized_for_the_penalties_of_random_play():
    agent = tfrl.C51("CliffWalking-v1", seed=0, network=32)
    agent.fit("CliffWalking-v1", 30_000, max_episode_steps=100, verbose=0)
    assert float(agent.value_unit) <= 1.6
    assert agent.evaluate("CliffWalking-v1", 1, max_episode_steps=100)["episode_return"] >= -17
