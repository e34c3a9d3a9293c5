"""Headers in LiteRT for Microcontrollers: what runs there, what is refused, and the functions around the model."""

import ctypes
import re
import subprocess

import keras
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict
from tflite_micro import runtime

import tfrl
from tests.export.firmware import STRICT
from tests.export.test_quantization import shaken
from tests.probes import Sampled
from tests.roster import STORED, small
from tfrl.cli import main
from tfrl.export import flatbuffer
from tfrl.runtime import micro

# The interpreter here only hands its tensors to Python, where the real one runs.
LIBRARY = """
struct Tensor { struct { void *data; } data; };
struct Interpreter {
    Tensor *tensors;
    int (*Invoke)();
    Tensor *input_tensor(int index) { return tensors + index; }
    Tensor *output_tensor(int index) { return tensors + 2 + index; }
};
static policy_memory_t memory;

extern "C" {
int self_test(Interpreter *interpreter) { return policy_self_test(*interpreter, &memory); }
int saturated_steps() { return (int) memory.saturated_steps; }
int act(Interpreter *interpreter, float *seen, float *done) { return policy_act(*interpreter, &memory, seen, done); }
}
"""
INVOKE = ctypes.CFUNCTYPE(ctypes.c_int)

DILATED = keras.Sequential(
    [
        keras.layers.Dense(25),
        keras.layers.Reshape((5, 5, 1)),
        keras.layers.Conv2D(2, 2, dilation_rate=2, name="wide"),
        keras.layers.Flatten(),
    ]
)


class Interpreter(ctypes.Structure):
    _fields_ = (("tensors", ctypes.c_void_p), ("invoke", INVOKE))


class Repeated(keras.layers.Layer):
    def call(self, inputs):
        return keras.ops.fori_loop(0, 3, lambda _, values: keras.ops.sin(values), inputs)


def model_in(header):
    return bytes(map(int, re.search(r"_model\[\] = \{(.*?)\}", header.read_text(), re.DOTALL)[1].split(",")))


@pytest.mark.parametrize("mode", [None, "full_int8"])
def test_the_headers_function_takes_and_gives_real_numbers_and_carries_the_memory(headers, mode, tmp_path):
    agent, episodes, reports = headers
    header, name = reports[mode].path, "policy_2_arms" if mode else "plain"
    model, arena_size = model_in(header), int(re.search(rf"{name.upper()}_ARENA_SIZE (\d+)", header.read_text())[1])
    assert arena_size == reports[mode].arena_size
    real = runtime.Interpreter.from_bytes(model, arena_size=arena_size)
    with pytest.raises(RuntimeError):
        runtime.Interpreter.from_bytes(model, arena_size=arena_size - micro.ARENA_STEP)
    methods = re.findall(r"resolver\.(\w+)\(\)", header.read_text())
    assert "AddFullyConnected" in methods
    assert f"{name.upper()}_OP_COUNT {len(flatbuffer.op_names(flatbuffer.unpacked(model)))}\n" in header.read_text()

    details = [get(index) for get in (real.get_input_details, real.get_output_details) for index in range(2)]
    tensors, sign = [np.zeros(each["shape"], each["dtype"]) for each in details], 1

    def invoke():
        for index in range(2):
            real.set_input(tensors[index], index)
        real.invoke()
        for index in range(2):
            tensors[2 + index][:] = sign * real.get_output(index)
        return 0

    (tmp_path / "library.cc").write_text(f'#include "{header}"' + LIBRARY.replace("policy_", f"{name}_"))
    subprocess.run(["c++", "-std=c++11", *STRICT, "-shared", "-fPIC", "library.cc"], cwd=tmp_path, check=True)
    library, pointers = ctypes.CDLL(tmp_path / "a.out"), np.uintp([each.ctypes.data for each in tensors])
    interpreter = ctypes.byref(Interpreter(pointers.ctypes.data, INVOKE(invoke)))

    def act(observation):
        action = np.zeros(1, "float32")
        return library.act(interpreter, np.float32(observation).ctypes, action.ctypes), action

    assert library.self_test(interpreter) == 0
    agent.reset()
    for observation in episodes.observations[:20]:
        status, action = act(observation)
        assert (status, action) == (0, pytest.approx(agent.act(observation), abs=0.1 if mode else 1e-5))
    assert act([0, 0, np.inf])[0] == -1
    assert act([0, 3, 0])[0] == library.saturated_steps() == bool(mode)
    sign = -1
    assert library.self_test(interpreter) > 0


