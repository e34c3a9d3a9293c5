import json
import shutil
import subprocess
import sys

import gymnasium as gym
import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

import tfrl
from tests.probes import Counter
from tests.roster import small
from tests.serving import double
from tfrl.export.check import agreement
from tfrl.export.steps import Steps
from tfrl.runtime import Actor, metadata

OBSERVATIONS = np.random.default_rng(0).normal(0, 0.1, (64, 4)).astype("float32")


@pytest.fixture(scope="module")
def tflite(cartpole_agent, tmp_path_factory):
    return cartpole_agent.export(tmp_path_factory.mktemp("export") / "new folder" / "policy.tflite", format="litert")


@pytest.fixture(scope="module")
def saved_model(cartpole_agent, tmp_path_factory):
    return cartpole_agent.export(tmp_path_factory.mktemp("export") / "cartpole")


def test_the_tflite_file_has_the_acting_signatures_and_builtin_ops_alone(tflite):
    interpreter = Interpreter(str(tflite))
    assert interpreter.get_signature_list() == {
        "serving_default": {"inputs": ["observation"], "outputs": ["action"]},
        "sample": {"inputs": ["noise", "observation"], "outputs": ["action"]},
        "sample_with_log_prob": {"inputs": ["noise", "observation"], "outputs": ["action", "log_prob"]},
    }
    assert not any(code.customCode for code in schema.ModelT.InitFromPackedBuf(tflite.read_bytes()).operatorCodes)
    description = json.loads(bytes(metadata.entries(tflite.read_bytes())[b"tfrl_description"]))
    assert description["spaces"]["action"] == {"type": "Discrete", "shape": [], "dtype": "int64", "low": 0, "high": 1}
    assert (description["format_version"], description["noise_size"]) == (1, 2)


def test_a_plain_invoke_is_greedy(tflite, cartpole_agent):
    interpreter = Interpreter(str(tflite))
    interpreter.allocate_tensors()
    (observation,), (action,) = interpreter.get_input_details(), interpreter.get_output_details()
    assert (observation["name"], action["dtype"]) == ("serving_default_observation:0", np.int32)
    found = []
    for row in OBSERVATIONS:
        interpreter.set_tensor(observation["index"], row[None])
        interpreter.invoke()
        found.append(interpreter.get_tensor(action["index"])[0])
    assert found == cartpole_agent.predict(OBSERVATIONS).tolist()
    assert set(found) == {0, 1}


def test_sampling_follows_the_policys_distribution(tflite, cartpole_agent):
    actor = tfrl.runtime.load(tflite, seed=0)
    found = [actor.act_batch(np.tile(row, (10_000, 1)), deterministic=False)[0].mean() for row in OBSERVATIONS[:8]]
    assert found == pytest.approx(np.array(cartpole_agent.policy.distribution(OBSERVATIONS[:8]).prob(1)), abs=0.02)


def test_the_saved_model_runs_in_the_session_loader_and_so_do_its_warm_up_requests(saved_model, cartpole_agent):
    session = double.load(saved_model)
    actions = session.run("serving_default", {"observation": OBSERVATIONS})["action"]
    assert (actions == cartpole_agent.predict(OBSERVATIONS)).all()
    records = tf.data.TFRecordDataset(saved_model / "assets.extra" / "tf_serving_warmup_requests")
    requests = [PredictionLog.FromString(record.numpy()).predict_log.request for record in records]
    assert [each.model_spec.signature_name for each in requests] == [
        "serving_default",
        "sample",
        "sample_with_log_prob",
        "tfrl_description",
    ]


class Unservable(keras.layers.Layer):
    def __init__(self, needs, **kwargs):
        super().__init__(**kwargs)
        self.needs = needs

    def call(self, inputs):
        if self.needs == "XLA":
            return tf.function(tf.nn.relu, jit_compile=True)(inputs)
        return tf.ensure_shape(tf.py_function(tf.nn.relu, [inputs], tf.float32), inputs.shape)


@pytest.mark.parametrize("needs", ["XLA", "Python"])
def test_what_a_server_cannot_run_is_refused(needs, tmp_path):
    with pytest.raises(tfrl.ExportError, match=f"needs {needs}, which TF Serving does not run"):
        small("ppo", Counter(), network=Unservable(needs)).export(tmp_path)
    assert not list(tmp_path.iterdir())


