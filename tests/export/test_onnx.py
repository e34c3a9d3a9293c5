"""An ONNX file as other stacks see it."""

import json

import keras
import numpy as np
import onnx
import onnxruntime
import pytest

import tfrl
from tests.export.test_quantization import shaken
from tests.roster import STORED, small


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    agent = tfrl.load(STORED / "recurrent" / "agent.keras")
    return agent, agent.export(tmp_path_factory.mktemp("onnx") / "policy.onnx", format="onnx")


def test_onnx_runtime_alone_runs_it_by_the_usual_names(exported):
    agent, path = exported
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    assert [(each.name, each.shape) for each in [*session.get_inputs(), *session.get_outputs()]] == [
        ("observation", ["batch", 2]),
        ("state", ["batch", agent.state_size]),
        ("action", ["batch"]),
        ("next_state", ["batch", agent.state_size]),
    ]
    assert json.loads(session.get_modelmeta().custom_metadata_map["tfrl_description"])["state_size"] == agent.state_size
    observations, state = np.float32([[0, 0.1], [0, -0.1], [1, 0]]), np.full((3, agent.state_size), 0.1, "float32")
    actions, next_state = session.run(None, {"observation": observations, "state": state})
    wanted = agent.act_batch(observations, state)
    assert actions.tolist() == wanted[0].tolist()
    assert next_state == pytest.approx(wanted[1], abs=1e-5)


def test_damage_is_refused_but_another_tools_changes_are_not(exported, tmp_path):
    content, path = bytearray(exported[1].read_bytes()), tmp_path / "policy.onnx"
    model = onnx.load_from_string(bytes(content))
    content[content.index(max((each.raw_data for each in model.graph.initializer), key=len)) + 2] ^= 1
    for damaged, message in (content, "checksum"), (content[:999], "not a whole model"):
        path.write_bytes(damaged)
        with pytest.raises(tfrl.InputError, match=message):
            tfrl.runtime.load(path)
    model.doc_string = "Optimised."
    onnx.save(model, path)
    assert tfrl.runtime.load(path).act([0, 0.1]) == exported[0].act_batch([[0, 0.1]])[0][0]
    model.ClearField("metadata_props")
    onnx.save(model, path)
    with pytest.raises(tfrl.InputError, match="not exported by tfrl"):
        tfrl.runtime.load(path)


def test_activations_whose_ops_the_opset_lacks(tmp_path):
    layers = [keras.layers.Dense(4, each) for each in ("gelu", "celu", "softplus", "mish")]
    agent = shaken(small("ppo", "Pendulum-v1", network=keras.Sequential(layers)))
    agent.export(tmp_path / "policy.onnx")
    assert agent.export_report.max_error < 1e-5


class InverseError(keras.layers.Layer):
    def call(self, inputs):
        return keras.ops.erfinv(keras.ops.tanh(inputs) / 2)


def test_a_layer_without_an_op_is_refused_by_name(tmp_path):
    agent = small("ppo", "CartPole-v1", network=InverseError(name="quantile"))
    with pytest.raises(tfrl.ExportError, match=r"no op for Erfinv \(in quantile\)"):
        agent.export(tmp_path / "policy.onnx")
    assert not list(tmp_path.iterdir())
