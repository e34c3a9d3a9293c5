"""Entries that only critics see."""

import gymnasium as gym
import keras
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, MultiBinary

import tfrl
from tests.probes import Counter
from tests.roster import assert_same, small, state_of, under_verify

pytestmark = pytest.mark.backends
OTHERS = under_verify("a2c", "impala", "td3", "td7")


class Tip(gym.Env):
    """One step, which pays a tip that the action has no part in, less the action's distance from what is seen."""

    observation_space = Dict(a_tip=Box(900, 1100, (1,)), seen=Box(-1, 1, (1,)))
    action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.tip, self.seen = self.np_random.choice([-1.0, 1.0], 2)
        self.observation = {"a_tip": np.float32([1000 + 100 * self.tip]), "seen": np.float32([self.seen / 2])}
        return self.observation, {}

    def step(self, action):
        return self.observation, self.tip - abs(action[0] - self.seen / 2), True, False, {}


WHOLE = {"a_tip": np.float32([[900], [1100]]), "seen": np.float32([[0.5], [0.5]])}


def on_the_machine():
    return gym.wrappers.FilterObservation(Tip(), ["seen"])


@pytest.mark.parametrize("algorithm", ["ppo", *under_verify("sac"), *OTHERS])
def test_the_critic_knows_the_tip_and_no_form_of_the_policy_takes_it(algorithm, tmp_path):
    agent = small(algorithm, Tip, privileged=["a_tip"])
    agent.fit(Tip, 8000, validation_env=on_the_machine, verbose=0)
    assert np.diff(agent.value(WHOLE))[0] == pytest.approx(2, abs=0.15)
    agent.save(tmp_path / "agent.keras")
    loaded, actor = tfrl.load(tmp_path / "agent.keras"), tfrl.runtime.load(agent.export(tmp_path / "policy.tflite"))
    assert_same([*state_of(loaded), loaded.value(WHOLE)], [*state_of(agent), agent.value(WHOLE)])
    assert list(actor.spaces.observation.entries) == ["seen"]
    for each in agent, loaded, actor:
        assert each.act({"seen": [0.5]}) == each.act({"seen": [0.5], "a_tip": [900]}) == pytest.approx(0.5, abs=0.15)
        with_tips, without = (tfrl.evaluate(each, env, 20, seed=0) for env in (Tip, on_the_machine))
        assert with_tips == without
    episodes = tfrl.record(actor, Tip, 64, deterministic=False, seed=0)
    assert list(episodes.observations) == ["seen", "a_tip"]
    assert tfrl.verify(actor, tfrl.record(agent, Tip, 5, seed=0), min_agreement=1).passed
    assert np.isfinite(agent.update(episodes)["loss"])
    with pytest.raises(tfrl.InputError, match="a_tip"):
        agent.fit(on_the_machine, 64, verbose=0)


@pytest.mark.verify
@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_it_combines_with_memory_curiosity_and_smoothness(algorithm, tmp_path):
    parts = {"memory": keras.layers.GRUCell(4), "curiosity": tfrl.ICM(network=4, width=4), "sequence_length": 4}
    agent = small(algorithm, Tip, privileged="a_tip", smoothness=0.1, sensor_noise=0.1, **parts)
    history = agent.fit(Tip, 512, verbose=0).history
    assert all(np.isfinite(figures).all() for figures in history.values())
    actor = tfrl.runtime.load(agent.export(tmp_path / "policy.tflite"))
    assert actor.act({"seen": [0.5]}) == pytest.approx(agent.act({"seen": [0.5]}), abs=1e-5)


def test_a_policy_that_is_handed_on_brings_what_it_does_not_see():
    shown = tfrl.record(small("ppo", Tip), Tip, 8, seed=0)
    student = small("bc", Tip, privileged=["a_tip"])
    student.fit(shown, 1, verbose=0)
    agent = small("ppo", Tip, policy=student)
    assert agent.privileged == ("a_tip",)
    assert_same([agent.predict(WHOLE)], [student.predict(WHOLE)])
    assert small("ppo", on_the_machine, policy=agent).privileged is None


def test_keys_that_cannot_be_privileged_are_named():
    masked = tfrl.Spaces(Dict(x=Box(0, 1), action_mask=MultiBinary(2)), Counter.action_space)
    for env, settings, message in [
        (Tip, {"privileged": ["a_top"]}, "no key of the observation. Did you mean 'a_tip'"),
        (Tip, {"privileged": ["a_tip", "seen"]}, "leaves the policy nothing to see"),
        (Tip, {"privileged": True}, "must be a list of the observation's keys"),
        (Tip, {"privileged": ["a_tip"], "share_network": True}, "no torso to read privileged entries"),
        (Counter, {"privileged": ["x"]}, "names entries of a Dict"),
        (masked, {"privileged": ["action_mask"]}, "needs the mask to act"),
    ]:
        with pytest.raises(tfrl.InputError, match=message):
            small("ppo", env, **settings)
