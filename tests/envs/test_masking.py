import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tests.probes import Aim, Counter, Sampled
from tfrl.envs import with_action_mask


class Asked(Sampled):
    def __init__(self, mask):
        super().__init__(spaces.Dict(x=spaces.Discrete(1)), spaces.MultiDiscrete([2, 3]))
        self.mask = mask

    def action_masks(self):
        return self.mask


def test_the_mask_comes_from_the_info():
    env = with_action_mask(gym.make("Taxi-v4"))
    for observation, *_, info in env.reset(seed=0), env.step(0):
        assert env.observation_space.contains(observation)
        assert observation["action_mask"].tolist() == info["action_mask"].tolist()
    assert observation["observation"] == env.unwrapped.s
    assert with_action_mask(env) is env


@pytest.mark.parametrize(
    "mask", [[True, False, False, True, True], (np.int8([1, 0]), np.int8([0, 1, 1])), np.array([1.0, 0, 0, 1, 1])]
)
def test_the_mask_comes_from_a_method_behind_wrappers(mask):
    observation, _ = with_action_mask(gym.wrappers.TimeLimit(Asked(mask), 5)).reset()
    assert (observation["x"], observation["action_mask"].tolist()) == (0, [1, 0, 0, 1, 1])


def test_the_last_step_needs_no_mask():
    class Once(Counter):
        def reset(self, **options):
            return super().reset(**options)[0], {"action_mask": [0, 1]}

    env = with_action_mask(Once(length=1))
    env.reset()
    assert env.step(1)[0]["action_mask"].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Counter(), "The env gave no mask"),
        (Asked([1, 0]), "must be 5 flags"),
        (Asked([0, -np.inf, 0, 0, 0]), "1 if it is legal"),
        (Aim(), "only Discrete and MultiDiscrete can be masked"),
        (gym.vector.SyncVectorEnv([Counter]), "Wrap each env"),
    ],
)
def test_what_cannot_be_masked(env, message):
    with pytest.raises(tfrl.InputError, match=message):
        with_action_mask(env).reset()
