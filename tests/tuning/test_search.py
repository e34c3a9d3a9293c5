"""What a search tries, when it stops, and what it writes. The trials are simulated."""

import contextlib
import json
import math
import sys
import threading
from pathlib import Path

import filelock
import gymnasium as gym
import keras
import pytest

import tfrl
from tests.probes import Counter
from tests.tuning.simulation import Workers
from tfrl.cli import main, train
from tfrl.core import folders
from tfrl.tuning.scoring import Scoring
from tfrl.tuning.search import beats
from tfrl.tuning.space import SearchSpace
from tfrl.tuning.study import Trial

ENV = "CartPole-v1"


def slow_starter(settings, seed):
    """A longer horizon is worse halfway, and better at the end."""
    horizon = -math.log10(1 - settings.get("gamma", 0.99))
    return -horizon, horizon


@pytest.fixture
def workers(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Scoring, "of", lambda *_: Scoring(None, 500, 0.01))
    monkeypatch.setattr(folders, "staged", contextlib.nullcontext)  # A simulation saves a hundred times a second.
    return Workers(monkeypatch, slow_starter)


def record(folder):
    return json.loads(Path(folder, "tuning.json").read_text())


@pytest.mark.parametrize("count", [1, 2, 16])
def test_a_slow_starter_wins_on_fresh_seeds_within_the_time(workers, count):
    result = tfrl.tune(tfrl.PPO, ENV, 10, workers=count, seed=7, passes=2)
    assert (result.improved, result.settings["passes"]) == (True, 2)
    assert result.settings["gamma"] >= 0.9995
    assert 540 < workers.now <= 600
    *searching, _, _, _, _, _, _ = workers.jobs
    assert (searching[0].settings, {job.seed for job in searching}) == ({}, {7})
    assert len({str(job.settings) for job in searching}) == len(searching) >= 6 * count
    found = {name: value for name, value in result.settings.items() if name != "passes"}
    last = workers.jobs[-6:]
    assert [(job.settings, job.seed) for job in last] == [(each, seed) for seed in (8, 9, 10) for each in (found, {})]
    assert {(int(1000 * job.seconds), job.bar) for job in last} == {(result.steps, -math.inf)}
    assert result.default_scores == [pytest.approx(2)] * 3


def test_a_trial_is_pruned_if_it_is_behind_all_three_leaders(workers):
    workers.curve = lambda settings, seed: [-len(workers.jobs)] * 2
    tfrl.tune("ppo", ENV, workers=1, out="out")
    assert [job.bar for job in workers.jobs[:5]] == [-math.inf] * 3 + [-3, -3]
    assert [trial["score"] for trial in record("out")["trials"]] == [-1, -2, -3, *[None] * 5]


def test_a_winner_that_was_lucky_gives_way_to_the_defaults(workers, capsys):
    workers.curve = lambda settings, seed: (0, bool(settings) * (1 if seed == 0 else -1))
    result = tfrl.tune("dqn", ENV, batch_size=8)
    assert (result.settings, result.improved, result.scores) == ({"batch_size": 8}, False, [-1] * 3)
    assert "gamma" not in result.path.read_text()
    assert "Trial 1 did not beat the defaults" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("scores", "wins"),
    [
        ([(2, 1), (1, 1.5)], True),
        ([(1, 1)], False),
        ([(9, 1), (None, 1)], False),
        ([(0, 1), (0, None)], True),
        ([(2, 1), (None, None)], True),
        ([], False),
    ],
)
def test_what_beats_the_defaults(scores, wins):
    pairs = [[Trial(0, {}, 0, score=each, error=None if each is not None else "No.") for each in two] for two in scores]
    assert beats(pairs) == wins


