"""Plain C: its layers, its functions, and its two files."""

import copy
import pickle
import re
import shutil
import subprocess

import keras
import numpy as np
import pytest
from gymnasium import spaces
from keras import layers, ops

import tfrl
from tests.export.firmware import STRICT, assert_c_acts_as_its_actor, play_in_c
from tests.export.test_quantization import shaken
from tests.export.test_targets import AMOUNTS, CASES, VECTOR, Masked
from tests.networks import zoo
from tests.networks.test_any_network import make_agent
from tests.pairs import pairs
from tests.probes import Sampled
from tests.roster import STORED, small
from tfrl.cli import main


@pytest.fixture(scope="module")
def cartpole():
    return tfrl.load(STORED / "cartpole" / "agent.keras")


@pytest.fixture(scope="module")
def source(cartpole_file):
    return cartpole_file(".c")


def of_images():
    inputs = keras.Input((9, 8, 4))
    branches = [
        layers.Conv2D(4, 3, strides=2, padding="same", groups=2, activation="relu6"),
        layers.Conv2D(2, (2, 3), dilation_rate=2, use_bias=False),
        layers.DepthwiseConv2D(3, depth_multiplier=2, padding="same"),
        layers.MaxPooling2D(3, 2, "same"),
        layers.AveragePooling2D(3, 2, "same"),
        layers.GlobalAveragePooling2D(),
        layers.GlobalMaxPooling2D(),
        layers.Cropping2D(((2, 3), (1, 4))),
        layers.ZeroPadding2D((1, 2)),
        layers.Permute((2, 1, 3)),
    ]
    return keras.Model(inputs, layers.Concatenate()([layers.Flatten()(each(inputs - 0.6)) / 4 for each in branches]))


def of_vectors():
    inputs = keras.Input((3,))
    hidden = layers.Dense(6)(inputs) * 3
    named = "gelu", "elu", "selu", "silu", "softplus", "softsign", "hard_silu", "leaky_relu", "softmax", "log_softmax"
    parts = [layers.Activation(name)(hidden) for name in named]
    parts += [
        layers.PReLU("ones")(hidden),
        layers.UnitNormalization()(hidden),
        ops.tanh(hidden * 9),
        ops.flip(hidden, 1),
    ]
    parts += [ops.sin(hidden), ops.tile(inputs, (1, 2)), *ops.split(hidden, [1, 4], 1), hidden[:, ::-2]]
    parts += [ops.prod(inputs, 1, keepdims=True), ops.stack(ops.unstack(inputs, axis=1)[:2], -1)]
    parts += [layers.Flatten()(layers.Embedding(4, 2)(ops.cast(ops.abs(inputs) * 3, "int32")))]
    return keras.Model(inputs, layers.Concatenate()(parts) / 8)


@pytest.mark.parametrize("mode", [None, pytest.param("int8", marks=pytest.mark.verify)])
@pytest.mark.parametrize(
    ("observation", "network"), [(spaces.Box(0, 255, (9, 8, 4), "uint8"), of_images), (VECTOR, of_vectors)]
)
def test_the_usual_layers(observation, network, mode, tmp_path):
    keras.utils.set_random_seed(0)
    env = Sampled(observation, spaces.Box(-np.inf, np.inf, (4,)))
    agent = shaken(small("ppo", env, network=network()))
    assert_c_acts_as_its_actor(agent.export(tmp_path / "policy.c", quantize=mode), tfrl.record(agent, env, 3, seed=0))
    assert agent.export_report.max_error < (0.1 if mode else 1e-5)


@pytest.mark.verify
@pytest.mark.parametrize(("kind", "seed", "suffix"), pairs(zoo.KINDS, range(3), [".c", ".onnx"]))
def test_random_networks_in_c_and_onnx(kind, seed, suffix, tmp_path):
    agent, env = make_agent(kind, "ppo", seed)
    episodes = tfrl.record(agent, env, steps=30, seed=0)
    path = agent.export(tmp_path / f"policy{suffix}")
    assert tfrl.verify(tfrl.runtime.load(path), episodes, min_agreement=1).passed
    if suffix == ".c":
        assert_c_acts_as_its_actor(path, episodes)


