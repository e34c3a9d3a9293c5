"""Estimates from logs whose answers are known."""

import json

import keras
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Discrete
from scipy.stats import binomtest

import tfrl
from tests.agents.test_distillation import Rule
from tests.evaluation.known_logs import TASKS, Batched
from tests.probes import Cue
from tests.roster import STORED
from tfrl.cli import main


def bandit(seed, steps=1000, *, with_probabilities=True):
    """Arm 1 pays the first of five numbers, and is tried mostly where the second is high. The best rule gets 0.399."""
    random = np.random.default_rng(seed)
    seen = random.normal(size=(steps, 5))
    odds = np.where(seen[:, 1] > 0, 0.8, 0.2)
    arms = (random.random(steps) < odds).astype(int)
    log_probs = np.log(np.where(arms, odds, 1 - odds)) if with_probabilities else None
    rewards = arms * seen[:, 0] + random.normal(0, 0.5, steps)
    return tfrl.Episodes(seen, arms, rewards, np.ones(steps, bool), log_probs=log_probs)


def test_on_a_bandit_the_estimate_is_unbiased_and_its_interval_honest():
    best, truth = Rule(lambda seen: int(seen[0] > 0)), (2 * np.pi) ** -0.5
    found = [tfrl.estimate(best, bandit(seed, 500)) for seed in range(60)]
    values = np.array([each["episode_return"] for each in found])
    assert np.mean([each["method"] == "doubly robust" for each in found]) > 0.9
    assert abs(values.mean() - truth) < 2 * values.std() / 60**0.5 < 0.02
    assert np.mean([each["low"] < truth < each["high"] for each in found]) >= 0.88
    errors = {key: np.std([each[key] for each in found]) for key in ("doubly_robust", "self_normalized")}
    assert errors["doubly_robust"] < errors["self_normalized"]
    assert np.mean([each["effective_sample_size"] for each in found]) == pytest.approx(500 / 3.125, rel=0.05)
    blind = tfrl.estimate(best, bandit(0, with_probabilities=False))
    assert (blind["method"], np.isnan(blind["effective_sample_size"])) == ("fitted Q", True)
    assert blind["low"] < truth < blind["high"]


def corridor(steps, ends):
    """A random walk on 0 to 4, which pays its place. It terminates at 4 if it `ends`, and is otherwise endless."""
    random, place, rows = np.random.default_rng(0), 0, []
    for step in random.integers(2, size=steps):
        after = int(np.clip(place + 2 * step - 1, 0, 4))
        rows.append((place, step, float(place), ends and after == 4))
        place = 0 if rows[-1][3] else after
    return tfrl.Episodes(*map(np.array, zip(*rows, strict=True)), spaces=tfrl.Spaces(Discrete(5), Discrete(2)))


def test_a_table_of_states_gives_the_exact_return_at_any_horizon():
    log, right = corridor(2000, ends=True), Rule(lambda _: 1)
    for horizon, wanted in (None, 6), (1000, 6):
        found = tfrl.estimate(right, log, max_episode_steps=horizon)
        assert found["episode_return"] == pytest.approx(wanted, abs=1e-3)
        assert wanted - 0.2 < found["low"] < wanted < found["high"] < wanted + 0.2  # An outcome may be unseen.
    assert found["logged_return"] == pytest.approx(log.returns[:-1].mean(), rel=0.03)


def test_one_endless_run_is_cut_into_episodes():
    log = corridor(5000, ends=False)
    found, starts = tfrl.estimate(Rule(lambda _: 1), log), log.observations[::500]
    assert (found["episodes"], found["max_episode_steps"]) == (10, 500)
    assert found["episode_return"] == pytest.approx(2000 - np.mean([sum(range(5 - each)) for each in starts]))
    assert found["logged_return"] == pytest.approx(log.rewards.sum() / 10)
    assert "fewer than 4 episodes" in tfrl.estimate(Rule(lambda _: 1), log, max_episode_steps=4000)["reason"]


def test_an_episode_that_was_cut_off_does_not_lower_the_logged_return():
    ends = np.isin(range(46), [9, 19, 29, 39, 42])
    log = tfrl.Episodes(np.zeros(46), np.arange(46) % 2, np.ones(46), None, ends)
    found = tfrl.estimate(Rule(lambda _: 0), log)
    assert (found["logged_return"], found["episode_return"]) == pytest.approx((10, 10))


