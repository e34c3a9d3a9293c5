"""SAC on actions with choices, against the soft optimum in closed form."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from scipy.special import logsumexp, softmax

import tfrl
from tests.roster import small

pytestmark = pytest.mark.backends
PAYS = np.array([0.0, 0.5, 1.0, 5.0])
SEEN = {"x": np.zeros((1, 1), "float32"), "action_mask": np.int8([[1, 1, 1, 0]])}
FALLING = tfrl.schedules.Linear(1e-2, 1e-4, 8000)


class Arms(gym.Env):
    """Each choice pays its own sum, for ever. The best is masked."""

    observation_space = Dict(x=Box(-1, 1, (1,)), action_mask=MultiBinary(4))
    action_space = Discrete(4, start=3)

    def reset(self, *, seed=None, options=None):
        self.observation = {key: SEEN[key][0] for key in self.observation_space}
        return self.observation, {}

    def step(self, action):
        return self.observation, self.pay(action), False, False, {}

    def pay(self, action):
        assert action != 6
        return PAYS[action - 3]


class Panel(Arms):
    """Two dials, a switch and a slider, whose pays add up."""

    observation_space = Dict(x=Box(-1, 1, (1,)))
    action_space = Dict(dials=MultiDiscrete([3, 2]), slider=Box(0, 10, (1,)), switch=MultiBinary(1))

    def pay(self, action):
        return PAYS[action["dials"]].sum() - action["switch"][0] - (action["slider"][0] - 7) ** 2 / 5


def test_odds_and_values_are_the_soft_optimum_over_the_legal_choices():
    agent = small("sac", Arms, entropy_weight=0.5, gamma=0.5, learning_rate=FALLING)
    agent.fit(Arms, 8000, verbose=0)
    odds = np.array(agent.policy.distribution(SEEN).probs_parameter())[0]
    assert odds == pytest.approx([*softmax(PAYS[:3] / 0.5), 0], abs=0.02)
    soft_value = 0.5 * logsumexp(PAYS[:3] / 0.5) / (1 - 0.5)
    assert agent.value(SEEN)[0] == pytest.approx(PAYS[2] + 0.5 * soft_value, abs=0.03)


@pytest.mark.verify
def test_each_part_of_a_hybrid_action_has_its_own_soft_optimum():
    agent = small("sac", Panel, entropy_weight=0.5, gamma=0, learning_rate=FALLING, network=(32, 32))
    agent.fit(Panel, 8000, verbose=0)
    actions = agent.act_batch({"x": np.zeros((20_000, 1))}, deterministic=False, seed=0)[0]
    for choices, pays in zip([*actions["dials"].T, *actions["switch"].T], [PAYS[:3], PAYS[:2], [0, -1]], strict=True):
        assert np.bincount(choices) / len(choices) == pytest.approx(softmax(np.array(pays) / 0.5), abs=0.04)
    assert (actions["slider"].mean(), actions["slider"].std()) == pytest.approx((7, 1.25**0.5), abs=0.2)


@pytest.mark.verify
@pytest.mark.parametrize(("env", "most"), [(Arms, 3), (Panel, 12)])
def test_learned_temperatures_reach_their_entropies(env, most):
    agent = small("sac", env, entropy_weight=None, choice_entropy=0.6, gamma=0, learning_rate=FALLING)
    history = agent.fit(env, 8000, verbose=0).history
    assert history.get("choice_entropy", history["entropy"])[-1] == pytest.approx(0.6 * np.log(most), abs=0.05)
    assert env is Arms or history["entropy"][-1] == pytest.approx(-0.5, abs=0.15)


def test_an_entropy_that_choices_cannot_have_is_refused():
    with pytest.raises(tfrl.InputError, match=r"target_entropy is -1.*lies between 0 and 1.39"):
        small("sac", Arms, target_entropy=-1)