def test_a_crash_is_survived_but_nothing_but_crashes_ends_the_search_early(workers):
    workers.curve = lambda settings, seed: None
    with pytest.raises(tfrl.InputError, match=r"No trial finished.*It crashed"):
        tfrl.tune("ppo", ENV, out="out")
    assert workers.now == 10
    workers.curve = lambda settings, seed: slow_starter(settings, seed) if settings else None
    result = tfrl.tune("ppo", ENV, out="out", passes=1)
    assert (result.improved, result.default_scores) == (True, [None] * 3)


@pytest.mark.parametrize(("killed_at", "count"), [(30, 2), (100, 2), (500, 2), (470, 1)])
def test_the_same_call_goes_on_with_the_time_that_is_left(workers, killed_at, count):
    workers.killed_at = killed_at
    with pytest.raises(KeyboardInterrupt):
        tfrl.tune("ppo", ENV, workers=count)
    before, _ = record(folder := Path("runs/ppo-CartPole-v1-tuning-1")), workers.jobs.clear()
    assert killed_at - 5 <= before["spent_seconds"] <= killed_at
    workers.now = 1000
    result = tfrl.tune("ppo", ENV, workers=count)
    assert (result.path.parent, result.improved, len(result.scores)) == (folder, True, 3)
    assert workers.now - 1000 <= 600 - before["spent_seconds"]
    after = record(folder)
    assert after["trials"][: len(before["trials"])] == before["trials"]
    assert sorted(trial["number"] for trial in after["trials"]) == [*range(len(after["trials"]))]
    steps = [trial["steps"] for trial in after["confirmations"]]
    assert steps[::2] == steps[1::2]
    workers.jobs.clear()
    assert (tfrl.tune("ppo", ENV, workers=count, out=folder), workers.jobs) == (result, [])


def test_a_folder_that_holds_something_else_is_left_alone(workers):
    tfrl.tune("ppo", lambda: gym.make("Pendulum-v1"), trials=2, out="out")
    kept = Path("out/tuning.json").read_text()
    for options, words in [
        ({"env": lambda: gym.make("Pendulum-v1", g=1.0)}, "whose env's"),
        ({"minutes": 20}, "whose minutes was 10"),
        ({"passes": 1}, "whose settings was {}"),
    ]:
        with pytest.raises(tfrl.InputError, match=words):
            tfrl.tune("ppo", **{"env": lambda: gym.make("Pendulum-v1"), "trials": 2, "out": "out"} | options)
    assert Path("out/tuning.json").read_text() == kept
    for text, words in [(kept.replace('"format_version": 1', '"format_version": 2'), "Upgrade"), ("[]", "not as tfrl")]:
        Path("out/tuning.json").write_text(text)
        with pytest.raises(tfrl.InputError, match=words):
            tfrl.tune("ppo", ENV, out="out")
    Path("out/tuning.json").unlink()
    with pytest.raises(tfrl.InputError, match="already holds a settings"):
        tfrl.tune("ppo", ENV, out="out")
    with filelock.FileLock("busy/.lock"), pytest.raises(tfrl.InputError, match="still going"):
        tfrl.tune("ppo", ENV, out="busy")


@pytest.mark.parametrize("name", ["PPO", "A2C", "IMPALA", "DQN", "C51", "PQN", "SAC", "TD3", "TD7"])
def test_a_subclass_takes_all_that_is_proposed_and_keeps_what_is_fixed(name):
    class Own(getattr(tfrl, name)):
        learning_rate = tfrl.Agent.learning_rate.with_default(0.02)

    agent = Own("Pendulum-v1" if name.startswith("TD") else ENV, network=2)
    space, trials = SearchSpace.of(agent, ["gamma"]), []
    for _ in range(8):
        trials.append(space.propose(trials, [], 0))
        agent.setting_values.update(trials[-1].settings)
    assert not any("gamma" in trial.settings for trial in trials)
    assert {"learning_rate": 0.06} in [trial.settings for trial in trials]
    assert trials[-1].settings.keys() == space.defaults.keys()


