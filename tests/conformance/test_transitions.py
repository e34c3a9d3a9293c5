"""Every agent learns from true transitions, and from nothing else."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import tfrl
from tests.probes import Broken, Counter, Untidy
from tests.roster import SMALL, assert_same, forget_replay, small, smooth_network, state_of
from tfrl.cli.settings import ALGORITHMS


def test_every_algorithm_is_on_the_roster():
    assert SMALL.keys() == set(ALGORITHMS)


@pytest.fixture(scope="module")
def fresh(algorithm, tmp_path_factory):
    """Returns one agent in its first state each time, so that these tests compile once."""
    agent = small(algorithm, Counter(), gamma=0.9, **smooth_network(algorithm))
    path = tmp_path_factory.mktemp("fresh") / "first.weights.h5"
    agent.save_weights(path)

    def restore():
        agent.load_weights(path)
        forget_replay(agent)
        return agent

    return restore


MAKERS = [functools.partial(Counter, 3), functools.partial(Counter, 7, (False, True))]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_autoreset_mode_gives_the_same_agent(fresh, mode):
    makers = iter(MAKERS * 4)
    agent = fresh()
    history = agent.fit(lambda: next(makers)(), 256, epochs=2, num_envs=2, verbose=0).history
    plain = [*state_of(agent), history["episode_return"]]

    agent = fresh()
    history = agent.fit(SyncVectorEnv(MAKERS, autoreset_mode=mode), 256, epochs=2, verbose=0).history
    assert_same(plain, [*state_of(agent), history["episode_return"]])


@pytest.mark.backends
def test_a_reset_step_reaches_no_normaliser_or_count(fresh):
    """Behind a wrapper, a next-step env cannot be reset early, so its idle steps do happen."""
    inner = SyncVectorEnv([functools.partial(Counter, 4)] * 2, autoreset_mode=AutoresetMode.NEXT_STEP)
    agent = fresh()
    history = agent.fit(gym.vector.VectorWrapper(inner), 256, epochs=1, verbose=0).history
    assert agent.env_steps == sum(env.steps for env in inner.envs) == 256
    assert history["episode_length"] + history["episode_return"] == pytest.approx([4, 10])
    assert agent.policy.normalizer.mean.numpy()[1] == pytest.approx(1.5)  # Steps 0 to 3. The reset step sees 4.


def test_an_untidy_env_gives_the_same_agent(fresh):
    def trained_on(make):
        agent = fresh()
        history = agent.fit(make, 256, epochs=2, num_envs=2, info_keys=["is_success"], verbose=0).history
        return [*state_of(agent), history["episode_return"], history["is_success"]]

    assert_same(trained_on(Counter), trained_on(lambda: Untidy(Counter())))


@pytest.mark.parametrize("field", ["observation", "reward"])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_bad_number_is_named_before_it_reaches_a_weight(fresh, field, value):
    agent = fresh()
    before = state_of(agent)
    envs = iter([Counter(), Broken(field, value)])
    with pytest.raises(tfrl.InputError, match=f"Env 1 returned NaN, infinity .* in its {field} at step 3"):
        agent.fit(lambda: next(envs), 256, num_envs=2, verbose=0)
    assert_same(before, state_of(agent))
