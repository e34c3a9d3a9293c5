"""Each strength pair and parameterisation, from training to a `.tflite` file."""

import gymnasium as gym
import numpy as np
import pytest

import tfrl
from tests.policies.test_gaussian import name_of
from tests.roster import assert_same, small, state_of
from tfrl import Gaussian

QUICK = [Gaussian("full", "diagonal", "cholesky")]
OTHERS = [
    setup
    for setup in [
        Gaussian("full", "full", "spherical", "softplus", squash=True),
        Gaussian("full", "scalar", "givens", "none"),
        *Gaussian.legal_setups(positivity=[None, "log"], squash=False),
        *Gaussian.legal_setups(covariance="diagonal", contextual="diagonal", squash=True),
    ]
    if setup not in QUICK
]


class Reach(gym.Env):
    """One step, in which the sum of the actions should be the observation. Only a squash needs the bounds."""

    observation_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, bound):
        self.action_space = gym.spaces.Box(-bound, bound, (3,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = self.np_random.uniform(-1, 1, 1)
        return self.goal, {}

    def step(self, action):
        return self.goal, -abs(action.sum() - 2 * self.goal[0]), True, False, {}


@pytest.mark.parametrize(
    "setup",
    [*QUICK, *(pytest.param(setup, marks=pytest.mark.verify) for setup in OTHERS)],
    ids=name_of,
)
def test_it_trains_saves_and_converts_with_its_covariance(setup, tmp_path):
    def make():
        return Reach(1.0 if setup.squash else np.inf)

    agent = small("ppo", make, gaussian=setup)
    agent.fit(make, 6144, verbose=0)
    assert agent.evaluate(make, 100, seed=0)["episode_return"] > -0.4  # It starts at -1.
    agent.save(tmp_path / "agent.keras")
    loaded = tfrl.load(tmp_path / "agent.keras")
    assert loaded.gaussian == setup
    assert_same(state_of(loaded), state_of(agent))

    actor = tfrl.runtime.load(loaded.export(tmp_path / "policy.tflite"), seed=0)
    for observation in [-0.3], [0.2]:
        samples = actor.act_batch(np.tile(observation, (50_000, 1)), deterministic=False)[0]
        normal = agent.policy.distribution(np.array([observation]))
        if setup.squash:
            samples, normal = np.arctanh(samples.astype("float64")), normal.distribution
        wanted = np.array(normal.covariance())[0]
        np.testing.assert_allclose(np.cov(samples.T), wanted, atol=0.025 * wanted.max())
        if setup.covariance == "full":
            assert abs(np.tril(wanted, -1)).max() > 0.05 * wanted.max()  # So a diagonal sampler would fail.