class Running(layers.Layer):
    def call(self, inputs):
        return ops.cumsum(inputs, 1)


def test_a_layer_without_code_is_refused_by_name(tmp_path):
    agent = small("ppo", "CartPole-v1", network=keras.Sequential([Running(name="totals"), layers.Dense(4)]))
    with pytest.raises(tfrl.ExportError, match=r"no code for CUMSUM \(in totals\).*\.tflite"):
        agent.export(tmp_path / "policy.c")
    assert not list(tmp_path.iterdir())


def test_a_bad_observation_is_refused_and_leaves_the_memory_alone(tmp_path):
    observation, action, _ = CASES["masked_hybrid"]
    env = Masked(spaces.Dict({**observation, "cell": spaces.Discrete(3)}), action)
    agent = shaken(small("ppo", env, memory=layers.GRUCell(4)))
    source, episodes = agent.export(tmp_path / "policy.c"), tfrl.record(agent, env, 1, seed=0)
    given = {key: episodes.observations[key][[0, 1, 1, 1, 1, 2]] for key in episodes.observations}
    given["seen"][1, 2], given["cell"][2], given["action_mask"][3, 3:] = np.nan, 3, 0
    statuses, (aims, *_) = play_in_c(source, agent.spaces, agent.spaces.observation.flatten(given), np.zeros(6, bool))
    assert statuses.tolist() == [0, -1, -1, -1, 0, 0]
    assert aims[[0, 4, 5]] == pytest.approx(episodes.actions["aim"], abs=1e-5)


def test_what_the_c_refuses_is_an_error_in_python(source):
    actor, largest = tfrl.runtime.load(source), np.float32([1, 0, 1e18, 0])
    with pytest.raises(tfrl.InputError, match="refuses the observation in row 0"):
        actor.act(largest)
    with pytest.raises(tfrl.InputError, match="refuses the observation in row 2"):
        actor.act_batch(np.float32([largest * 0, largest / 2, largest, largest * 0]))
    assert actor.act_batch([[0, 0, -0.1, -1], [0, 0, 0.1, 1]])[0].tolist() == [0, 1]


