"""`tfrl.check` finds what is wrong in small envs that have one fault each, and nothing in healthy ones."""

import gc
import itertools
import math
import weakref
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

import tfrl
from tfrl.evaluation import random_play


class Walk(gym.Env):
    """A random walk that is terminated at ±3. `edit` may change the parts of each step's result."""

    observation_space, action_space = gym.spaces.Box(-3, 3, (2,)), gym.spaces.Discrete(2)
    calls, is_closed = 0, False

    def __init__(self, pay=1.0, final=None, edit=lambda env: {}):
        self.pay, self.final, self.edit = pay, pay if final is None else final, edit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.time = np.array([self.np_random.random(), 0], "float32"), 0
        return self.state.copy(), {}

    def step(self, action):
        self.calls, self.time = self.calls + 1, self.time + 1
        self.state[1] += 2 * action - 1
        end = abs(self.state[1]) == 3
        result = {"seen": self.state.copy(), "reward": self.final if end else self.pay, "end": end, "cut": False}
        return tuple((result | {"info": {}} | self.edit(self)).values())

    def close(self):
        self.is_closed = True


class Masked(Walk):
    def action_masks(self):
        return [False, True] if self.state[1] < 0 else [True, True]

    def step(self, action):
        assert self.action_masks()[action]
        return super().step(action)


def check(env, steps=600, **options):
    return tfrl.check(env, steps=steps, **{"seconds": 1e6} | options)


def kinds(report):
    return [finding.kind for finding in report.findings]


def unending(env):
    env.state[1] = 0
    return {}


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Time passes only where a test says so."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(random_play, "time", clock)
    return clock


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "CliffWalking-v1", "FrozenLake-v1", "Blackjack-v1"])
def test_a_healthy_env_has_no_findings(name):
    report = check(name, 900)
    assert (report.findings, report.passed, report.command) == ([], True, f"tfrl train ppo {name}")


def test_the_figures_are_those_of_the_episodes():
    report = check(Walk(2.0), max_episode_steps=2)
    assert (report.steps, report.terminations, report.truncations) == (400, 0, 200)
    assert str(report) == (
        "Random play took 400 steps, with sparse rewards.\n"
        "Episodes: 0 terminated and 200 truncated, with a mean return of 4 and a mean length of 2.0.\n"
        "Start with: tfrl.PPO(env).fit(env, steps=100_000, max_episode_steps=2)"
    )
    assert not check(Walk()).sparse


@pytest.mark.parametrize(
    ("edit", "kind", "words"),
    [
        (lambda env: {"seen": 2 * env.state}, "bounds", "observation[1] reached -6, outside its bounds of -3 and 3"),
        (lambda env: {"reward": env.calls}, "seed", "super().reset(seed=seed)"),
        (lambda env: {"seen": env.state}, "reused_array", "Return a copy"),
        (lambda env: unending(env) | {"end": env.time == 7}, "time_limit", "after exactly 7 steps"),
        (lambda env: {"info": {"action_mask": [1, 1]}}, "mask", "needs a mask from reset"),
        (lambda env: {"reward": math.nan} if env.calls == 50 else {}, "error", "in its reward at step 50"),
        (lambda env: {"seen": env.state + math.inf}, "error", "in its observation at step 1"),
        (lambda env: {"sixth": 0}, "error", "returned 6 values"),
        (lambda env: 1 / 0, "error", f"ZeroDivisionError('division by zero') at {__file__}:"),
    ],
)
def test_each_flaw_is_found_alone(edit, kind, words):
    report = check(Walk(edit=edit))
    assert kinds(report) == [kind]
    assert words in report.findings[0].message
    assert report.passed == (kind != "error") == bool(report.command)


@pytest.mark.parametrize(
    ("ends", "final", "found"),
    [
        (lambda time, is_low: time == 40 and not is_low, 1, []),
        (lambda time, is_low: time == 40 or is_low, -1, []),
        (lambda time, is_low: time == 40 or is_low, 1, ["time_limit"]),
        (lambda time, is_low: time == 40, -1, ["time_limit"]),
    ],
)
def test_a_wall_that_even_play_always_hits_is_no_time_limit(ends, final, found):
    def wall(env):
        env.height = env.state[1] + (env.height if env.time > 1 else 0)
        end = ends(env.time, env.height < -28)
        return unending(env) | {"end": end, "reward": final if end else 1}

    report = check(env := Walk(edit=wall), 3000)
    assert (kinds(report), report.episode_length, report.truncations) == (found, 40, 0)
    assert env.calls == 3000 if found else env.calls < 3000


def test_the_bound_and_the_value_beyond_it_read_differently():
    assert "reached 3.0001," in check(Walk(edit=lambda env: {"seen": np.float32([3.0001, 0])})).findings[0].message


