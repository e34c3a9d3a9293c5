"""Each mode, on the stored policies and on the cases that ruin plain quantisation."""

import json

import gymnasium as gym
import keras
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import tfrl
from tests.probes import Aim, Menu, Pick, Sampled
from tests.roster import STORED, small
from tfrl.cli import main
from tfrl.export import flatbuffer, steps
from tfrl.export.modes import MODES

CARTPOLE = STORED / "cartpole"


@pytest.fixture(scope="module")
def agent():
    return tfrl.load(CARTPOLE / "agent.keras")


@pytest.fixture(scope="module")
def episodes():
    return tfrl.record(tfrl.runtime.load(CARTPOLE / "policy.tflite"), "CartPole-v1", 4, deterministic=False, seed=0)


def kernel_dtypes(path):
    model = flatbuffer.unpacked(path.read_bytes())
    stored = [each for each in model.subgraphs[0].tensors if model.buffers[each.buffer].data is not None]
    return {tensor.type for tensor in stored if tuple(tensor.shape) == (64, 64)}


def shaken(agent):
    """Gives an untrained policy actions that depend on what it sees."""
    random = np.random.default_rng(0)
    for weight in agent.policy.head.trainable_weights:
        weight.assign_add(random.normal(0, 0.3, weight.shape).astype("float32"))
    return agent


@pytest.mark.parametrize(("mode", "dtype"), [("float16", 1), ("dynamic", 9), ("int8", 9), ("full_int8", 9)])
def test_a_mode_shrinks_the_weights_and_keeps_the_actions(agent, episodes, mode, dtype, tmp_path, capsys):
    path = agent.export(tmp_path / "policy.tflite", quantize=mode, calibration=episodes)
    report = agent.export_report
    assert kernel_dtypes(path) == {dtype}
    assert (report.size, report.steps) == (path.stat().st_size, 2000 if mode == "float16" else 500)
    assert report.agreement >= 0.98
    assert capsys.readouterr().out == f"{report}\n"
    actor = tfrl.runtime.load(path)
    assert tfrl.evaluate(actor, "CartPole-v1", seed=10)["episode_return"] == 500
    assert tfrl.verify(actor, episodes, reference=agent, min_agreement=0.97).passed
    if mode != "full_int8":
        assert Interpreter(str(path)).get_input_details()[0]["dtype"] == np.float32
        return
    interpreter = Interpreter(str(path))
    assert list(interpreter.get_signature_list()) == ["serving_default"]
    assert {tensor["dtype"] for tensor in interpreter.get_tensor_details()} == {np.int8, np.int32}
    with pytest.raises(tfrl.InputError, match="only the greedy signature"):
        actor.act([0, 0, 0, 0], deterministic=False)


def test_the_check_is_on_other_steps_than_the_calibration_and_memory_has_real_states():
    agent, env = tfrl.load(STORED / "recurrent" / "agent.keras"), "saved_models.tasks:BlindCartPole-v0"
    episodes = tfrl.record(agent, env, steps=200, seed=0)
    source = steps.Source(agent, agent.policy, agent.observation_sample)
    (seen, states), held_out, _ = steps.gather(source, MODES["int8"], episodes, None)
    np.testing.assert_array_equal(seen[150:], agent.observation_sample.get())
    seen, states = seen[:150], states[:150]
    np.testing.assert_array_equal(np.concatenate([seen, *held_out.observations]), episodes.observations)
    assert not states[0].any()
    reached = agent.act_batch(seen, states)[1]
    np.testing.assert_allclose([*states[1:], held_out.first_state], reached, atol=1e-6)


class Scales(Sampled):
    """Features from 0.01 to 1,000 in size, far from zero, and actions of such ranges too."""

    SIZES = np.float32([0.01, 1, 1000] * 6)

    def __init__(self):
        bounds = np.float32([0.01, 1e6])
        super().__init__(gym.spaces.Box(4 * self.SIZES, 6 * self.SIZES), gym.spaces.Box(-bounds, bounds))


