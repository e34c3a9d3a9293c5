"""A file without tfrl's runtime: where it loads, what it says of that, and what it makes of a failed sensor."""

import functools
import itertools
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.interpreter import Interpreter
from gymnasium.spaces import Box, Dict, Discrete
from tflite_micro import runtime

import tfrl
from tests.export.test_quantization import shaken
from tests.probes import Sampled
from tests.roster import STORED, small
from tfrl.cli import main
from tfrl.export import flatbuffer
from tfrl.runtime.litert import greedy_places

EVERYWHERE = (
    "It runs in LiteRT's Interpreter, LiteRT's CompiledModel, a browser with LiteRT.js and LiteRT for Microcontrollers."
)
SEEN = Dict(heat=Box(20, 40, ()), joints=Box(-np.inf, np.inf, (2,)), action_mask=Box(0, 1, (3,)))
DONE = Dict(gear=Discrete(3, start=1), push=Box(2, 3, (1,)))
ROW = {
    "observation_heat": np.float32([35]),
    "observation_joints": np.float32([[1, -1]]),
    "observation_action_mask": np.float32([[0, 1, 1]]),
    "state": np.full((1, 8), 0.1, "float32"),
}
NOISE = {"noise": np.full((1, 4), 0.3, "float32")}


def compiled(path, signature, inputs):
    model = CompiledModel.from_file(str(path))
    taken = {name: model.create_input_buffer_by_name(signature, name) for name in inputs}
    details = model.get_output_tensor_details(signature)
    given = {name: model.create_output_buffer_by_name(signature, name) for name in details}
    for name, array in inputs.items():
        taken[name].write(array)
    model.run_by_name(signature, taken, given)
    return {name: given[name].read(int(np.prod(each["shape"])), each["dtype"]) for name, each in details.items()}


def interpreted(path, signature, inputs):
    return Interpreter(str(path)).get_signature_runner(signature)(**inputs)


@functools.cache
def micro_interpreter(path):
    return runtime.Interpreter.from_file(str(path), arena_size=2**20), greedy_places(path.read_bytes())


def on_micro(path, signature, inputs):
    interpreter, places = micro_interpreter(path)
    for name, array in inputs.items():
        interpreter.set_input(array, places[name])
    interpreter.invoke()
    return {name: interpreter.get_output(place) for name, place in places.items() if name not in inputs}


@pytest.fixture(scope="module")
def robot():
    agent = shaken(small("ppo", tfrl.Spaces(SEEN, DONE), network=(8,), memory=keras.layers.LSTMCell(4)))
    agent.policy.normalizer.set([31, 0.5, 0], [30, 1, 1])
    return agent, tfrl.record(agent, Sampled(SEEN, DONE), steps=200, seed=0)


def assert_survives_failed_sensors(run, inputs):
    """A failed reading counts as the usual one, so all outputs are those of a sound step."""
    usual = {"observation_heat": 31, "observation_joints": 0.5, "observation_action_mask": 0, "state": 0, "noise": 0.5}

    def outputs(name, value):
        changed = inputs[name].copy()
        changed.flat[0] = value
        return {key: np.ravel(each).tolist() for key, each in run(inputs | {name: changed}).items()}

    for name, value in itertools.product(inputs, [np.nan, np.inf, -np.inf, 3e38]):
        found = outputs(name, value)
        assert found == outputs(name, usual[name])
        assert found["action_gear"] in ([2], [3])
        assert 2 <= found["action_push"][0] <= 3
        assert np.isfinite(found["next_state"]).all()


@pytest.mark.parametrize("mode", [None, "float16", "dynamic", "int8"])
def test_each_mode_runs_where_it_says_and_survives_failed_sensors(robot, mode, tmp_path, capsys):
    agent, episodes = robot
    path = agent.export(tmp_path / "policy.tflite", quantize=mode, calibration=episodes, min_agreement=0.5)
    assert main(["inspect", str(path)]) == 0
    said = "It does not run in LiteRT for Microcontrollers: that computes in" if mode == "float16" else EVERYWHERE
    assert capsys.readouterr().out.count(said) == 2
    for signature in "serving_default", "sample", "sample_with_log_prob":
        inputs = ROW | (NOISE if "sample" in signature else {})
        found, wanted = (run(path, signature, inputs) for run in (compiled, interpreted))
        assert found.keys() == wanted.keys()
        assert all(found[name] == pytest.approx(wanted[name].ravel(), abs=1e-5) for name in wanted)
        runner = Interpreter(str(path)).get_signature_runner(signature)
        assert_survives_failed_sensors(lambda inputs, runner=runner: runner(**inputs), inputs)
    for run in [compiled, on_micro][: 1 if mode == "float16" else 2]:
        assert_survives_failed_sensors(lambda inputs, run=run: run(path, "serving_default", inputs), ROW)


def test_so_do_a_saved_model_and_an_onnx_file(robot, tmp_path):
    signatures = tf.saved_model.load(robot[0].export(tmp_path / "served")).signatures
    for name, inputs in ("serving_default", ROW), ("sample_with_log_prob", ROW | NOISE):
        assert_survives_failed_sensors(lambda inputs, name=name: signatures[name](**inputs), inputs)
    session = onnxruntime.InferenceSession(robot[0].export(tmp_path / "policy.onnx"))
    names = [each.name for each in session.get_outputs()]
    assert_survives_failed_sensors(lambda inputs: dict(zip(names, session.run(names, inputs), strict=True)), ROW)


def test_so_does_a_trainable_file_in_both_interfaces(tmp_path):
    agent = small("bc", tfrl.Spaces(Box(-1, 1, (2,)), Box(2, 3, (1,))), network=(4,))
    path = shaken(agent).export(tmp_path / "learner.tflite", trainable=True)
    assert "Interpreter and LiteRT's CompiledModel. It does not run in a browser" in str(agent.export_report)
    for run in compiled, interpreted:
        action = run(path, "serving_default", {"observation": np.float32([[np.nan, 0.5]])})["action"]
        assert action.ravel() == pytest.approx(agent.act([0, 0.5]), abs=1e-5)


def test_a_file_that_compiled_model_refuses_is_not_written(cartpole_agent, tmp_path, monkeypatch):
    finished = flatbuffer.finished

    def without_an_output(model, *arguments, **options):
        model.signatureDefs[-1].outputs.pop()
        return finished(model, *arguments, **options)

    monkeypatch.setattr(flatbuffer, "finished", without_an_output)
    with pytest.raises(tfrl.ExportError, match="LiteRT's CompiledModel said"):
        cartpole_agent.export(tmp_path / "policy.tflite")


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("1/ppo.tflite", "It runs in LiteRT's Interpreter and LiteRT's CompiledModel. It does not run in a browser"),
        ("2/ppo.tflite", "It runs in LiteRT's Interpreter. It does not run in LiteRT's CompiledModel: it is from an"),
        ("2/learners/bc.tflite", "It does not run in LiteRT for Microcontrollers: it is trainable."),
    ],
)
def test_inspect_tells_the_truth_of_older_files(name, said, capsys):
    assert main(["inspect", str(Path(__file__).parents[1] / "stored" / name)]) == 0
    assert said in capsys.readouterr().out


def test_the_check_leaves_no_logs_on_the_terminal():
    program = f"""
import numpy as np, tfrl
from pathlib import Path
from tfrl.export.runtimes import compare_interfaces
path = Path({str(STORED / "cartpole" / "policy.tflite")!r})
print(compare_interfaces(path.read_bytes(), tfrl.runtime.load(path).description, [np.zeros((1, 4), "float32")]))
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert (result.stdout, result.stderr) == ("None\n", "")