@pytest.fixture
def trained(monkeypatch):
    """Returns the agent, and the keywords of `fit`, that `tfrl train` makes from its arguments."""
    found = []
    monkeypatch.setattr(train, "_train", lambda agent, task, *_: found.append((agent, task)))
    return lambda *arguments: main(["train", *map(str, arguments), "--seed", "0"]) or found.pop()


def test_the_file_gives_the_same_agent_as_the_settings(workers, trained):
    fixed = {"network": (4, 4), "max_grad_norm": None, "gaussian": tfrl.Gaussian(squash=True)}
    fixed |= {"learning_rate": tfrl.schedules.Linear(1e-3, 0, 500)}
    result = tfrl.tune("ppo", "Pendulum-v1", trials=2, max_episode_steps=9, **fixed)
    agent, task = trained("ppo", "Pendulum-v1", "--config", result.path)
    assert agent.get_config() == tfrl.PPO(agent.spaces, seed=0, **result.settings).get_config()
    assert (agent.gamma, task["steps"], task["env"]().spec.max_episode_steps) == (0.9995, result.steps, 9)


def test_a_layer_is_never_silently_left_out_of_the_file(workers, trained):
    with pytest.warns(UserWarning, match="cannot hold the GRUCell in memory"):
        path = tfrl.tune("ppo", ENV, trials=2, memory=keras.layers.GRUCell(2)).path
    assert trained("ppo", ENV, "--config", path) == 2
    assert trained("ppo", ENV, "--config", path, "--set", "memory=GRUCell(2)")[0].state_size == 2


def test_the_command_passes_on_the_envs_options_and_its_file_remembers_them(workers, trained):
    typed = ["--mask-actions", "--env-kwargs", '{"is_rainy": true}', "--max-episode-steps", "20"]
    typed += ["--wrapper", "ClipReward(-1, 1)", "--set", "memory=GRUCell(2)", "--trials", "2", "--steps", "1e3"]
    assert main(["tune", "ppo", "Taxi-v4", *typed, "--out", "out"]) == 0
    agent, task = trained("ppo", "Taxi-v4", "--config", "out/settings.toml")
    assert (agent.gamma, agent.state_size, task["steps"]) == (0.9995, 2, 1000)
    for env in task["env"](), workers.jobs[0].task.env():
        assert ("ClipReward" in str(env), env.unwrapped.spec.kwargs["is_rainy"]) == (True, True)
        assert "action_mask" in env.observation_space.keys()  # noqa: SIM118


def holding(lock):
    return lambda: lock and Counter()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"algorithm": "ppq"}, "There is no algorithm 'ppq'"),
        ({"algorithm": "bc"}, "BC learns from recorded episodes"),
        ({"algorithm": tfrl.GAIL}, "GAIL learns from recorded episodes"),
        ({"algorithm": dict}, "must be a class such as tfrl.PPO"),
        ({"env": Counter()}, "an id or a function"),
        ({"env": holding(threading.Lock())}, "cannot be sent to a trial's process"),
        ({"minutes": 0.5}, "Give more minutes"),
        ({"minutes": 1, "workers": 1}, "Give more minutes: 3 will do"),
        ({"minutes": math.nan}, "minutes is nan"),
        ({"workers": 0}, "workers is 0"),
        ({"trials": 1}, "at least 2"),
        ({"cost_limit": 1}, "favour settings that break cost_limit"),
        ({"gama": 0.9}, "Did you mean 'gamma'"),
        ({"algorithm": "pqn", "gamma": 0.9, "q_lambda": 0.5, "learning_rate": 0.1}, "is fixed"),
    ],
)
def test_bad_input_is_refused_before_any_trial(workers, arguments, words):
    with pytest.raises(tfrl.InputError, match=words):
        tfrl.tune(**{"algorithm": "ppo", "env": ENV} | arguments)
    assert (workers.jobs, list(Path().iterdir())) == ([], [])


def test_without_optuna_the_extra_is_named(workers, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert main(["tune", "ppo", ENV]) == 2
    assert "pip install '.[tune]'" in capsys.readouterr().err
