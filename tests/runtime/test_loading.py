import shutil

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.roster import STORED
from tests.runtime.batches import assert_no_actions
from tfrl.export import flatbuffer

CARTPOLE = STORED / "cartpole"
TFLITE = CARTPOLE / "policy.tflite"


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        (np.zeros(5), r"shape \(5,\), but the policy takes \(4,\)"),
        (np.zeros((1, 4)), "Give `act` one observation"),
        ((np.zeros(4), {}), "not an array of numbers"),
        ([0, np.nan, 0, 0], "NaN or infinity"),
    ],
)
def test_a_wrong_observation_is_an_error(observation, message):
    with pytest.raises(tfrl.InputError, match=message):
        tfrl.runtime.load(TFLITE).act(observation)


def test_a_state_is_refused_without_memory():
    with pytest.raises(tfrl.InputError, match="no memory"):
        tfrl.runtime.load(TFLITE).act_batch(np.zeros((1, 4)), False)


def test_an_empty_list_of_observations_is_refused():
    with pytest.raises(tfrl.InputError, match="list of observations is empty"):
        tfrl.runtime.load(TFLITE).act_batch([])


@pytest.mark.parametrize("kind", ["policy.tflite", "policy_int8.tflite", "1"])
@pytest.mark.parametrize("name", ["recurrent", "duel"])
def test_an_empty_batch_gives_an_empty_result(name, kind):
    assert_no_actions(tfrl.runtime.load(STORED / name / kind))


def test_a_seed_repeats_the_samples():
    observations = np.random.default_rng(0).normal(0, 0.1, (500, 4))

    def samples(seed):
        return tfrl.runtime.load(TFLITE, seed=seed).act_batch(observations, deterministic=False)[0].tolist()

    assert samples(1) == samples(1) != samples(2)


@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.99])
def test_a_truncated_tflite_file(kept, tmp_path):
    whole = TFLITE.read_bytes()
    (tmp_path / "cut.tflite").write_bytes(whole[: int(kept * len(whole))])
    with pytest.raises(tfrl.InputError, match="is not a whole TFLite model"):
        tfrl.runtime.load(tmp_path / "cut.tflite")


@pytest.mark.parametrize("name", ["saved_model.pb", "variables/variables.data-00000-of-00001"])
def test_a_truncated_saved_model(name, tmp_path):
    file = shutil.copytree(CARTPOLE / "1", tmp_path / "1") / name
    file.write_bytes(file.read_bytes()[:1000])
    with pytest.raises(tfrl.InputError, match="is not a whole SavedModel"):
        tfrl.runtime.load(tmp_path)


@pytest.mark.parametrize("name", ["net=[64,64]", "a*", "a?b", "back\\slash", "\udce4"])
def test_a_saved_model_under_a_path_that_looks_like_a_pattern(name, tmp_path, monkeypatch):
    shutil.copytree(CARTPOLE / "1", tmp_path / name / "1")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / name))
    actor = tfrl.runtime.load(tmp_path / name)
    assert actor.act_batch([[0, 0, 0.1, 1], [0, 0, -0.1, -1]])[0].tolist() == [1, 0]
    assert [path.name for path in (tmp_path / name).iterdir()] == ["1"]


def test_paths_that_hold_no_export(tmp_path):
    with pytest.raises(FileNotFoundError, match="does not exist"):
        tfrl.runtime.load(tmp_path / "missing.tflite")
    with pytest.raises(tfrl.InputError, match="holds no SavedModel"):
        tfrl.runtime.load(tmp_path)
    with pytest.raises(tfrl.InputError, match=r"Open it with tfrl\.load"):
        tfrl.runtime.load(CARTPOLE / "agent.keras")
    tf.saved_model.save(tf.Module(), str(tmp_path))
    with pytest.raises(tfrl.InputError, match="was not exported by tfrl"):
        tfrl.runtime.load(tmp_path)


@pytest.mark.parametrize("padding", [b"", b"\xff" * 100])
def test_one_changed_byte_among_the_weights(padding, tmp_path):
    weight = tfrl.load(CARTPOLE / "agent.keras").policy.torso.get_weights()[2][5, 5].tobytes()
    (tmp_path / "bad.tflite").write_bytes(TFLITE.read_bytes().replace(weight, weight[:3] + b"\x7f") + padding)
    with pytest.raises(tfrl.InputError, match="checksum is wrong"):
        tfrl.runtime.load(tmp_path / "bad.tflite")


def test_a_model_that_another_tool_has_rewritten_loads_and_a_foreign_one_does_not(tmp_path):
    model, path = flatbuffer.unpacked(TFLITE.read_bytes()), tmp_path / "other.tflite"
    model.description = b"Compiled for an accelerator" * 4
    path.write_bytes(flatbuffer.packed(model))
    assert tfrl.runtime.load(path).act([0, 0, 0.1, 1]) == 1
    model.metadata = model.signatureDefs = None
    path.write_bytes(flatbuffer.packed(model))
    with pytest.raises(tfrl.InputError, match="was not exported by tfrl"):
        tfrl.runtime.load(path)


def test_a_damaged_description(tmp_path):
    (tmp_path / "bad.tflite").write_bytes(TFLITE.read_bytes().replace(b'"spaces"', b"\xff" * 8))
    with pytest.raises(tfrl.InputError, match="is damaged"):
        tfrl.runtime.load(tmp_path / "bad.tflite")


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "new.tflite").write_bytes(TFLITE.read_bytes().replace(b'"format_version": 1', b'"format_version": 9'))
    with pytest.raises(tfrl.InputError, match=r"format version 9.*Upgrade tfrl"):
        tfrl.runtime.load(tmp_path / "new.tflite")
