"""Tasks whose return lies in small actions or rare choices: an 8-bit file keeps it or is refused."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import tfrl
from tests.roster import small
from tfrl.export.strict import detail


class Regulator(gym.Env):
    """Pays for being within 0.02 of 0. The motor must also hold a load, which the observation shows."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Box(-10, 10, (1,))
    loads = 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.steps = self.np_random.uniform([-10, -self.loads], [10, self.loads]), 0
        return np.float32(self.state), {}

    def step(self, action):
        self.state[0] += self.moved(action)
        self.steps += 1
        return np.float32(self.state), self.reward(abs(self.state[0])), False, self.steps == 30, {}

    def moved(self, action):
        return action[0] - self.state[1]

    def reward(self, distance):
        return float(distance < 0.02)


class Loaded(Regulator):
    loads = 4.0


class Costly(Regulator):
    """Random play costs so much more than the agent's that nearly any policy keeps 95% of the gain."""

    def reward(self, distance):
        return -min(float(distance), 1) * (self.steps > 15)


class Stepper(Regulator):
    """Moves down, not at all, or up, by half of the distance."""

    action_space = Discrete(3)

    def moved(self, action):
        return (action - 1) * abs(self.state[0]) / 2


@functools.cache
def expert(make):
    agent = small("ppo", make(), network=(), normalize_observations=False)
    (head,) = agent.policy.head.parts
    if make is Stepper:
        head.set_weights([np.float32([[1, 0, -1], [0, 0, 0]]), np.float32([0, 0.01, 0])])
    else:
        head.outputs.mean.set_weights([np.float32([[-0.05], [0.1]]), np.zeros(1)])
    return agent, tfrl.record(agent, make, 40, seed=0)


@pytest.mark.parametrize(("make", "mode"), [(Regulator, "int8"), (Loaded, "full_int8"), (Stepper, "int8")])
def test_without_an_env_a_file_that_would_lose_the_return_is_refused(make, mode, tmp_path):
    (agent, episodes), path = expert(make), tmp_path / "policy.tflite"
    with pytest.raises(tfrl.ExportError, match=r"acts like the agent on only.*a validation_env"):
        agent.export(path, quantize=mode, calibration=episodes)
    forced = tfrl.runtime.load(agent.export(path, quantize=mode, calibration=episodes, min_agreement=0))
    found, wanted = (tfrl.evaluate(each, make, 20, seed=100)["episode_return"] for each in (forced, agent))
    assert found < 0.8 * wanted
    assert wanted > 20


def test_a_mode_that_keeps_the_return_is_written(tmp_path):
    agent, episodes = expert(Regulator)
    actor = tfrl.runtime.load(agent.export(tmp_path / "policy.c", quantize="int8", calibration=episodes))
    found, wanted = (tfrl.evaluate(each, Regulator, 20, seed=100)["episode_return"] for each in (actor, agent))
    assert found == pytest.approx(wanted, rel=0.01)


def test_a_refusal_names_the_file_the_error_and_only_remedies_that_apply(tmp_path):
    agent = small("ppo", Regulator(), network=(64, 64))
    agent.policy.set_weights([np.random.default_rng(0).normal(size=each.shape) for each in agent.policy.get_weights()])
    words = r"largest error is 0\.\d+ of an action's range.*a\.c was not written\. Try a valid.*--min-agreement"
    with pytest.raises(tfrl.ExportError, match=words):
        agent.export(tmp_path / "a.c", quantize="int8", calibration=expert(Regulator)[1], min_agreement=1)


def test_with_an_env_a_hopeless_random_policy_excuses_no_loss(tmp_path):
    agent, episodes = expert(Regulator)
    with pytest.raises(tfrl.ExportError, match=r"The export's return is -0\.\d+, where the agent's is -0\.00"):
        agent.export(tmp_path / "policy.tflite", quantize="int8", calibration=episodes, validation_env=Costly)


def worst_share(found, wanted, length):
    """Of episodes of one length, with a Box for floats and otherwise choices."""
    found, wanted = np.reshape(found, (-1, 1)), np.reshape(wanted, (-1, 1))
    is_box = wanted.dtype.kind == "f"
    leaf = tfrl.Spaces(Discrete(2), Box(-10, 10, (1,)) if is_box else Discrete(3)).action.leaves[0]
    ends = np.arange(1, len(wanted) + 1) % length == 0
    return detail(leaf, found, wanted, (found == wanted) | is_box, ends).worst_share


@pytest.mark.parametrize(("rate", "length"), [(0.5, 8), (0.5, 1000), (0.9, 60), (0.99, 1000)])
def test_a_dead_band_shows_however_long_the_policy_rests(rate, length):
    wanted = np.random.default_rng(0).uniform(-5, 5, (20, 1)) * rate ** np.arange(length)
    assert worst_share(np.round(wanted / 0.08) * 0.08, wanted, length) < 0.9
    assert worst_share(wanted * 1.001, wanted, length) == 1


@pytest.mark.parametrize("length", [1, 50])
def test_a_busy_policy_or_one_at_its_bounds_may_be_off_a_little(length):
    random = np.random.default_rng(0)
    for wanted in random.choice([-10.0, 10.0], 1000), random.uniform(-10, 10, 1000):
        assert worst_share(wanted + 0.1, wanted, length) > 0.95


def test_a_rare_choice_that_is_never_made_counts_and_so_does_stopping_one_step_early():
    steps = np.arange(2000) % 200
    assert worst_share(steps * 0, (steps == 0) * 1, 200) == pytest.approx(0.2)
    assert worst_share((steps < 99) * 1, (steps < 100) * 1, 200) == pytest.approx(0.2)
