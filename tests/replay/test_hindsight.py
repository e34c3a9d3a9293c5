"""What hindsight replay hands to `train_step`, on a walk whose every step is known."""

import gymnasium as gym
import keras
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import tfrl
from examples.goals import Bits
from tests.probes import Counter
from tests.roster import assert_same, small, state_of, under_verify

pytestmark = pytest.mark.backends
LENGTH, TOLL, FAR = 4, 0.25, -5


class Walk(gym.Env):
    """Episode `e` passes the places 10e, 10e + 1 and so on, and never its goal. Each step also pays a toll."""

    observation_space = Dict(achieved_goal=Box(-9, 1e6, (1,)), desired_goal=Box(-9, 1e6, (1,)))
    action_space = Discrete(2)

    def __init__(self, first=0):
        self.place = 10 * (first - 1)

    def reset(self, *, seed=None, options=None):
        self.place = self.place // 10 * 10 + 10
        return self.observe(), {}

    def step(self, action):
        self.place += 1
        return self.observe(), -1 - TOLL, False, self.place % 10 == LENGTH, {}

    def observe(self):
        return {"achieved_goal": np.float32([self.place]), "desired_goal": np.float32([FAR])}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal)[..., 0] - 1.0


class EndingWalk(Walk):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        """Takes one pair at a time."""
        return bool(achieved_goal == desired_goal)


def learned_rows(env, **settings):
    """Returns the place, goal, next place, next goal, reward and discount of each row in two large minibatches."""
    settings |= {"reward_scale": 1, "batch_size": 512, "update_every": 24, "updates_per_step": 1 / 24}
    rows = []

    class Watched(tfrl.DQN):
        def train_step(self, batch):
            seen = [each[key][:, 0] for each in (batch.observations, batch.next_observations) for key in sorted(each)]
            rows.append(np.stack([*seen, batch.rewards, batch.discounts]))
            return super().train_step(batch)

    agent = small(Watched, Walk() if isinstance(env, gym.vector.VectorEnv) else env, hindsight=True, **settings)
    agent.compile(run_eagerly=True)
    agent.fit(env, 120, epochs=1, verbose=0)
    return np.hstack(rows[-2:])


@pytest.mark.parametrize("settings", [{}, {"replay_size": 50, "prioritized": True}], ids=["plain", "wrapped around"])
def test_a_new_goal_is_a_later_place_of_the_same_episode_and_the_toll_stays(settings):
    envs = gym.vector.SyncVectorEnv([lambda first=first: Walk(first) for first in (0, 100, 200)])
    place, goal, after, next_goal, reward, discount = learned_rows(envs, n_step=1, gamma=0.5, **settings)
    new = goal != FAR
    assert new.mean() == pytest.approx(0.8, abs=0.05)
    assert (goal // 10 == place // 10)[new].all()
    pairs = set(zip(place[new] % 10, goal[new] % 10, strict=True))
    assert pairs == {(start, end) for start in range(LENGTH) for end in range(start + 1, LENGTH + 1)}
    assert_same([next_goal, reward, discount], [goal, (after == goal) - 1 - TOLL, np.full(len(goal), 0.5)])


@pytest.mark.parametrize("env", [Walk, EndingWalk])
def test_every_step_of_an_n_step_return_has_the_new_goal(env):
    for place, goal, _, _, reward, discount in learned_rows(env(), n_step=3, gamma=0.5).T:
        passed = np.arange(place + 1, min(place + 3, place // 10 * 10 + LENGTH) + 1)
        ends = env is EndingWalk and goal in passed
        passed = passed[passed <= goal] if ends else passed
        assert reward == pytest.approx(((passed == goal) - 1 - TOLL) @ 0.5 ** np.arange(len(passed)))
        assert discount == (0 if ends else 0.5 ** len(passed))


class BoxWalk(Walk):
    action_space = Box(-1, 1, (1,))


@pytest.mark.parametrize("algorithm", ["sac", *under_verify("dqn", "c51", "td3", "td7")])
def test_a_backup_goes_on_as_a_run_that_was_stopped_at_the_same_step(algorithm, tmp_path):
    env = BoxWalk if algorithm.startswith("td") else lambda: Bits(3)
    agent = small(algorithm, env, hindsight=True, prioritized=True, n_step=2, replay_size=200)

    def run(epochs):
        backup = tfrl.callbacks.Backup(tmp_path / "backup", keep=True)
        agent.fit(env, steps_per_epoch=128, epochs=epochs, callbacks=[backup], verbose=0)

    run(2)
    agent.fit(env, 128, verbose=0)
    wanted = state_of(agent)
    agent.replay.clear()
    run(2)
    agent.fit(env, 128, verbose=0)
    assert_same(state_of(agent), wanted)


@pytest.mark.verify
def test_dqn_learns_eight_bits():
    agent = tfrl.DQN(Bits(8), seed=0, hindsight=True, network=128, key_torsos=False, gamma=0.9, n_step=1)
    agent.fit(lambda: Bits(8), 20_000, verbose=0)
    assert agent.evaluate(Bits(8), 100, seed=0, info_keys=["is_success"])["is_success"] >= 0.9


def test_what_hindsight_lacks_is_named():
    class Silent(gym.Env):
        observation_space, action_space = Walk.observation_space, Walk.action_space

    for env, settings, message in [
        (Counter(), {}, "lacks 'achieved_goal' and 'desired_goal'"),
        (Silent(), {}, r"no method compute_reward\(achieved_goal, desired_goal, info\)"),
        (gym.wrappers.TransformReward(Walk(), abs), {}, "a wrapper changes them afterwards"),
        (Walk(), {"memory": keras.layers.GRUCell(2)}, "with memory an agent learns from sequences"),
    ]:
        with pytest.raises(tfrl.InputError, match=message):
            small("dqn", env, hindsight=True, **settings)
    agent = small("dqn", tfrl.Spaces(Walk.observation_space, Walk.action_space), hindsight=True)
    with pytest.raises(tfrl.InputError, match="this agent has seen no env"):
        agent.update(tfrl.record(agent, Walk(), 1))
