import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from tests.probes import Counter
from tfrl.collection import collect
from tfrl.envs.opening import open_envs

LENGTHS, ENDINGS = (1, 3, 4), ((True, False), (False, True), (True, True))
MAKERS = [functools.partial(Counter, *arguments) for arguments in zip(LENGTHS, ENDINGS, strict=True)]


def echo(observations, noise):
    """Records the observed step as the raw sample."""
    return [np.zeros(len(observations), "int32"), observations[:, 1].copy()]


def sources():
    makers = iter(MAKERS)
    yield pytest.param(lambda: next(makers)(), id="function")
    for mode in AutoresetMode:
        sync = functools.partial(SyncVectorEnv, MAKERS, autoreset_mode=mode, copy=False)
        yield pytest.param(sync, id=f"sync-{mode.value}")
        yield pytest.param(lambda sync=sync: gym.vector.VectorWrapper(sync()), id=f"wrapped-{mode.value}")
        yield pytest.param(lambda sync=sync: gym.wrappers.vector.DictInfoToList(sync()), id=f"listed-{mode.value}")
        yield pytest.param(
            functools.partial(AsyncVectorEnv, MAKERS, autoreset_mode=mode, context="spawn"), id=f"async-{mode.value}"
        )


@pytest.mark.parametrize("source", sources())
def test_only_true_transitions(source):
    with open_envs(source, num_envs=3) as envs:
        envs.start(0)
        rollout = collect(envs, echo, np.zeros, 10)
        episodes = envs.pop_finished()

    episode, step = np.divmod(np.arange(10)[:, None], LENGTHS)
    last = step + 1 == LENGTHS
    np.testing.assert_array_equal(rollout.observations[0], np.stack([episode, step], -1))
    np.testing.assert_array_equal(rollout.next_observations[0], np.stack([episode, step + 1], -1))
    np.testing.assert_array_equal(rollout.actions[0], step)
    np.testing.assert_array_equal(rollout.rewards, step + 1)
    np.testing.assert_array_equal(rollout.terminations, last & [True, False, True])
    np.testing.assert_array_equal(rollout.truncations, last & [False, True, False])
    assert {(each.env, each.length, each.total_reward) for each in episodes} == {(0, 1, 1), (1, 3, 6), (2, 4, 10)}
    assert [each.info["is_success"] for each in episodes if each.env == 1][:3] == [True, False, True]


def test_a_reset_step_that_falls_between_rollouts_is_left_out_too():
    with open_envs(gym.vector.VectorWrapper(SyncVectorEnv([functools.partial(Counter, 2)]))) as envs:
        envs.start(0)
        rollouts = [collect(envs, echo, np.zeros, 2) for _ in range(2)]
    assert [rollout.observations[0][:, 0].tolist() for rollout in rollouts] == [[[0, 0], [0, 1]], [[1, 0], [1, 1]]]
