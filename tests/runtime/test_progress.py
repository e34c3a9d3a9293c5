"""A device does not save a policy that has clearly become worse."""

import gymnasium as gym
import numpy as np
import pytest

import tfrl
from tests.runtime.test_learning import ENV, LEARNERS
from tfrl.runtime.learning.returns import ReturnMonitor


class Misleading(gym.Wrapper):
    """While `lies` holds, the angle's sensor is wired the wrong way round."""

    lies = False

    def step(self, action):
        seen, *rest = super().step(action)
        return -seen if self.lies else seen, *rest


def test_it_is_refused_until_it_is_forced_or_reverted(tmp_path):
    actor, path = tfrl.runtime.load(LEARNERS / "ppo.tflite"), tmp_path / "learner.tflite"
    actor.fit(ENV, 20_000, verbose=False)
    actor.save(path)
    good, actor, env = path.read_bytes(), tfrl.runtime.load(path), Misleading(gym.make(ENV))
    actor.fit(env, 2048, verbose=False)
    env.lies = True
    actor.fit(env, 8192, verbose=False)
    actor.fit(ENV, 256, verbose=False)
    with pytest.raises(tfrl.InputError, match=r"has become worse.*fallen from \d+.*revert.*force=True"):
        actor.save(path)
    assert path.read_bytes() == good
    actor.save(tmp_path / "forced.tflite", force=True)
    assert tfrl.evaluate(tfrl.runtime.load(tmp_path / "forced.tflite"), ENV, 5, seed=0)["episode_return"] < 50
    actor.revert()
    actor.save(path)
    assert path.read_bytes() == (LEARNERS / "ppo.tflite").read_bytes()


def falls(first, latest):
    progress = ReturnMonitor()
    for returns in first, latest:
        progress.add(np.asarray(returns, float), np.zeros(len(returns), bool), np.ones(len(returns), bool))
        progress.has_learned = True
    return progress.fall() is not None


def test_chance_is_seldom_taken_for_a_fall_and_a_real_one_is_seen():
    random = np.random.default_rng(0)
    assert np.mean([falls(*np.split(random.normal(-150, 90, 13), [5])) for _ in range(500)]) < 0.02
    assert np.mean([falls(random.normal(-150, 90, 5), random.normal(-900, 250, 8)) for _ in range(500)]) > 0.99
    assert falls([1] * 10, [0, 0, 0, 1] * 2)
    assert falls([500] * 4, [500] * 5 + [9] * 3)
    assert not falls([500] * 4, [450] * 8)