def test_several_policies_link_into_one_program_of_cpp(source, tmp_path):
    other = shaken(small("ppo", Sampled(spaces.Dict({"*/ ??/": VECTOR}), AMOUNTS)))
    other.export(tmp_path / "2 arms.c")
    assert tfrl.runtime.load(tmp_path / "2 arms.c").spaces == other.spaces
    (tmp_path / "main.cc").write_text(
        f'#include "{source.with_suffix(".h")}"\n#include "2 arms.h"\n'
        "policy_memory_t one;\npolicy_2_arms_memory_t two;\n"
        "int main() { return 7 + policy_self_test(&one) + policy_2_arms_self_test(&two); }\n"
    )
    subprocess.run(["cc", "-std=c99", *STRICT, "-c", source, "2 arms.c"], cwd=tmp_path, check=True)
    subprocess.run(["c++", *STRICT, "main.cc", "policy.o", "2 arms.o"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"], check=False).returncode == 7
    needed = subprocess.run(["nm", "-u", "policy.o"], cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert {line.split()[-1] for line in needed.splitlines()} <= {"memset", "memcpy", "__stack_chk_fail"}


def test_neither_kind_of_header_replaces_the_other(cartpole, cartpole_file, source, tmp_path):
    (tmp_path / "policy.h").write_text(model := cartpole_file(".h").read_text())
    with pytest.raises(tfrl.InputError, match="that name is taken"):
        cartpole.export(tmp_path / "policy.c")
    assert [path.read_text() for path in tmp_path.iterdir()] == [model]
    (tmp_path / "main.c").write_text("int main(void) {}")
    with pytest.raises(tfrl.InputError, match="a file of your own"):
        cartpole.export(tmp_path / "main.c")
    with pytest.raises(tfrl.InputError, match="taken by another kind of export"):
        cartpole.export(source.with_suffix(".h"))
    assert cartpole.export(source) == source


@pytest.mark.parametrize(
    ("suffix", "old", "new", "message"),
    [
        (".c", "y[i0] = a[i0] - ", "y[i0] = -a[i0] - ", "fails its self-test"),
        (".c", "tfrl_description", "", "not the whole source"),
        (".h", "_CHECKSUM 0x", "_CHECKSUM 1 + 0x", "from another export"),
        (".h", "_FORMAT_VERSION 1", "_FORMAT_VERSION 9", "Upgrade tfrl"),
    ],
)
def test_damage_is_named(source, tmp_path, suffix, old, new, message):
    shutil.copytree(source.parent, tmp_path, dirs_exist_ok=True)
    damaged = tmp_path / f"policy{suffix}"
    damaged.write_text(damaged.read_text().replace(old, new))
    with pytest.raises(tfrl.InputError, match=message):
        tfrl.runtime.load(tmp_path / "policy.c")


def test_the_self_test_sees_a_lost_state(tmp_path):
    source = tfrl.load(STORED / "recurrent" / "agent.keras").export(tmp_path / "policy.c")
    source.write_text(re.sub(r"policy_loop_\d+\(memory->state, .*", "", source.read_text()))
    with pytest.raises(tfrl.InputError, match="fails its self-test"):
        tfrl.runtime.load(source)


def test_without_a_compiler_the_report_says_so(cartpole, source, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert cartpole.export(tmp_path / "policy.c").read_text() == source.read_text()
    report = cartpole.export_report
    assert (report.steps, report.agreement, report.max_error, report.latency) == (0, None, None, None)
    assert "has not been run, since there is no C compiler" in str(report)
    assert "agrees" not in str(report)
    with pytest.raises(tfrl.InputError, match="no cc, gcc or clang"):
        tfrl.runtime.load(source)


@pytest.mark.backends
@pytest.mark.parametrize("suffix", [".c", ".h", ".onnx"])
def test_the_commands_and_copies(suffix, cartpole, cartpole_file, tmp_path, capsys):
    path, recording = str(cartpole_file(suffix)), tmp_path / "episodes.npz"
    tfrl.record(cartpole, "CartPole-v1", steps=100, seed=0).save(recording)
    assert main(["verify", path, str(recording)]) == main(["inspect", path]) == 0
    assert main(["evaluate", path, "CartPole-v1", "--episodes", "2"]) == 0
    printed = capsys.readouterr().out
    assert {".c": "plain C in float32", ".h": "arena:", ".onnx": "an ONNX model"}[suffix] in printed
    assert "500" in printed.splitlines()[-1]
    actor = tfrl.runtime.load(path)
    for twin in copy.deepcopy(actor), pickle.loads(pickle.dumps(actor)):
        assert tfrl.verify(twin, recording, min_agreement=1).passed
    with pytest.raises(tfrl.InputError, match="only the greedy signature"):
        actor.act([0, 0, 0, 0], deterministic=False)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.c", {"quantize": "full_int8"}, "Give 'int8' for int8 weights"),
        ('a".c', {}, "does not allow in an #include"),
        ("a.onnx", {"quantize": "int8"}, "would be an ONNX model"),
        ("a.onnx", {"portable": True}, "is for a .tflite file"),
        ("a.c", {"info_keys": ["is_success"]}, "validation_env"),
    ],
)
def test_bad_arguments(cartpole, name, options, message, tmp_path):
    with pytest.raises(tfrl.InputError, match=message):
        cartpole.export(tmp_path / name, **options)
