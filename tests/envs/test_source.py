import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import tfrl
from tests.envs.sources import rollout_of, source_on
from tests.probes import Counter
from tfrl.core.noise import draw_actions
from tfrl.envs.factory import open_envs

LENGTHS, ENDINGS = (1, 3, 4), ((True, False), (False, True), (True, True))
MAKERS = [functools.partial(Counter, *arguments) for arguments in zip(LENGTHS, ENDINGS, strict=True)]
WRAPPERS = gym.vector.VectorWrapper, gym.wrappers.vector.DictInfoToList


def counting(envs):
    return source_on(envs, echo, state_size=1)


def echo(observations, state, noise):
    """Counts steps in its state, and records the observed step as the raw sample."""
    return [np.zeros(len(observations), "int32"), state + 1, observations[:, 1].copy()]


def sources():
    makers = iter(MAKERS)
    yield pytest.param(lambda: next(makers)(), id="function")
    for mode in AutoresetMode:
        sync = functools.partial(SyncVectorEnv, MAKERS, autoreset_mode=mode, copy=False)
        yield pytest.param(sync, id=f"sync-{mode.value}")
        for wrapper in WRAPPERS if mode != AutoresetMode.NEXT_STEP else ():
            yield pytest.param(lambda s=sync, w=wrapper: w(s()), id=f"{wrapper.__name__}-{mode.value}")
        options = {"autoreset_mode": mode, "context": "spawn" if mode is AutoresetMode.NEXT_STEP else None}
        yield pytest.param(functools.partial(AsyncVectorEnv, MAKERS, **options), id=f"async-{mode.value}")


@pytest.mark.parametrize("source", sources())
def test_only_true_transitions(source):
    with open_envs(source, num_envs=3) as envs:
        rollout = rollout_of(counting(envs), 10)
        episodes = envs.pop_finished()

    episode, step = np.divmod(np.arange(10)[:, None], LENGTHS)
    last = step + 1 == LENGTHS
    np.testing.assert_array_equal(rollout.observations[0], np.stack([episode, step], -1))
    np.testing.assert_array_equal(rollout.next_observations[0], np.stack([episode, step + 1], -1))
    np.testing.assert_array_equal(rollout.samples[0], step)
    np.testing.assert_array_equal([rollout.states[0][..., 0], rollout.next_states[0][..., 0]], [step, step + 1])
    np.testing.assert_array_equal(rollout.rewards, step + 1)
    np.testing.assert_array_equal(rollout.terminations, last & [True, False, True])
    np.testing.assert_array_equal(rollout.truncations, last & [False, True, False])
    assert {(each.env, each.length, each.total_reward) for each in episodes} == {(0, 1, 1), (1, 3, 6), (2, 4, 10)}
    assert [each.info["is_success"] for each in episodes if each.env == 1][:3] == [True, False, True]


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_the_unequal_shares_of_envs_that_spend_a_step_on_a_reset_are_laid_end_to_end(wrapper):
    with open_envs(wrapper(SyncVectorEnv(MAKERS))) as envs:
        rollout = rollout_of(counting(envs), 10).map(lambda array: array.swapaxes(0, 1).reshape(30, -1))
    shares = 7, 11, 12  # Of 14 steps each.
    episode, step = np.hstack([np.divmod(np.arange(share), each) for share, each in zip(shares, LENGTHS, strict=True)])
    np.testing.assert_array_equal(rollout.observations[0], np.stack([episode, step], -1))
    np.testing.assert_array_equal(rollout.next_observations[0], np.stack([episode, step + 1], -1))
    np.testing.assert_array_equal(np.hstack([*rollout.states, *rollout.next_states]), np.stack([step, step + 1], -1))
    assert np.flatnonzero(rollout.terminations).tolist() == [*range(7), 21, 25, 29]
    assert np.flatnonzero(rollout.truncations).tolist() == [9, 12, 15, 17]


def test_a_reset_step_that_falls_between_rollouts_is_left_out_too():
    with open_envs(gym.vector.VectorWrapper(SyncVectorEnv([functools.partial(Counter, 2)]))) as envs:
        source = counting(envs)
        rollouts = [rollout_of(source, 2) for _ in range(2)]
    assert [rollout.observations[0][:, 0].tolist() for rollout in rollouts] == [[[0, 0], [0, 1]], [[1, 0], [1, 1]]]


def test_no_true_step_of_envs_that_idle_need_be_lost():
    inner = SyncVectorEnv(MAKERS)
    with open_envs(gym.vector.VectorWrapper(inner)) as envs:
        transitions, sources = counting(envs).rows(30, at_random=False)
    assert 30 <= len(sources) < 33
    for index, env in enumerate(inner.envs):
        own = transitions.observations[0][np.array(sources) == index]
        assert own.tolist() == [list(divmod(step, env.length)) for step in range(env.steps)]


def test_random_actions_are_uniform_over_the_legal_ones():
    action = gym.spaces.Tuple([gym.spaces.MultiDiscrete([3, 2], start=[5, 0]), gym.spaces.Box(0, 2, (), "int8")])
    spaces = tfrl.Spaces(gym.spaces.Dict(action_mask=gym.spaces.MultiBinary(5)), action)
    choices, box = draw_actions(spaces, [np.tile([1, 0, 1, 0, 1], (3000, 1))], np.random.default_rng(0))
    assert np.bincount(choices[:, 0])[5:] / 3000 == pytest.approx([0.5, 0, 0.5], abs=0.03)
    assert (choices[:, 1] == 1).all()
    assert np.bincount(box) / 3000 == pytest.approx([1 / 3] * 3, abs=0.03)
