"""The probability that an export gives for a sampled action is that of the policy's TFP distribution."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

import tfrl
from tests.roster import small
from tests.runtime.batches import FIRST_RELEASE
from tfrl.runtime import Actor
from tfrl.runtime.exported import ExportedActor

WIDE = Box(np.float32([-40, 0, -1]), np.float32([40, 0.5, 1]))
HYBRID = Dict(a=MultiDiscrete([3, 2], start=[4, -1]), b=MultiBinary(2), c=WIDE)
NARROW = {"std_init": 0.05}
SLOW = pytest.mark.verify


@pytest.mark.backends
@pytest.mark.parametrize(
    ("algorithm", "action", "settings"),
    [
        ("ppo", HYBRID, {"gaussian": tfrl.Gaussian("full", **NARROW)}),
        ("sac", WIDE, {"gaussian": tfrl.Gaussian("full", "diagonal", "givens", sde_steps=4)}),
        ("dqn", Discrete(5, start=2), {}),
        ("td3", WIDE, {"exploration_noise": 0.05}),
        pytest.param("ppo", WIDE, {"gaussian": tfrl.Gaussian("scalar", "scalar", **NARROW)}, marks=SLOW),
        pytest.param("sac", HYBRID, {}, marks=SLOW),
    ],
)
def test_log_probs_are_the_distributions_in_the_envs_units(algorithm, action, settings, tmp_path):
    random, has_choices = np.random.default_rng(0), action is not WIDE
    mask = {"action_mask": MultiBinary(5)} if has_choices else {}
    agent = small(algorithm, tfrl.Spaces(Dict(x=Box(-1, 1, (2,)), **mask), action), **settings)
    for weight in agent.policy.trainable_weights:
        weight.assign_add(random.normal(0, 0.03, weight.shape).astype("float32"))
    seen = {"x": random.uniform(-1, 1, (200, 2))} | dict.fromkeys(mask, np.tile([1, 0, 1, 1, 1], (200, 1)))
    actor = tfrl.runtime.load(agent.export(tmp_path / "policy.tflite"))
    actions, _, log_probs = actor.sample_batch(seen, seed=0)
    space = agent.spaces.action
    samples = space.unflatten(agent.policy.head.to_samples(space.as_tensors(space.flatten(actions))))
    stretch = 0 if algorithm == "dqn" else np.log(40 * 0.25 * 1)
    assert log_probs == pytest.approx(np.array(agent.policy.distribution(seen).log_prob(samples)) - stretch, abs=2e-2)
    np.testing.assert_equal(actor.act_batch(seen, deterministic=False, seed=0)[0], actions)


@pytest.mark.parametrize("quantize", [None, "int8"])
def test_sample_keeps_its_one_output_and_a_recording_has_the_probabilities(cartpole_agent, quantize, tmp_path):
    shown = tfrl.record(cartpole_agent, "CartPole-v1", steps=500, deterministic=False, seed=0)
    wanted = np.array(cartpole_agent.policy.distribution(shown.observations).log_prob(shown.actions))
    assert shown.log_probs == pytest.approx(wanted, abs=1e-5)
    others = tfrl.record(cartpole_agent, "CartPole-v1", steps=2000, deterministic=False, seed=1000)
    path = cartpole_agent.export(tmp_path / "policy.tflite", quantize=quantize, calibration=others)
    inputs = {"observation": shown.observations, "noise": np.random.default_rng(0).random((500, 2), "float32")}
    plain, full = (
        Interpreter(str(path)).get_signature_runner(name)(**inputs) for name in ("sample", "sample_with_log_prob")
    )
    assert (list(plain), plain["action"].tolist()) == (["action"], full["action"].tolist())
    wanted = np.array(cartpole_agent.policy.distribution(shown.observations).log_prob(full["action"]))
    errors = abs(full["log_prob"] - wanted)  # A few of these steps may lie beyond the calibrated ones.
    assert np.quantile(errors, 0.95) < 0.03 if quantize else errors.max() < 1e-5
    assert wanted.std() > 0.1
    with pytest.raises(tfrl.InputError, match=r"gives no probabilities. Export it again"):
        tfrl.runtime.load(FIRST_RELEASE / "ppo.tflite").sample_batch(shown.observations)


@pytest.mark.parametrize("log_deviation", [88.5, 100])
def test_a_deviation_at_the_end_of_float32_does_not_stop_an_export(log_deviation, tmp_path):
    """LiteRT's exp overflows from 88.4, and TensorFlow's from 88.7."""
    agent = small("sac", tfrl.Spaces(Box(-1, 1, (2,)), Box(-1, 1, (1,))))
    agent.policy.head.parts[0].outputs.context.bias.assign([log_deviation])
    actor, seen = tfrl.runtime.load(agent.export(tmp_path / "policy.tflite")), np.zeros((50, 2))
    found, wanted = (each.act_batch(seen, deterministic=False, seed=0)[0] for each in (actor, agent))
    assert (found.tolist(), set(found.ravel())) == (wanted.tolist(), {-1, 1})


@pytest.mark.parametrize("error", [0.1, np.nan])
def test_an_export_with_wrong_log_probs_is_refused(cartpole_agent, error, monkeypatch, tmp_path):
    def sample_batch(*arguments, **options):
        actions, state, log_probs = Actor.sample_batch(*arguments, **options)
        return actions, state, log_probs + error

    monkeypatch.setattr(ExportedActor, "sample_batch", sample_batch)
    with pytest.raises(tfrl.ExportError, match=r"sample_with_log_prob signature acts like the agent on only 0\.0%"):
        cartpole_agent.export(tmp_path / "policy.tflite")
