"""State-dependent exploration."""

import itertools

import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tests.probes import Constant
from tests.roster import small


@pytest.mark.parametrize("covariance", ["fixed", "diagonal", "full"])
def test_noise_is_linear_in_the_features_and_has_the_distributions_covariance(covariance):
    layer, random = tfrl.Gaussian(covariance, sde_steps=4).layer(2), np.random.default_rng(0)
    layer.build((None, 3))
    for weight in layer.trainable_weights:
        weight.assign(random.normal(0, 0.5, weight.shape).astype("float32"))

    def offsets(features, noise):
        return np.array(layer.sample(features, noise) - layer.sample(features, None))

    first, second = random.normal(size=(2, 3)).astype("float32")
    held = np.tile(random.normal(size=layer.noise_size).astype("float32"), (3, 1))
    a, b, between = offsets(np.stack([first, second, 0.25 * first + 0.75 * second]), held)
    assert between == pytest.approx(0.25 * a + 0.75 * b, abs=1e-5)
    drawn = offsets(np.tile(first, (40_000, 1)), random.normal(size=(40_000, layer.noise_size)).astype("float32"))
    expected = np.array(layer.distribution(first[None]).covariance())[0]
    np.testing.assert_allclose(np.cov(drawn.T), expected, atol=0.02 * expected.max())


class Still(Constant):
    """Episodes of 7 steps on one observation, so that an action changes only with the noise."""

    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self):
        super().__init__(7)
        self.actions = []

    def step(self, action):
        self.actions.append(float(action[0]))
        return super().step(action)

    def runs(self):
        return [len(list(run)) for _, run in itertools.groupby(self.actions)]


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        ("ppo", {"rollout_steps": 14}),
        pytest.param("a2c", {"rollout_steps": 14}, marks=pytest.mark.verify),
        pytest.param(
            "sac", {"update_every": 14, "warmup_steps": 0, "normalize_observations": False}, marks=pytest.mark.verify
        ),
    ],
)
def test_noise_is_held_in_training_and_in_the_runtime(algorithm, settings, tmp_path):
    agent = small(algorithm, Still(), gaussian=tfrl.Gaussian(sde_steps=3, std_init=0.1), **settings)
    logs = agent.fit(env := Still(), 14, verbose=0).history
    assert env.runs() == [3, 3, 1] * 2
    assert np.isfinite(logs["loss"]).all()
    assert agent.policy.head.parts[0].outputs.log_gains.numpy().any()

    actor = tfrl.runtime.load(agent.export(tmp_path / "a.tflite"), seed=0)
    tfrl.evaluate(actor, env := Still(), 2, deterministic=False)
    assert env.runs() == [3, 3, 1] * 2
    for steps in 4, 3:
        actor.reset()
        env.actions += [actor.act([1, 1], deterministic=False)[0] for _ in range(steps)]
    assert env.runs()[6:] == [3, 1, 3]
    noise = np.random.default_rng(0).random((2, actor.noise_size))
    found, wanted = (each.act_batch([[1, 1], [2, 0]], noise=noise)[0] for each in (actor, agent))
    np.testing.assert_allclose(found, wanted, atol=1e-5)
    with pytest.raises(tfrl.InputError, match=r"must be \(2, 17\), and uniform"):
        actor.act_batch([[1, 1], [2, 0]], noise=-noise)