@pytest.mark.verify
@pytest.mark.parametrize(
    ("mode", "normalize"),
    [("float16", True), ("dynamic", False), ("int8", True), ("int8", False), ("full_int8", True), ("full_int8", False)],
)
def test_badly_scaled_features_are_as_good_as_well_scaled_ones(mode, normalize, tmp_path):
    agent = shaken(small("ppo", Scales(), network=(64,), normalize_observations=normalize))
    if normalize:
        agent.policy.normalizer.set(5 * Scales.SIZES, Scales.SIZES**2)
    else:
        kernel, _ = agent.policy.torso.get_weights()
        agent.policy.torso.set_weights([kernel / Scales.SIZES[:, None], -5 * kernel.sum(axis=0)])
    episodes = tfrl.record(agent, Scales, steps=400, seed=0)
    assert (episodes.actions.std(axis=0) > 0.3 * Scales().action_space.high).all()
    agent.export(tmp_path / "a.tflite", quantize=mode, calibration=episodes)
    assert agent.export_report.max_error < (0.002 if mode == "float16" else 0.05)


@pytest.mark.parametrize("mode", ["int8", "full_int8"])
def test_masks_and_memory_survive(mode, tmp_path):
    agent = shaken(small("ppo", Menu, memory=keras.layers.LSTMCell(8)))
    path = agent.export(tmp_path / "a.tflite", quantize=mode, calibration=tfrl.record(agent, Menu, 200, seed=0))
    scores = tfrl.evaluate(tfrl.runtime.load(path), Menu, 200, deterministic=mode == "full_int8", seed=500)
    assert scores["episode_length"] == 1  # The env refuses any illegal action.
    assert agent.export_report.agreement >= 0.98


def test_the_noise_keeps_its_precision():
    name, rows = STORED / "duel", {"enemy": np.zeros((2000, 3)), "position": np.zeros((2000, 1))}
    found, wanted = (
        tfrl.runtime.load(name / file).act_batch(rows, deterministic=False, seed=0)[0]["aim"]
        for file in ("policy_int8.tflite", "policy.tflite")
    )
    assert (found - wanted).std() < 1e-4 < wanted.std()


def test_an_op_that_cannot_be_integer_is_named_with_its_layer(episodes, tmp_path):
    network = keras.Sequential([keras.layers.Dense(8), keras.layers.LayerNormalization(name="evened")])
    agent = small("ppo", "CartPole-v1", network=network)
    with pytest.raises(tfrl.ExportError, match=r"cannot make these ops integer: .*\(in evened\).*quantize='int8'"):
        agent.export(tmp_path / "a.tflite", quantize="full_int8", calibration=episodes)
    assert not list(tmp_path.iterdir())


def close_values():
    """A DQN for `Pick` whose values swing by hundreds with a feature that does not matter, and differ by 0.05."""
    agent = small("dqn", Pick(), network=(), normalize_observations=False)
    kernel = np.float32([[0, -10, 0, 10, 0], [0.1] * 5])
    agent.policy.head.set_weights([kernel, np.float32([-1, 50.05, -1, -50.05, -1])])
    return agent


def test_close_action_values_are_distilled(tmp_path):
    agent = close_values()
    episodes = tfrl.record(agent, Pick, 400, seed=0)
    path = agent.export(tmp_path / "a.tflite", quantize="int8", calibration=episodes, validation_env=Pick)
    report = agent.export_report
    assert (report.distilled, report.agreement, report.episode_return, report.agent_return) == (True, 1, 0, 0)
    assert report.random_return < -0.2
    sampled = tfrl.runtime.load(path).act_batch([[5, 0]] * 5000, deterministic=False, seed=0)[0]
    assert (sampled != 6).mean() == pytest.approx(0.3 * 4 / 5, abs=0.02)