@pytest.mark.parametrize(
    ("space", "logged", "rule", "reason"),
    [
        (Discrete(3), lambda x: 1 * (x > 0), lambda x: 2 * (x[0] > 1), "an action that the log never has, such as 2"),
        (Box(-9, 9, ()), np.tanh, lambda x: 3.0, "an action that the log never has, such as 3"),
        (Discrete(2), lambda x: 1 * (x > 0), lambda x: x[0] < 0, "does what the log never did in a similar situation"),
        (Box(-9, 9, ()), np.tanh, lambda x: -np.tanh(x[0]), "does what the log never did in a similar situation"),
    ],
)
def test_outside_the_log_it_says_that_it_cannot_tell(space, logged, rule, reason):
    seen = np.random.default_rng(0).normal(size=(2000, 1))
    options = {"spaces": tfrl.Spaces(Box(-9, 9, (1,)), space), "log_probs": np.zeros(2000)}
    log = tfrl.Episodes(seen, logged(seen[:, 0]), seen[:, 0], np.arange(2000) % 5 == 4, **options)
    found = tfrl.estimate(Rule(rule), log)
    assert reason in found["reason"]
    assert (np.isnan(found["episode_return"]), found["low"], found["high"]) == (True, -np.inf, np.inf)
    same = tfrl.estimate(Rule(lambda x: logged(x[0])), log)
    assert same["low"] < same["logged_return"] < same["high"]


@pytest.mark.verify
def test_an_actor_with_memory_is_judged_by_what_it_remembers():
    random = np.random.default_rng(0)
    log = tfrl.record(Rule(lambda _: random.integers(2)), Cue(3), 400, seed=0)
    agent = tfrl.IQL(log, seed=0, network=16, memory=keras.layers.GRUCell(8), batch_size=64, sequence_length=4)
    agent.fit(log, 5, verbose=0)
    assert agent.evaluate(Cue(3), 50, seed=0)["episode_return"] == 1
    assert tfrl.estimate(agent, log)["episode_return"] == pytest.approx(1)


def test_the_command_judges_an_export_greedy_or_sampling(tmp_path, capsys):
    policy, log = str(STORED / "pendulum_sac" / "policy.tflite"), str(tmp_path / "log.npz")
    assert main(["record", policy, "Pendulum-v1", log, "--episodes", "30", "--sample"]) == 0
    assert main(["estimate", policy, log, "--sample", "--json"]) == 0
    found = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert found["low"] < found["logged_return"] < found["high"] < found["low"] + 200
    tfrl.record(Rule(lambda _: [0.1]), "Pendulum-v1", 5, seed=0).save(log)
    assert main(["estimate", policy, log]) == 1
    assert "the log cannot tell. On " in capsys.readouterr().out


def test_a_log_that_nothing_can_be_estimated_from_is_refused():
    with pytest.raises(tfrl.InputError, match="no rewards to estimate from"):
        tfrl.estimate(Rule(lambda _: 0), tfrl.Episodes(np.zeros(9), np.zeros(9, int)))
    with pytest.raises(tfrl.InputError, match="takes no images"):
        tfrl.estimate(Rule(lambda _: 0), tfrl.Episodes(np.zeros((9, 8, 8), "uint8"), np.zeros(9, int), np.zeros(9)))


def ramp(episodes, length, *, with_final_observations=False):
    """The observation and the reward are the step's number."""
    steps = np.tile(np.arange(length), episodes)
    finals = np.full(episodes, length) if with_final_observations else None
    return tfrl.Episodes(steps, 0 * steps, steps, None, steps == length - 1, finals)


def test_a_shorter_horizon_counts_from_the_starts_and_a_longer_one_than_the_log_shows_cannot_be_told():
    found = tfrl.estimate(Rule(lambda _: 0), ramp(40, 50), max_episode_steps=10)
    assert (found["episode_return"], found["logged_return"]) == pytest.approx((45, 45))
    for log in ramp(50, 100), ramp(50, 100, with_final_observations=True):
        assert tfrl.estimate(Rule(lambda _: 0), log)["episode_return"] == pytest.approx(4950)
        assert "goes on where the log ends" in tfrl.estimate(Rule(lambda _: 0), log, max_episode_steps=300)["reason"]


