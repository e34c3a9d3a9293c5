"""A trial keeps to its time, and its score does not pay for failing early."""

import json
import math
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import pytest

from tests.evaluation.test_env_check import Walk, unending
from tests.probes import Counter
from tests.roster import small
from tfrl.envs.scores import Episode
from tfrl.evaluation.random_play import RandomPlay
from tfrl.tuning import trial
from tfrl.tuning.scoring import Scoring

SCRIPT = """
import gymnasium as gym
import tfrl
from tests.probes import Aim

class Own(Aim): ...
class Quick(tfrl.PPO):
    learning_rate = tfrl.PPO.learning_rate.with_default(1e-3)

print("The script runs.")
gym.register("Own-v0", "__main__:Own")
options = {"network": 8, "rollout_steps": 32, "gamma": 0.9, "gae_lambda": 0.9}
print(tfrl.tune(Quick, lambda: gym.make("Own-v0"), 20, trials=2, steps=768, workers=2, **options).settings)
"""


@pytest.fixture
def scoring_of(monkeypatch):
    """Plays for a number of steps, and not for a time."""
    monkeypatch.setattr("tfrl.tuning.scoring.RandomPlay", lambda envs, seed, **_: RandomPlay(envs, seed, 300, math.inf))
    return lambda env, limit=None: Scoring.of(env, 0, limit)


def test_a_failure_is_charged_for_the_steps_that_it_cuts_off_and_a_goal_is_not(scoring_of):
    scoring = scoring_of(Walk(-0.5, -10))
    failed, lasted, reached = Episode(0, -14.5, 10, {}, -10), Episode(0, -500, 1000, {}), Episode(0, -4.5, 10, {}, 0)
    assert (scoring.limit, *map(scoring.score, [failed, lasted, reached])) == (1000, -509.5, -500, -4.5)
    assert scoring_of(Walk(-0.5, -10), 20).score(failed) == -19.5


@pytest.mark.parametrize(("pay", "final"), [(-1, -1), (-1, 0), (-1, 20), (1, -10), (0, -1)])
def test_elsewhere_the_score_is_the_return(scoring_of, pay, final):
    assert scoring_of(Walk(pay, final)).score(Episode(0, -3, 3, {}, final)) == -3


def test_only_an_env_without_a_time_limit_gets_one(scoring_of):
    envs = Walk(edit=unending), gym.wrappers.TimeLimit(Walk(edit=unending), 30), "Pendulum-v1"
    assert [(each.limit, each.length) for each in map(scoring_of, envs)] == [(1000, 1000), (None, 30), (None, 200)]


@pytest.mark.parametrize(
    ("steps", "bar", "shares"),
    [
        (None, 15, [1, 1, 1, 1, 1, 0.75, 0.5, 0.25]),
        (None, 16, [1, 1, 1, 1]),
        (1024, 15, [1, 1, 1, 0.5]),
    ],
)
def test_a_trial_decays_its_rate_and_stops_by_the_clock_the_steps_or_the_bar(monkeypatch, learner, steps, bar, shares):
    agent, clock, seen = learner
    monkeypatch.setattr(trial, "time", clock)
    task = trial.Task(lambda env, **_: agent, Counter, {}, steps, None, Scoring(None, 5, 1.0), [])
    figures = task.run(0, settings={}, seed=0, seconds=9, bar=bar)
    assert seen == [1] * (steps is None) + shares
    ending = {"score": 15, "episode_length": 5} if bar == 15 else {}
    assert figures == {"steps": 256 * len(seen), "halfway_score": 15, **ending}


@pytest.fixture(scope="module")
def agent():
    agent = small("ppo", Counter, final_decay=True)
    agent.compile(jit_compile=False)
    return agent


@pytest.fixture
def learner(agent, monkeypatch):
    """The agent, a clock on which each of its updates takes a second, and their shares of the learning rate."""
    model, seen = agent.learner.model, []
    update = model.update
    monkeypatch.setattr(model, "update", lambda arrays: seen.append(model.rate_share) or update(arrays))
    agent.set_env_steps(0)
    return agent, SimpleNamespace(monotonic=lambda: len(seen)), seen


@pytest.mark.verify
def test_a_script_without_a_guard_tunes_its_own_class_on_its_own_env(tmp_path):
    root = str(Path(__file__).parents[2])
    (tmp_path / "script.py").write_text(f"import sys; sys.path.insert(0, {root!r}){SCRIPT}")
    printed = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True)
    print(printed.stdout)
    assert printed.stdout.count("The script runs.") == 1
    assert printed.stdout.endswith("'gae_lambda': 0.9, 'learning_rate': 0.003}\n")
    study = json.loads((tmp_path / "runs/quick-env-tuning-1/tuning.json").read_text())
    assert [(each["steps"], each["error"]) for each in study["trials"] + study["confirmations"]] == [(768, None)] * 8