def test_calibration_covers_what_the_normaliser_has_seen_and_else_a_lost_return_is_refused(tmp_path):
    agent = small("ppo", Aim(), network=())
    agent.policy.normalizer.set([5.005, 0], [0.005**2, 1e6])
    agent.policy.head.parts[0].outputs.mean.set_weights([np.float32([[0.5], [0]]), np.zeros(1)])
    one_sided = tfrl.Episodes(np.random.default_rng(0).normal([5, 0], [1e-3, 1000], (200, 2)), np.zeros((200, 1)))
    path, options = tmp_path / "a.tflite", {"quantize": "int8", "calibration": one_sided}
    actor = tfrl.runtime.load(agent.export(path, **options))
    assert actor.act([5.01, 0]) == pytest.approx(agent.act([5.01, 0]), abs=0.02)
    path.unlink()
    agent.policy.normalizer.count.assign(0)
    with pytest.raises(tfrl.ExportError, match=r"return is -0\.\d.*Try more and more varied calibration"):
        agent.export(path, validation_env=Aim, **options)
    assert not path.exists()


@pytest.mark.verify
def test_the_command_reports_or_refuses(episodes, tmp_path, capsys):
    episodes.save(tmp_path / "steps.npz")
    command = ["export", str(STORED / "reacher" / "agent.keras"), str(tmp_path / "a.tflite"), "--quantize", "full_int8"]
    assert main([*command, "--calibration", str(tmp_path / "steps.npz")]) == main(command) == 2
    assert "Give calibration" in capsys.readouterr().err
    command[1] = str(CARTPOLE / "agent.keras")
    # The held-out quarter lies beyond the calibrated ranges.
    far = np.random.default_rng(0).uniform(-1, 1, (500, 4)) * [4, 3, 0.4, 3]
    strays = tfrl.Episodes(np.concatenate([episodes.observations[:1500], far]), episodes.actions)
    strays.save(tmp_path / "strays.npz")
    assert main([*command, "--calibration", str(tmp_path / "strays.npz"), "--min-agreement", "0.999"]) == 1
    assert "min_agreement is 0.999" in capsys.readouterr().err
    assert not (tmp_path / "a.tflite").exists()
    assert main([*command, "--env", "CartPole-v1", "--episodes", "3", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["episode_return"], report["agent_return"], report["steps"]) == (500, 500, 2000)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.tflite", {"quantize": "in8"}, "Did you mean 'int8'"),
        ("a.tflite", {"quantize": True}, "Choose from: dynamic, float16"),
        ("a.tflit", {}, "Give a .tflite, .c"),
        ("a", {"quantize": "float16"}, "would be a SavedModel"),
        ("a.tflite", {"min_agreement": 98}, "from 0 to 1"),
        ("a.tflite", {"quantize": "int8", "calibration": np.zeros((500, 4))}, "must be a tfrl.Episodes"),
        ("a.tflite", {"quantize": "int8", "calibration": tfrl.Episodes([[0] * 4], [0])}, "needs at least 100"),
        ("a.tflite", {"validation_env": "Acrobot-v1"}, "the policy was made for"),
    ],
)
def test_bad_arguments(agent, name, options, message, tmp_path):
    with pytest.raises(tfrl.InputError, match=message):
        agent.export(tmp_path / name, **options)


@pytest.mark.verify
def test_the_int8_nature_cnn_is_under_30_percent_of_the_float_one(tmp_path):
    """Standardised pixels would add two constants each, in every mode."""
    game = "BreakoutNoFrameskip-v4"
    agent = shaken(tfrl.PPO(game, seed=0, normalize_observations=False))
    episodes = tfrl.record(agent, game, steps=400, deterministic=False, seed=0)
    sizes = [
        agent.export(tmp_path / "a.tflite", quantize=mode, calibration=episodes).stat().st_size
        for mode in (None, "int8", "full_int8")
    ]
    assert max(sizes[1:]) < 0.3 * sizes[0]
