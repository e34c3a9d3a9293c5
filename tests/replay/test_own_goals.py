"""Hindsight gives a step the outcome that the env itself would have given for the new goal, or refuses the env."""

import functools
import threading

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.wrappers import TransformObservation, TransformReward, vector

import tfrl
from tests.envs.sources import source_on
from tfrl.envs.factory import open_envs
from tfrl.envs.goals import GoalRules
from tfrl.replay import Replay
from tfrl.replay.hindsight import Hindsight

ACHIEVED, DESIRED, CELLS = "achieved_goal", "desired_goal", 6


def goals_in(box):
    return Dict({ACHIEVED: box, DESIRED: box})


class Rail(gym.Env):
    """A walk along six cells. The goal pays 1 and ends the episode, and only `compute_reward` says so."""

    observation_space, action_space = goals_in(Box(0, CELLS - 1, (1,))), Discrete(2)
    reach = 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.place, self.goal), self.time = self.np_random.choice(CELLS, 2, replace=False), 0
        return self.observe(), {}

    def step(self, action):
        self.place, self.time = np.clip(self.place + 2 * action - 1, 0, CELLS - 1), self.time + 1
        reward, ended = self.outcome(self.place, self.goal, action)
        return self.observe(), reward, ended, self.time == 12, {}

    def observe(self):
        return {ACHIEVED: np.float32([self.place]), DESIRED: np.float32([self.goal])}

    def outcome(self, place, goal, action):
        return 1.0 * (abs(place - goal) < self.reach), abs(place - goal) < self.reach

    def compute_reward(self, achieved, desired, info):
        return abs(achieved - desired)[..., 0] < self.reach


class RuledRail(Rail):
    compute_terminated = Rail.compute_reward


class Stubbed(Rail):
    def compute_terminated(self, achieved, desired, info):
        raise NotImplementedError


class Parking(Rail):
    """The reward is dense, the goal ends the episode, effort costs, and a crash at the wall costs and ends it too."""

    def outcome(self, place, goal, action):
        return -np.sqrt(abs(place - goal)) - 0.3 * action - 5 * (place == 0), (place == goal) | (place == 0)

    def compute_reward(self, achieved, desired, info):
        return -np.sqrt(abs(achieved - desired)[..., 0])


class Endless(Rail):
    """Only the crash ends an episode, which it may do at the goal."""

    def outcome(self, place, goal, action):
        return 1.0 * (place == goal), place == 0


class MovesAtOnce(Rail):
    """A goal that is reached moves, and the same step shows the new one."""

    def outcome(self, place, goal, action):
        return (place == goal) - 0.75, np.zeros_like(place, bool)

    def step(self, action):
        _, *outcome = super().step(action)
        self.goal = (self.goal + 3 * (self.place == self.goal)) % CELLS
        return self.observe(), *outcome


class MovesLater(MovesAtOnce):
    """As in Gymnasium-Robotics' mazes, the step still shows the goal that it paid for."""

    def step(self, action):
        goal, (seen, *outcome) = self.goal, super().step(action)
        return seen | {DESIRED: np.float32([goal])}, *outcome


class OnePair(Rail):
    observation_space = goals_in(Box(0, CELLS - 1, (2,)))

    def observe(self):
        return {key: value.repeat(2) for key, value in super().observe().items()}

    def compute_reward(self, achieved, desired, info):
        return sum(abs(achieved - desired)) == 0


def changed(env, change, shape=(1,)):
    space = goals_in(Box(-99, 99, shape))
    return TransformObservation(env, lambda seen: {key: np.float32(change(seen[key])) for key in seen}, space)


def shrunk(goal):
    return 0.2 * goal - 0.3


class Unseen(gym.Wrapper):
    """Changes steps without being an `ObservationWrapper` or a `RewardWrapper`."""

    def __init__(self, env, scale=1.0, factor=1.0, ends=True):
        super().__init__(env)
        self.scale, self.factor, self.ends = np.float32(scale), factor, ends
        self.observation_space = goals_in(Box(0, 99, (1,)))

    def reset(self, **options):
        return {key: self.scale * value for key, value in self.env.reset(**options)[0].items()}, {}

    def step(self, action):
        seen, reward, ended, *rest = self.env.step(action)
        return {key: self.scale * seen[key] for key in seen}, self.factor * reward, ended and self.ends, *rest


class Converting(Unseen):
    def compute_reward(self, achieved, desired, info):
        return self.factor * (abs(achieved - desired)[..., 0] < self.scale / 2)


def both(make):
    return gym.vector.SyncVectorEnv([make, make])


def wrapped_vector():
    envs = vector.VectorizeTransformObservation(both(RuledRail), functools.partial(changed, change=shrunk))
    return vector.TransformReward(envs, lambda rewards: 3 * rewards)


class Run:
    """Random steps in a replay buffer."""

    def __init__(self, envs):
        self.random, self.replay = np.random.default_rng(0), Replay(envs.spaces, 2000)
        self.source, self.hindsight = source_on(envs, random=self.random), Hindsight(self.replay, 1.0)
        self.hindsight.rules = GoalRules(envs.first, self.hindsight.entries.space)

    def relabelled(self, steps=600, count=500):
        """Takes more steps, and returns the place, new goal, action, reward and termination of some rows."""
        self.replay.append(*self.source.rows(steps, at_random=True))
        rows = self.random.integers(len(self.replay), size=count)
        reader = self.hindsight.relabel(rows, self.random)
        places, goals = (leaf[:, 0] for leaf in reader.observations(rows, after=True))
        return places, goals, self.replay.actions(rows)[0], *reader.outcomes(rows)[:2]


