"""Arrays in Stable-Baselines3's layout, against the same policy in NumPy. `make verify` uses the library itself."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

import tfrl

STATE, TORQUES = Box(-np.inf, np.inf, (3,)), Box(np.float32([-2, 0]), np.float32([2, 10]))
OBSERVATIONS = np.random.default_rng(0).normal(1, 3, (200, 3)).astype("float32")
PPO = "mlp_extractor.policy_net.0", "mlp_extractor.policy_net.2", "action_net"
UNIT_STD = {"log_std": np.zeros(2)}


def arrays_for(names, widths):
    random, arrays = np.random.default_rng(1), {}
    for name, inputs, outputs in zip(names, widths[:-1], widths[1:], strict=True):
        arrays[f"{name}.weight"] = random.normal(0, inputs**-0.5, (outputs, inputs))
        arrays[f"{name}.bias"] = random.normal(0, 0.3, outputs)
    return arrays


def forward(arrays, names, values, activation):
    for name in names:
        values = values @ arrays[f"{name}.weight"].T + arrays[f"{name}.bias"]
        values = values if name == names[-1] else activation(values)
    return values


def relu(values):
    return np.maximum(values, 0)


def unsquashed(values):
    return TORQUES.low + (np.tanh(values) + 1) / 2 * (TORQUES.high - TORQUES.low)


@pytest.mark.parametrize("clip", [10, 1.5, np.inf])
def test_ppo_acts_in_the_envs_units_with_vec_normalize(clip, tmp_path):
    mean, variance = np.array([1, -2, 0]), np.array([4, 1e-3, 0.5])
    arrays = arrays_for(PPO, [3, 5, 4, 2]) | {"log_std": np.log([0.1, 0.2]), "obs_mean": mean, "obs_var": variance}
    arrays["action_net.bias"][1] += 5
    np.savez(tmp_path / "a.npz", **arrays, epsilon=1e-2, clip_obs=clip)
    agent = tfrl.from_sb3(tmp_path / "a.npz", tfrl.Spaces(STATE, TORQUES), seed=0)
    means = forward(arrays, PPO, np.clip((OBSERVATIONS - mean) / np.sqrt(variance + 1e-2), -clip, clip), np.tanh)
    np.testing.assert_allclose(agent.predict(OBSERVATIONS), np.clip(means, TORQUES.low, TORQUES.high), atol=1e-4)
    sampled = agent.act_batch(np.tile(mean, (5000, 1)), deterministic=False, seed=0)[0]
    assert sampled.std(axis=0) == pytest.approx([0.1, 0.2], rel=0.05)


@pytest.mark.parametrize(
    ("algorithm", "names", "action", "to_action", "more"),
    [
        ("PPO", PPO, Discrete(2), lambda logits: logits.argmax(-1), {"activation": "ReLU"}),
        ("PPO", PPO, MultiBinary(2), lambda logits: logits > 0, {"activation": "ReLU"}),
        ("PPO", PPO, TORQUES, unsquashed, {"activation": "ReLU", "squash_output": True, "log_std": np.ones((4, 2))}),
        ("SAC", ["actor.latent_pi.0", "actor.mu"], TORQUES, unsquashed, arrays_for(["actor.log_std"], [4, 2])),
        ("TD3", [f"actor.mu.{number}" for number in range(0, 12, 2)], TORQUES, unsquashed, {}),
        ("DQN", ["q_net.q_net.0", "q_net.q_net.2"], Discrete(2), lambda values: values.argmax(-1), {}),
    ],
)
def test_each_kind_of_policy(algorithm, names, action, to_action, more):
    arrays = arrays_for(names, [3, *[4] * (len(names) - 1), 2]) | more
    agent = tfrl.from_sb3(dict(sorted(arrays.items())), tfrl.Spaces(STATE, action))
    assert type(agent).__name__ == algorithm
    np.testing.assert_allclose(
        agent.predict(OBSERVATIONS), to_action(forward(arrays, names, OBSERVATIONS, relu)), atol=1e-4
    )


@pytest.mark.parametrize(
    ("activation", "function"),
    [
        ("LeakyReLU", lambda values: np.maximum(values, 0.01 * values)),
        ("LeakyReLU(negative_slope=0.3, inplace=True)", lambda values: np.maximum(values, 0.3 * values)),
        ("ELU(alpha=1.0)", lambda values: np.where(values > 0, values, np.expm1(values))),
        ("Mish()", lambda values: values * np.tanh(np.logaddexp(0, values))),
    ],
)
def test_an_activation_has_torchs_parameters(activation, function, tmp_path):
    arrays = arrays_for(PPO, [3, 5, 4, 2]) | UNIT_STD | {"activation": activation, "value_net.bias": np.zeros(1)}
    tfrl.from_sb3(arrays, tfrl.Spaces(STATE, Box(-50, 50, (2,)))).save(tmp_path / "agent.keras")
    actions = tfrl.load(tmp_path / "agent.keras").predict(OBSERVATIONS)
    np.testing.assert_allclose(actions, forward(arrays, PPO, OBSERVATIONS, function), atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "more", "as_seen"),
    [
        ((4, 4, 1), {}, lambda pixels: pixels / 255),
        ((5, 6, 2), {}, lambda pixels: pixels.transpose(0, 3, 1, 2) / 255),
        ((2, 3, 4), {"normalize_images": False}, lambda pixels: pixels),
        ((5, 5), {}, lambda pixels: pixels),
        ((3, 3, 2), {"obs_mean": np.full(18, 99), "obs_var": np.full(18, 1e4)}, lambda pixels: (pixels - 99.0) / 100),
    ],
)
def test_bytes_are_an_image_by_their_rules(shape, more, as_seen):
    pixels = np.random.default_rng(0).integers(256, size=(50, *shape), dtype="uint8")
    arrays = arrays_for(PPO, [pixels[0].size, 5, 4, 2]) | UNIT_STD | more | {"activation": "ReLU6"}
    agent = tfrl.from_sb3(arrays, tfrl.Spaces(Box(0, 255, shape, "uint8"), Box(-50, 50, (2,))))
    wanted = forward(arrays, PPO, as_seen(pixels).reshape(50, -1), lambda values: values.clip(0, 6))
    np.testing.assert_allclose(agent.predict(pixels), wanted, atol=1e-4)


def test_crossq_is_refused_even_where_its_saved_actions_agree():
    names = ["actor.latent_pi.1", "actor.mu"]
    arrays = arrays_for(names, [3, 4, 2]) | arrays_for(["actor.log_std"], [4, 2])
    arrays |= {f"actor.latent_pi.{number}.ra_mean": np.zeros(3) for number in (0, 3)}
    checked = {"observations": OBSERVATIONS, "actions": unsquashed(forward(arrays, names, OBSERVATIONS, relu))}
    for source, message in (arrays, "more than an activation"), (arrays | checked, "0.ra_mean, which is no part"):
        with pytest.raises(tfrl.InputError, match=message):
            tfrl.from_sb3(source, tfrl.Spaces(STATE, TORQUES))


def test_choices_that_do_not_start_at_0_are_refused():
    with pytest.raises(tfrl.InputError, match="counts choices from 0"):
        tfrl.from_sb3(arrays_for(PPO, [3, 4, 4, 2]), tfrl.Spaces(STATE, Discrete(2, start=1)))


def test_a_dict_is_read_in_the_order_of_its_keys():
    spaces = tfrl.Spaces(Dict([("z", Discrete(2)), ("a", STATE)]), Box(-50, 50, (2,)))
    arrays, choices = arrays_for(PPO, [5, 4, 4, 2]) | UNIT_STD, np.arange(200) % 2
    agent = tfrl.from_sb3(arrays | {"obs_mean": np.zeros(3), "obs_var": np.ones(3), "clip_obs": 2}, spaces)
    wanted = forward(arrays, PPO, np.hstack([np.eye(2)[choices], OBSERVATIONS.clip(-2, 2)]), np.tanh)
    np.testing.assert_allclose(agent.predict({"a": OBSERVATIONS, "z": choices}), wanted, atol=1e-4)


def test_what_would_act_differently_is_refused(tmp_path):
    spaces, arrays = tfrl.Spaces(STATE, Box(-50, 50, (2,))), arrays_for(PPO, [3, 4, 4, 2]) | UNIT_STD
    checked = arrays | {"observations": OBSERVATIONS, "actions": forward(arrays, PPO, OBSERVATIONS, relu)}
    assert tfrl.from_sb3(checked | {"activation": "ReLU"}, spaces).activation == "relu"
    np.savez(tmp_path / "objects.npz", **arrays, activation=relu)
    (tmp_path / "model.zip").touch()
    for source, message in [
        (checked, "differs from the saved actions on 200 of 200 observations.* may lack activation"),
        (arrays | {"obs_mean": np.zeros(3)}, "The arrays lack obs_var"),
        (arrays | {"features_extractor.cnn.0.weight": 0}, "only a plain MLP policy"),
        (arrays | {"activation": "ELU(alpha=0.5)"}, r"activation is 'ELU\(alpha=0.5\)'"),
        (arrays | {"activation": "Softplus"}, "activation is 'Softplus'"),
        (arrays | {"mlp_extractor.policy_net.1.weight": np.ones(1)}, "policy_net.1.weight, which is no part"),
        (arrays | {"clip_obs": 5}, "clip_obs, which is no part"),
        (arrays | {"obs_mean": np.zeros(1), "obs_var": np.ones(1)}, "obs_mean has 1 numbers"),
        (arrays_for(["actor.mu.0", "actor.mu.3"], [3, 4, 2]), r"the numbers \[0, 3\]"),
        (arrays_for(PPO, [4, 4, 4, 2]), r"has shape \(4, 4\), but in this env it must be \(4, 3\)"),
        (arrays_for(PPO, [3, 4, 4, 2]), "The arrays lack log_std"),
        ({"weights": 0}, "no policy of PPO"),
        (tmp_path / "objects.npz", "holds pickles"),
        (tmp_path / "model.zip", "holds pickles"),
    ]:
        with pytest.raises(tfrl.InputError, match=message):
            tfrl.from_sb3(source, spaces)
    with pytest.raises(tfrl.InputError, match="network follows from the arrays"):
        tfrl.from_sb3(arrays, spaces, network=8)