@pytest.mark.parametrize(
    ("mode", "network", "cause"),
    [
        ("float16", (8,), "computes in float32, 'int8' or 'full_int8'"),
        (None, keras.layers.Dense(4, "gelu", name="smooth"), r"lacks GELU \(in smooth\)"),
        (None, Repeated(), "WHILE"),
        (None, DILATED, r"SPACE_TO_BATCH_ND \(in wide\)"),
    ],
)
def test_a_header_that_would_not_run_there_is_refused(mode, network, cause, tmp_path):
    agent = small("ppo", "CartPole-v1", network=network)
    with pytest.raises(tfrl.ExportError, match=rf"{cause}.*Export a \.tflite file for full LiteRT, or a \.c file"):
        agent.export(tmp_path / "policy.h", quantize=mode)
    assert not list(tmp_path.iterdir())


def test_where_that_runtime_acts_differently_a_header_is_refused_and_a_file_says_so(tmp_path, monkeypatch, capsys):
    run_signature, agent = micro.MicroActor.run_signature, small("ppo", "CartPole-v1")
    monkeypatch.setattr(micro.MicroActor, "run_signature", lambda *arguments: [1 - run_signature(*arguments)[0]])
    with pytest.raises(tfrl.ExportError, match=r"there it does not act like the agent.*\.tflite.*\.c file"):
        agent.export(tmp_path / "policy.h")
    assert main(["inspect", str(agent.export(tmp_path / "policy.tflite"))]) == 0
    assert capsys.readouterr().out.count("not run in LiteRT for Microcontrollers: there it does not act like") == 2


@pytest.mark.parametrize(("count", "mode"), [(40, None), (11, "full_int8")])
def test_a_header_for_many_single_sensors_runs(count, mode, tmp_path):
    env = Sampled(Dict({f"sensor{index}": Box(-1, 1, (1,)) for index in range(count)}), Box(-1, 1, (1,)))
    agent = shaken(small("ppo", env))
    episodes = tfrl.record(agent, env, steps=200, seed=0)
    actor = tfrl.runtime.load(agent.export(tmp_path / "policy.h", quantize=mode, calibration=episodes))
    assert isinstance(actor, micro.MicroActor)
    assert actor.act_batch(episodes.observations)[0] == pytest.approx(episodes.actions, abs=0.1 if mode else 1e-5)
    assert episodes.actions.std() > 0.2


def test_without_the_extra_the_list_of_ops_decides(tmp_path, monkeypatch):
    monkeypatch.setattr(micro, "is_installed", lambda: False)
    agent = small("ppo", "CartPole-v1")
    assert "policy_add_ops" in agent.export(tmp_path / "policy.h").read_text()
    assert "only against the list of ops" in str(agent.export_report)
    assert agent.export_report.arena_size is None


@pytest.mark.parametrize("options", [{"portable": True}, {"quantize": "full_int8"}])
def test_a_tflite_file_can_load_in_both_runtimes(options, tmp_path):
    agent = tfrl.load(STORED / "pendulum_sac" / "agent.keras")
    episodes = tfrl.record(agent, "Pendulum-v1", 5, deterministic=False, seed=0)
    path = agent.export(tmp_path / "policy.tflite", calibration=episodes, **options)
    actor = tfrl.runtime.load(path)
    for each in actor, micro.MicroActor(path.read_bytes(), actor.description):
        assert tfrl.verify(each, episodes, reference=agent, min_agreement=0.95).passed


def test_the_browser_examples_file_is_the_stored_policy():
    agent = tfrl.load(STORED / "cartpole" / "agent.keras")
    actor = tfrl.runtime.load(STORED.parent / "examples" / "browser" / "policy.tflite")
    assert tfrl.verify(actor, tfrl.record(agent, "CartPole-v1", steps=200, seed=0), min_agreement=1).passed