RIGHT = {
    "no rule for the end": (Rail, Rail),
    "a stub for the end": (Stubbed, Rail),
    "dense with crashes": (Parking, Parking),
    "only crashes end": (Endless, Endless),
    "the goal moves at once": (MovesAtOnce, MovesAtOnce),
    "the goal moves later": (MovesLater, MovesLater),
    "rescaled goals": (lambda: changed(RuledRail(), shrunk), Rail),
    "rescaled goals in an async env": (lambda: gym.vector.AsyncVectorEnv([lambda: changed(Rail(), shrunk)]), Rail),
    "rescaled rewards": (lambda: TransformReward(Parking(), lambda reward: 3 * reward - 2), Parking, 3, -2),
    "a vector env's wrappers": (wrapped_vector, Rail, 3),
    "a wrapper's own rule": (lambda: Converting(Rail(), scale=7, factor=3), Rail, 3),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_new_goal_gets_the_outcome_that_the_env_would_have_given(name):
    make, truth, factor, offset = (*RIGHT[name], *(1, 0)[len(RIGHT[name]) - 2 :])
    with open_envs(make) as envs:
        *seen, actions, rewards, ends = Run(envs).relabelled()
    places, goals = np.searchsorted(np.unique(seen), seen)
    wanted_rewards, wanted_ends = truth().outcome(places, goals, actions)
    assert 0.1 < (places == goals).mean() < 0.9
    np.testing.assert_allclose(rewards, factor * wanted_rewards + offset, atol=1e-5)
    np.testing.assert_array_equal(ends, wanted_ends)


def test_a_rule_for_one_pair_is_right_for_as_many_rows_as_a_goal_has_elements():
    with open_envs(OnePair) as envs:
        run = Run(envs)
        for _ in range(20):
            places, goals, _, rewards, _ = run.relabelled(steps=2, count=2)
            np.testing.assert_array_equal(rewards, places == goals)


def test_rules_that_change_during_a_run_are_followed():
    with open_envs(env := Rail()) as envs:
        (run := Run(envs)).relabelled()
        env.reach = 2
        places, goals, _, rewards, _ = run.relabelled()
    np.testing.assert_array_equal(rewards, abs(places - goals) < 2)


class Bonus(Rail):
    def outcome(self, place, goal, action):
        return 6.0 * (place == goal) - 0.1 * action, place == goal


class Leash(Rail):
    def outcome(self, place, goal, action):
        return 1.0 * (place == goal), abs(place - goal) > 3


def with_gap():
    space = Dict({**Rail.observation_space, "gap": Box(-9, 9, (1,))})
    return TransformObservation(Rail(), lambda seen: seen | {"gap": seen[DESIRED] - seen[ACHIEVED]}, space)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Unseen(RuledRail(), scale=0.2), "compute_terminated ends .* steps at which the episode went on"),
        (lambda: Unseen(RuledRail(), ends=False), "compute_terminated ends .* steps at which the episode went on"),
        (lambda: Unseen(Rail(), scale=0.2), "rewards depend on the goal in another way"),
        (lambda: Unseen(Parking(), scale=5), "rewards depend on the goal in another way"),
        (lambda: both(lambda: Unseen(Rail(), factor=10)), "rewards depend on the goal in another way"),
        (Bonus, "rewards depend on the goal in another way"),
        (Leash, "endings depend on the goal in another way"),
        (lambda: changed(Rail(), np.sqrt), "a wrapper changes them in a way that cannot be undone"),
        (with_gap, r"a wrapper also computes \['gap'\] from it"),
        (lambda: gym.wrappers.ClipReward(Parking(), -1, 1), "not by a fixed factor and offset"),
    ],
)
def test_an_env_whose_steps_contradict_its_rules_is_refused(make, message):
    with open_envs(make) as envs, pytest.raises(tfrl.InputError, match=message):
        Run(envs).relabelled()


class Task:
    def __init__(self):
        self.lock, self.marks, self.calls = threading.Lock(), np.zeros(1), [0] * 5000

    def __del__(self):
        self.closed.append(True)


class Restless(Rail):
    """Its rule moves the goal, as AntMaze's does, and changes more in an object that cannot be copied."""

    def __init__(self):
        self.task = Task()
        self.task.closed = self.closed = []

    def compute_terminated(self, achieved, desired, info):
        with self.task.lock:
            self.goal = self.np_random.integers(CELLS)
            self.task.marks += 1
            self.task.calls.append(1)
        return super().compute_reward(achieved, desired, info)


def test_learning_never_changes_the_env():
    agent = tfrl.DQN(env := Restless(), seed=0, hindsight=True, network=4, warmup_steps=40)
    agent.fit(env, 200, verbose=0)
    assert (env.task.marks, len(env.task.calls), env.closed) == (0, 5000, [])
    log, twin = agent.replay.to_episodes(), Rail()
    assert not np.diff(log.observations[DESIRED][:, 0])[~log.ends[:-1]].any()
    twin.reset(seed=env.np_random_seed)
    for _ in log.lengths[1:]:
        twin.reset()
    assert env.np_random.bit_generator.state == twin.np_random.bit_generator.state


def test_the_values_are_right_with_rescaled_goals_and_no_rule_for_the_end():
    def make():
        return changed(Rail(), shrunk)

    settings = {"gamma": 0.9, "n_step": 1, "warmup_steps": 500, "updates_per_step": 0.5, "update_every": 32}
    agent = tfrl.DQN(make, seed=0, hindsight=True, network=(64, 64), **settings)
    agent.fit(make, 4000, verbose=0)
    values = agent.value({ACHIEVED: shrunk(np.float32([[2], [1], [0]])), DESIRED: shrunk(np.full((3, 1), 3.0))})
    np.testing.assert_allclose(values, [1, 0.9, 0.81], atol=0.06)