def test_a_reused_array_is_a_fault_beneath_a_frame_stack():
    env = gym.wrappers.FrameStackObservation(inner := Walk(edit=lambda env: {"seen": env.state}), 2)
    report = check(env)
    assert (kinds(report), report.passed, report.command, env.env) == (["reused_array"], False, None, inner)
    assert kinds(check(gym.wrappers.FrameStackObservation(Walk(), 2))) == []


def test_what_fit_refuses_is_a_fault_but_a_wrong_id_is_an_error():
    worded = Walk()
    worded.observation_space = gym.spaces.Graph(gym.spaces.Discrete(2), None)
    assert "TransformObservation" in check(worded).findings[0].message
    assert not check(gym.wrappers.NormalizeObservation(Walk())).passed
    with pytest.raises(tfrl.InputError, match="Cannot make the env"):
        check("Nothing-v0")


@pytest.mark.parametrize(
    ("pay", "final", "words", "settings"),
    [
        (-0.3, -10, "looks like a penalty", ", gamma=0.91"),
        (-1, -2, "looks like a penalty", ""),
        (-1, -1, "If terminating is the goal, that is as it should be. If it is a failure", ""),
        (-1, 0, "If terminating is the goal", ""),
        (-1, -101, None, ""),
        (-1, 10, None, ""),
        (0, -1, None, ""),
    ],
)
def test_an_end_is_reported_where_it_pays_more_than_going_on(pay, final, words, settings):
    report = check(Walk(pay, final))
    assert [words in finding.message for finding in report.findings] == [True] * bool(words)
    assert report.command == f"tfrl.PPO(env{settings}).fit(env, steps=100_000)"


def test_a_goal_that_random_play_seldom_reaches_is_no_failure():
    report = check(Walk(-1, edit=lambda env: unending(env) | {"end": env.time == 600}), 900)
    assert (report.terminations, report.sparse, kinds(report)) == (1, True, [])


def test_an_endless_env_gets_a_time_limit_unless_it_has_one():
    report = check(env := Walk(edit=unending), 1200)
    assert (kinds(report), report.episode_return, env.calls) == (["endless", "no_signal"], None, 1200)
    assert report.command.endswith("max_episode_steps=1000)")
    assert kinds(check(gym.wrappers.TimeLimit(env, 5000), 1200)) == ["no_signal"]


def test_a_slow_env_is_left_in_time_and_gets_an_agent_with_replay(clock):
    times = itertools.count(0.25, 0.25)
    report = check(env := Walk(edit=lambda env: setattr(clock, "now", next(times)) or {}), seconds=5)
    assert (env.calls, report.command) == (22, "tfrl.SAC(env).fit(env, steps=100_000)")


def test_an_unused_mask_is_obeyed_and_is_in_the_command():
    report = check(Masked)
    assert (kinds(report), report.passed) == (["mask"], True)
    assert report.command.startswith("tfrl.PPO(lambda: tfrl.envs.with_action_mask(env())).fit(lambda")
    assert kinds(check(tfrl.envs.with_action_mask(Masked()))) == []
    assert kinds(check(gym.vector.SyncVectorEnv([Masked] * 2))) == ["mask", "error"]


def test_an_env_with_goals_gets_hindsight():
    class Goals(gym.ObservationWrapper):
        observation_space = gym.spaces.Dict(achieved_goal=Walk.observation_space, desired_goal=Walk.observation_space)

        def observation(self, observation):
            return dict.fromkeys(self.observation_space, observation)

        def compute_reward(self, achieved, desired, info):
            return np.ones(len(achieved))

    assert check(Goals(Walk())).command == "tfrl.SAC(env, hindsight=True).fit(env, steps=100_000)"


@pytest.mark.parametrize("mode", gym.vector.AutoresetMode)
def test_a_vector_env_counts_only_true_steps(mode):
    report = check(gym.vector.SyncVectorEnv([Walk] * 3, autoreset_mode=mode), 300)
    assert (kinds(report), report.steps, report.episode_return) == ([], 450, report.episode_length)


def test_each_agent_of_a_team_has_its_episodes():
    report = check("pettingzoo:mpe2.simple_spread_v4", 100)
    assert (kinds(report), report.truncations, report.episode_length) == ([], 6, 25)


def test_only_envs_that_it_made_are_closed_and_none_is_kept():
    given, made = Walk(), Walk()
    reports = check(given), check(lambda: made)
    assert (given.is_closed, made.is_closed, reports[0]) == (False, True, reports[1])
    reference, given = weakref.ref(given), None
    gc.collect()
    assert reference() is None