@pytest.mark.parametrize(
    ("logged", "rule"),
    [
        (lambda x: 1 * (x[..., 0] > 0), lambda x: x[0] < 0),
        (lambda x: 1 * (x[..., 0] > 0), lambda x: x[0] > 0.7),
        (lambda x: 1 * (abs(x[..., 3]) > 1), lambda x: 0),
        (lambda x: 1 * (x.sum(-1) > 0), lambda x: 0),
        (lambda x: x[..., 0], lambda x: x[0] / 2),
    ],
)
def test_a_controller_that_never_explores_is_noticed_among_ten_observations_and_a_broken_one(logged, rule):
    seen = np.random.default_rng(0).normal(size=(4000, 10))
    actions, seen[7, 0] = logged(seen.copy()), -9999
    log = tfrl.Episodes(seen, actions, np.ones(4000), np.ones(4000, bool), log_probs=np.zeros(4000))
    assert "never did in a similar situation" in tfrl.estimate(Rule(rule), log)["reason"]
    assert tfrl.estimate(Rule(logged), log)["episode_return"] == pytest.approx(1)


def clicks(seed, rows=3000, items=10, rate=0.004, width=2):
    random = np.random.default_rng(seed)
    fields = random.normal(size=(rows, width)), random.integers(items, size=rows), random.random(rows) < rate
    return tfrl.Episodes(*fields, np.ones(rows, bool), log_probs=np.full(rows, -np.log(items)))


def test_the_weighted_estimates_are_those_of_their_definitions():
    log = bandit(0)
    weights = (log.actions == 1) / np.exp(log.log_probs)
    found = tfrl.estimate(Rule(lambda _: 1), log)
    assert found["inverse_propensity"] == pytest.approx(np.mean(weights * log.rewards), rel=1e-5)
    assert found["self_normalized"] == pytest.approx(np.average(log.rewards, weights=weights), rel=1e-5)


@pytest.mark.parametrize("count", [0, 1, 5])
@pytest.mark.parametrize("size", [1, -250])
def test_rare_clicks_get_the_exact_binomial_interval(count, size):
    log = clicks(0, rows=3130)
    log.actions[:] = np.arange(3130) % 10
    log.rewards[log.actions == 0] = np.arange(313) < count
    log.rewards *= size
    found = tfrl.estimate(Rule(lambda _: 0), log)
    exact = size * np.array(binomtest(count, 313).proportion_ci())
    assert (found["method"], found["episode_return"]) == ("self-normalised", pytest.approx(size * count / 313))
    assert (found["low"], found["high"]) == pytest.approx(sorted(exact), rel=0.03, abs=1e-4 * abs(size))


def test_a_log_too_small_to_say_anything_has_a_reason():
    for log in clicks(0, rows=150, rate=0.6), clicks(0, rows=150, rate=0.05), clicks(0, rate=0):
        found = tfrl.estimate(Rule(lambda _: 0), log)
        assert found["reason"]
        assert found["logged_low"] < log.rewards.mean() < found["logged_high"]


def test_an_interval_stays_within_what_can_be_earned():
    found = tfrl.estimate(Rule(lambda _: 0), clicks(0, rows=600, rate=0.99))
    assert 0.85 < found["low"] < 0.99 < found["high"] <= 1


def test_every_row_of_a_long_log_counts():
    log = clicks(0, rows=120_000)
    found = tfrl.estimate(
        Batched(tfrl.Spaces(Box(-9, 9, (2,)), Discrete(10)), lambda seen: np.zeros(len(seen), int)), log
    )
    assert found["episode_return"] == pytest.approx(log.rewards[log.actions == 0].mean())


@pytest.mark.parametrize("shape", [(600,), (8, 8)])
def test_with_probabilities_any_observation_will_do(shape):
    random = np.random.default_rng(0)
    seen, actions = random.integers(256, size=(1000, *shape), dtype="uint8"), random.integers(2, size=1000)
    paid = actions == (seen.reshape(1000, -1)[:, 0] > 127)
    log = tfrl.Episodes(seen, actions, paid, np.ones(1000, bool), log_probs=np.log(np.full(1000, 0.5)))
    found = tfrl.estimate(Rule(lambda seen: int(seen.flat[0] > 127)), log)
    assert 0.98 < found["low"] < found["episode_return"] == pytest.approx(1)