def test_each_saved_model_is_the_next_version_and_the_newest_is_loaded(saved_model, tmp_path):
    assert saved_model.name == "1"
    shutil.copytree(saved_model, tmp_path / "9")
    agent = small("ppo", Counter())
    assert agent.export(tmp_path) == tmp_path / "10"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["10", "9"]
    assert tfrl.runtime.load(tmp_path).spaces == agent.spaces
    with pytest.raises(tfrl.InputError, match="is itself a SavedModel"):
        agent.export(tmp_path / "10")


@pytest.mark.parametrize(
    ("name", "format", "message"),
    [("a.pt", None, "Give a .tflite, .c"), ("a", "litert", "must be a .tflite file"), ("a", "onnx", "format is")],
)
def test_an_unknown_format(cartpole_agent, tmp_path, name, format, message):
    with pytest.raises(tfrl.InputError, match=message):
        cartpole_agent.export(tmp_path / name, format)


class Fickle(keras.layers.Layer):
    """Depends on a Python value, so graphs that were traced at different times can disagree."""

    sign = 1.0

    def call(self, inputs):
        return inputs * Fickle.sign


@pytest.mark.parametrize("name", ["policy.tflite", "policy"])
def test_an_export_that_acts_differently_leaves_what_was_there(name, tflite, tmp_path, monkeypatch):
    agent = small("ppo", "CartPole-v1", network=Fickle())
    agent.predict(OBSERVATIONS)
    monkeypatch.setattr(Fickle, "sign", -1.0)
    shutil.copy(tflite, tmp_path)
    with pytest.raises(tfrl.ExportError, match=r"serving_default signature acts like the agent on only 0\.0%"):
        agent.export(tmp_path / name)
    assert [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()] == [tflite.read_bytes()]
    assert not (tmp_path / "policy" / "1").exists()


@pytest.mark.parametrize(("error", "share"), [(1e-4, 1), (3e-4, 0)])
def test_one_wrong_dimension_among_many_fails_the_check(error, share):
    class Shifted(Actor):
        spaces, noise_size = tfrl.Spaces(gym.spaces.Box(-1, 1, (4,)), gym.spaces.Box(-1, 1, (500,))), 500

        def __init__(self, shift):
            self.shift = shift

        def run_policy(self, observations, *_):
            return [np.tile(np.eye(500, dtype="float32")[7] * self.shift, (len(observations[0]), 1))]

    steps = Steps([OBSERVATIONS], np.ones(64, bool))
    assert agreement(Shifted(error), Shifted(0), steps, "serving_default", 1e-4).share == share


def test_the_check_runs_on_real_observations_that_survive_a_save(cartpole_agent, tmp_path):
    cartpole_agent.save(tmp_path / "agent.keras")
    kept = tfrl.load(tmp_path / "agent.keras").observation_sample.get()
    assert kept.shape == (256, 4)
    assert 0 < abs(kept[:, 2]).max() < 0.21  # The pole falls there. The space goes on to 0.42.


def test_diverged_weights_are_not_exported(tmp_path):
    agent = small("ppo", Counter())
    agent.set_weights([weight * np.nan for weight in agent.get_weights()])
    with pytest.raises(tfrl.ExportError, match="NaN"):
        agent.export(tmp_path / "policy.tflite")


class Exotic(keras.layers.Layer):
    def call(self, inputs):
        return keras.ops.erfinv(inputs / 20)


def test_a_network_that_does_not_convert_still_trains_and_makes_a_saved_model(tmp_path):
    agent = small("ppo", Counter(), network=Exotic())
    with pytest.warns(UserWarning, match="no builtin op for Erfinv"):
        assert np.isfinite(agent.fit(Counter, 256, verbose=0).history["loss"]).all()
    with pytest.raises(tfrl.ExportError, match="no builtin op for Erfinv"):
        agent.export(tmp_path / "policy.tflite")
    assert agent.export(tmp_path / "policy") == tmp_path / "policy" / "1"


def test_a_tflite_file_needs_only_numpy_and_litert(tflite, cartpole_agent):
    program = f"""
import sys
sys.modules.update(dict.fromkeys(["tensorflow", "keras", "jax", "gymnasium", "matplotlib", "tqdm", "urllib3"]))
import tfrl, tfrl.cli
tfrl.verify
print(tfrl.runtime.load({str(tflite)!r}).act([0, 0, 0.1, 1]))
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert (result.stdout, result.stderr) == (f"{cartpole_agent.act([0, 0, 0.1, 1])}\n", "")
