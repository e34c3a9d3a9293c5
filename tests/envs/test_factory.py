import gymnasium as gym
import numpy as np
import pytest

import tfrl
from tests.probes import Aim, Counter
from tfrl.envs.factory import open_envs, spaces_of


def needs_box2d():
    raise gym.error.DependencyNotInstalled('Box2D is not installed, run `pip install "gymnasium[box2d]"`')


gym.register("NeedsBox2D-v0", needs_box2d)
SHARED = Counter()
MIXED = iter([Counter(), Aim()])


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("Cartpole-v1", {}, "Cannot make the env 'Cartpole-v1'.*Did you mean: `CartPole`"),
        ("CartPole-v9", {}, "Cannot make the env 'CartPole-v9'"),
        ("no_such_module:Thing-v0", {}, "No module named 'no_such_module'"),
        ("NeedsBox2D-v0", {}, "tfrl's 'box2d' extra"),
        (np.zeros(3), {}, "must be a Gymnasium id, Env or VectorEnv"),
        (lambda: None, {}, "env is None"),
        (lambda: SHARED, {"num_envs": 2}, "the same env twice"),
        (lambda: next(MIXED), {"num_envs": 2}, "observation_space is"),
        (Counter, {"num_envs": 0}, "num_envs is 0"),
        (lambda: gym.make_vec("CartPole-v1", 2), {"max_episode_steps": 5}, "Give it to gymnasium.make_vec"),
    ],
)
def test_a_bad_env_is_named(source, options, message):
    with pytest.raises(tfrl.InputError, match=message), open_envs(source, **options):
        pass


def test_envs_that_were_made_are_closed_even_after_an_error():
    made = []

    def make():
        made.append(Counter())
        return made[-1]

    with pytest.raises(ZeroDivisionError), open_envs(make, default_num_envs=3):
        _ = 1 / 0
    assert [env.closed for env in made] == [True] * 3


def test_reading_the_spaces_neither_resets_nor_closes():
    env = Counter()
    assert spaces_of(env) == tfrl.Spaces(env.observation_space, env.action_space)
    assert (env.episode, env.closed) == (-1, False)


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        (np.zeros((3, 8, 10), "uint8"), r"its shape is \(3, 8, 10\)"),
        (np.full((8, 10, 3), 0.5), "it holds fractions"),
        (np.full((8, 10, 3), np.nan), "it holds fractions, NaN"),
        (np.full((8, 10, 3), 256), "numbers beyond uint8"),
    ],
)
def test_an_observation_that_does_not_fit_its_space_is_named(observation, message):
    env = gym.wrappers.TransformObservation(
        Counter(), lambda _: observation, gym.spaces.Box(0, 255, (8, 10, 3), "uint8")
    )
    with pytest.raises(tfrl.InputError, match=f"observation does not fit its space.*{message}"), open_envs(env) as envs:
        envs.start(0)


def test_a_choice_outside_the_space_is_named():
    env = gym.wrappers.TransformObservation(Counter(), lambda _: 3, gym.spaces.Discrete(3))
    with pytest.raises(tfrl.InputError, match="Env 0 returned 3 as its observation"), open_envs(env) as envs:
        envs.start(0)


def test_the_old_gym_api_is_named():
    class Old(Counter):
        def step(self, action):
            return self.observe(), 0.0, False, {}

    with open_envs(Old) as envs:
        envs.start(0)
        with pytest.raises(tfrl.InputError, match="step returned 4 values"):
            envs.step([np.zeros(1, int)])