@pytest.mark.parametrize("ends_terminate", [False, True])
def test_one_number_that_matters_is_found_among_fifty(ends_terminate):
    actor, log, *_ = TASKS["a sign, 50 steps"].case(0, 5000, width=50, known=False)
    if ends_terminate:
        log = tfrl.Episodes(log.observations, log.actions, log.rewards, log.ends)
    found = tfrl.estimate(actor, log)
    assert 48 < found["low"] < found["high"] == pytest.approx(50)


def test_a_narrow_log_cannot_judge_a_policy_that_leads_away_from_it():
    """The log holds ten numbers near 0. The actor's pushes all occur in it, but they add up to places that do not."""
    random, seen, rows = np.random.default_rng(0), np.zeros((40, 10)), []
    for _ in range(100):
        pushes = random.normal(size=(40, 3))
        rows.append((seen, pushes, np.cos(seen[:, 0])))
        seen = 0.98 * seen + 0.05 * np.tile(pushes, 4)[:, :10] + random.normal(0, 0.02, seen.shape)
    fields = (np.stack(each, axis=1).reshape(4000, *each[0].shape[1:]) for each in zip(*rows, strict=True))
    log = tfrl.Episodes(*fields, None, np.arange(4000) % 100 == 99)
    assert tfrl.estimate(Rule(lambda _: np.ones(3)), log)["reason"]


def test_a_box_that_is_always_off_by_the_same_amount_cannot_be_judged():
    seen = np.random.default_rng(0).normal(size=(2000, 2))
    spaces = tfrl.Spaces(Box(-9, 9, (2,)), Box(-9, 9, ()))
    log = tfrl.Episodes(seen, seen[:, 0], -abs(seen[:, 1]), np.ones(2000, bool), spaces=spaces)
    assert tfrl.estimate(Rule(lambda x: x[0] + 0.3), log)["reason"]


class Uniform(Rule):
    def __init__(self, choices):
        random, self.choices = np.random.default_rng(0), choices
        super().__init__(lambda _: random.integers(choices))

    def probability(self, observation, action):
        return 1 / self.choices


def test_a_random_controller_gives_its_probabilities_to_an_estimate_and_to_a_recording():
    log = clicks(1, rows=2000, items=80, rate=0.3)
    found = tfrl.estimate(Uniform(80), log)
    assert (found["effective_sample_size"], found["episode_return"]) == pytest.approx((2000, log.rewards.mean()))
    assert found["high"] - found["low"] < 0.045
    assert tfrl.record(Uniform(2), "CartPole-v1", 2, seed=0).log_probs == pytest.approx(np.log(0.5))
    with pytest.raises(tfrl.InputError, match=r"probability of .* is -0\.5"):
        tfrl.estimate(type("Negative", (Uniform,), {"probability": lambda *_: -0.5})(80), log)


@pytest.mark.parametrize("lengths", [[3, 10, 5, 10, 4, 10], [3, 7, 5, 9, 11]])
def test_the_logged_return_of_labelled_episodes_is_the_files_own(lengths):
    times = np.concatenate([np.arange(length) for length in lengths])
    table = pd.DataFrame({"episode_id": np.cumsum(times == 0), "obs": times + 0.5, "action": 0, "reward": -1.0})
    found = tfrl.estimate(Rule(lambda _: 0), table)
    assert found["logged_low"] < found["logged_return"] == pytest.approx(-7)
    assert found["logged_high"] > -7


def test_a_flag_that_stays_up_at_the_goal_ends_one_episode(tmp_path):
    there = np.concatenate([np.arange(20) >= start for start in [12, 99] * 5])
    steps = {"observations": np.tile(np.arange(20.0), 10)[:, None], "actions": np.zeros(200, int)}
    np.savez(tmp_path / "log.npz", **steps, rewards=1.0 * there, terminals=there, timeouts=np.arange(200) % 20 == 19)
    found = tfrl.estimate(Rule(lambda _: 0), tmp_path / "log.npz")
    assert (found["episodes"], found["logged_return"]) == (10, pytest.approx(0.5))


@pytest.mark.parametrize("choice", [-1, 2])
def test_a_choice_that_the_log_has_no_word_for_is_named_by_its_number(choice):
    log = tfrl.Episodes(np.arange(20.0), [0, 1] * 10, [0, 1] * 10, np.ones(20), action_words=["off", "on"])
    assert f"such as {choice} for action" in tfrl.estimate(Rule(lambda _: choice), log)["reason"]
