"""Vector envs, however they were made."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper

import tfrl
from tests.episodes.test_episodes import assert_equal
from tests.probes import Counter, Sampled
from tests.roster import assert_same, small, state_of


@pytest.mark.parametrize("wrap", [lambda envs: envs, VectorWrapper])
def test_one_env_in_several_slots_is_refused(wrap):
    env = Counter()
    with pytest.raises(tfrl.InputError, match="the same env twice"):
        small("ppo", wrap(SyncVectorEnv([Counter, lambda: env, lambda: wrappers.TimeLimit(env, 9)])))


MAKERS = [functools.partial(Counter, 3), functools.partial(Counter, 1, (False, True))]
OPTIONS = [
    {"shared_memory": False},
    {"shared_memory": False, "copy": False, "autoreset_mode": AutoresetMode.SAME_STEP},
    {"shared_memory": False, "autoreset_mode": "Disabled"},
    {"copy": False, "max_concurrency": 1, "daemon": False},
    {"observation_mode": "different", "autoreset_mode": "SameStep"},
    pytest.param({"context": "spawn", "shared_memory": False}, marks=pytest.mark.verify),
]


@pytest.fixture(scope="module")
def actor():
    return small("ppo", Counter())


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_every_option_of_an_async_vector_env_gives_the_transitions_of_a_sync_one(options, actor):
    envs = AsyncVectorEnv(MAKERS, **options)
    try:
        first, second = (tfrl.record(actor, envs, steps=12, seed=0) for _ in range(2))
    finally:
        envs.close()
    assert_equal(first, tfrl.record(actor, SyncVectorEnv(MAKERS), steps=12, seed=0))
    assert_same(*([each.lengths, each.rewards, each.observations[:, 1]] for each in (first, second)))


def test_behind_a_wrapper_a_worker_without_shared_memory_starts_afresh_too(actor):
    envs = VectorWrapper(AsyncVectorEnv(MAKERS[:1], shared_memory=False))
    try:
        assert [tfrl.record(actor, envs, 2).rewards.tolist() for _ in range(2)] == [[1, 2, 3, 1, 2, 3]] * 2
    finally:
        envs.close()


class Odd(Counter):
    """Returns something else in one place of its second step, which ends the episode."""

    def __init__(self, place, value):
        super().__init__(2)
        self.place, self.value = place, value

    def step(self, action):
        result = list(super().step(action))
        if self.t == 2:
            result[self.place] = self.value
        return tuple(result)


@pytest.mark.parametrize(
    ("place", "field", "value"),
    [
        (1, "reward", np.ones(2)),
        (1, "reward", [1, 2]),
        (1, "reward", None),
        (2, "terminated", np.ones(2)),
        (4, "info", None),
    ],
)
def test_a_malformed_result_names_the_env_the_step_and_the_field(place, field, value, actor):
    envs = iter([Counter(), Odd(place, value)])
    with pytest.raises(tfrl.InputError, match=f"Env 1 returned .* as its {field} at step 2"):
        tfrl.evaluate(actor, lambda: next(envs), 2)


def test_a_vector_env_with_a_vector_of_rewards_for_each_env_is_refused(actor):
    envs = wrappers.vector.TransformReward(SyncVectorEnv([Counter] * 2), lambda rewards: np.stack([rewards] * 2, 1))
    with pytest.raises(tfrl.InputError, match=r"Env 0 returned \[1. 1.\] as its reward at step 1"):
        tfrl.evaluate(actor, envs, 2)


class Strict(Sampled):
    def step(self, action):
        assert action["gear"].dtype == self.action_space["gear"].dtype
        return super().step(action)


def reordered(reverse, dtype, **more):
    observation = [("a", Box(0, 1, (2,))), ("b", Discrete(3, dtype=dtype)), *more.items()]
    action = [("gear", Discrete(2, dtype=dtype)), ("keys", MultiDiscrete([2, 3], dtype))]
    return Strict(*(Dict(entries[:: -1 if reverse else 1]) for entries in (observation, action)))


def test_spaces_that_differ_in_key_order_or_integer_width_are_the_same():
    theirs, ours = reordered(True, "int32"), reordered(False, "int64")
    clone = small("bc", theirs)
    assert clone.spaces == tfrl.Spaces(ours.observation_space, ours.action_space)
    for env in ours, SyncVectorEnv([lambda: ours]):
        assert tfrl.verify(clone, tfrl.record(clone, env, steps=30, seed=0), min_agreement=1).passed
    episodes, other = tfrl.record(clone, ours, steps=30, seed=0), small("ppo", ours, seed=1)
    assert tfrl.verify(small("ppo", ours, policy=clone.policy), episodes, min_agreement=1).passed
    assert tfrl.verify(other, tfrl.record(other, theirs, steps=30, seed=0), reference=other).passed
    wanted = tfrl.Episodes(episodes.observations, other.predict(episodes.observations))
    assert tfrl.verify(clone, episodes, reference=other).agreement == tfrl.verify(clone, wanted).agreement


def test_under_a_mask_the_order_of_the_actions_keys_counts():
    first, second = (reordered(reverse, "int64", action_mask=MultiBinary(7)) for reverse in (False, True))
    with pytest.raises(tfrl.InputError, match="A mask follows the order of those keys"):
        small("ppo", first).evaluate(second)


class Global(Counter):
    def observe(self):
        return np.random.random(2).astype("float32")


@pytest.mark.verify
def test_an_env_that_draws_from_numpys_global_generator_repeats_once_that_is_seeded():
    def trained():
        np.random.seed(0)
        agent = small("ppo", Global())
        assert np.random.random() == np.random.RandomState(0).random()  # tfrl neither seeds it nor draws from it.
        agent.fit(Global, 256, verbose=0)
        return state_of(agent)

    assert_same(trained(), trained())


@pytest.mark.verify
def test_a_gridworlds_codes_get_the_flat_torso(tmp_path):
    space = Dict(image=Box(0, 255, (7, 7, 3), "uint8"), direction=Discrete(4), mission=gym.spaces.Text(9))
    env = wrappers.FilterObservation(Sampled(space, Discrete(3)), ["image", "direction"])
    agent = small("ppo", env)
    assert {tuple(weight.shape) for weight in agent.policy.torso.weights} == {(147, 16), (4, 16), (32, 16), (16,)}
    agent.fit(env, 64, verbose=0)
    episodes = tfrl.record(agent, env, steps=200, seed=0)
    for mode in None, "full_int8":
        agent.export(tmp_path / "policy.tflite", quantize=mode, calibration=episodes)
        assert agent.export_report.agreement >= 0.95
