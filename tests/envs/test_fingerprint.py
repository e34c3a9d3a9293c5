"""What tells one env from another, and what does not."""

import json
import os
import subprocess
import sys
import time
import uuid
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.envs.classic_control import PendulumEnv

from tfrl.envs.factory import open_envs
from tfrl.envs.fingerprint import fingerprinter

ID = "Pendulum-v1"


def pendulum(**options):
    return gym.make(ID, **options)


def traits(env, limit=None, count=2):
    with open_envs(env, default_num_envs=count, max_episode_steps=limit) as envs:
        return fingerprinter(envs.members, limit, are_new=isinstance(env, str) or callable(env))()


def differences(first, second):
    return {name for name, value in first.items() if second.get(name, value) != value}


class Rig(PendulumEnv):
    """Has much that differs from one process to the next."""

    def __init__(self, gravity=10.0, config=None, prices=None, port=None, hook=None, start=None):
        super().__init__(g=gravity)
        self.config, self.prices, self.port, self.hook, self.start = config, prices, port, hook, start
        self.pid, self.name, self.goal, self.opened = os.getpid(), uuid.uuid4().hex, np.random.random(), time.time()


def restless():
    config = {"words": {"a", "b", "c"}, "log_dir": str(time.time()), "thing": object()}
    env = Rig(config=config, port=os.getpid(), hook=lambda: config, start=np.random.random())
    return wrappers.TransformReward(env, lambda reward: 2 * reward)


def scaled(factor):
    return lambda: wrappers.TransformReward(pendulum(), lambda reward: factor * reward)


@pytest.mark.parametrize(
    ("first", "second", "name"),
    [
        ("CartPole-v1", "FrozenLake-v1", "env's id"),
        (ID, pendulum(g=1.6), "env's g"),
        (ID, lambda: gym.make_vec(ID, 2, "sync", g=1.6), "env's g"),
        (ID, lambda: gym.make_vec(ID, 1, "async", g=1.6), "env's g"),
        (ID, lambda: pendulum(max_episode_steps=50), "time limit"),
        (ID, lambda: wrappers.ClipReward(pendulum(), -1, 0), "list of wrappers"),
        (ID, lambda: wrappers.vector.ClipReward(gym.make_vec(ID, 2, "sync"), -1, 0), "list of wrappers"),
        (scaled(2), scaled(3), "wrapper 1's func.factor"),
        (PendulumEnv, Rig, "env's class"),
        (PendulumEnv(), PendulumEnv(g=1.6), "env's g"),
        (Rig, lambda: Rig(gravity=1.6), "env's g"),
        (Rig(config={"size": [3, 4]}), Rig(config={"size": [3, 5]}), "env's config.size.1"),
        (Rig(config={"max_output": 1}), Rig(config={"max_output": 50}), "env's config.max_output"),
        (Rig(prices=Path(gym.__file__).parent), Rig(prices=Path(np.__file__).parent), "env's prices"),
        (lambda: Rig(gravity=3), lambda: Rig(gravity=30), "env's g"),
        (Rig(prices=np.arange(9)), Rig(prices=np.arange(9)[::-1]), "env's prices"),
    ],
)
def test_another_env_is_told_apart(first, second, name):
    assert name in differences(traits(first), traits(second))


@pytest.mark.parametrize(
    "same",
    [
        pendulum(g=10, render_mode="rgb_array"),
        lambda: wrappers.RecordEpisodeStatistics(pendulum()),
        lambda: gym.make_vec(ID, 3, "async"),
        lambda: wrappers.TimeLimit(PendulumEnv(), 200),
    ],
)
def test_it_does_not_matter_how_the_same_env_is_run(same):
    assert differences(traits(ID), traits(same)) == set()


def test_another_process_describes_the_same_env_alike():
    program = f"import json; from {__name__} import *; print(json.dumps(traits(restless)))"
    theirs = json.loads(subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout)
    assert traits(restless) == theirs
    assert theirs["env's g"] == "10"
