"""The stored policies open and play."""

import json
import re
import shutil

import pytest
from google.protobuf import text_format
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.config import model_server_config_pb2

import tfrl
from saved_models import rebuild
from saved_models.recipes import RECIPES
from tests.roster import STORED
from tfrl.cli import main
from tfrl.core.files import size_of
from tfrl.export import flatbuffer, runtimes
from tfrl.runtime import metadata

FILES = "agent.keras", "1", "policy.tflite", "policy_int8.tflite"


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.verify
def test_every_file_acts_alike_and_the_table_is_true(name):
    env, folder = RECIPES[name].env, STORED / name
    agent, saved_model, *files = tfrl.load(folder / FILES[0]), *(tfrl.runtime.load(folder / each) for each in FILES[1:])
    recording = tfrl.record(agent, env, steps=100, seed=0)
    assert tfrl.verify(saved_model, recording).passed
    assert tfrl.verify(files[0], recording).passed
    row = re.search(rf"^\| `{name}` .*", (STORED / "README.md").read_text("utf-8"), re.MULTILINE)[0]
    stated = list(map(float, row.split("|")[6:8]))
    assert [tfrl.evaluate(each, env, 100, seed=0)["episode_return"] for each in files] == pytest.approx(
        stated, rel=0.05
    )
    assert (folder / "1" / "assets.extra" / "tf_serving_warmup_requests").exists()


@pytest.mark.verify
def test_rebuilding_writes_every_file_and_only_its_own_row(tmp_path, monkeypatch):
    readme = shutil.copyfile(STORED / "README.md", tmp_path / "README.md")
    before = readme.read_text("utf-8").splitlines()
    monkeypatch.setattr(rebuild, "HERE", tmp_path)
    monkeypatch.setitem(RECIPES, "cartpole", RECIPES["cartpole"]._replace(steps=4096))
    monkeypatch.setattr("sys.argv", ["rebuild", "cartpole"])
    rebuild.main()
    assert {path.name for path in (tmp_path / "cartpole").iterdir()} == set(FILES)
    (row,) = set(readme.read_text("utf-8").splitlines()) - set(before)
    score = tfrl.load(tmp_path / "cartpole" / FILES[0]).evaluate("CartPole-v1", 100, seed=0)["episode_return"]
    assert row.startswith("| `cartpole` |")
    assert float(row.split("|")[4]) == pytest.approx(score, abs=0.01)


def test_pong_is_small_repeats_its_recording_and_wins():
    path = STORED / "pong" / "policy_int8.tflite"
    actor, recording = tfrl.runtime.load(path), tfrl.Episodes.load(path.with_name("recording.npz"))
    assert size_of(path) < 1e6
    assert tfrl.verify(actor, recording).passed
    assert tfrl.verify(tfrl.load(path.with_name("agent.keras")), recording, min_agreement=0.85).passed
    assert tfrl.evaluate(actor, "PongNoFrameskip-v4", 1, seed=1)["episode_return"] >= 18


def test_pusht_repeats_its_recording():
    recording = tfrl.Episodes.load(STORED / "pusht" / "recording.npz")
    assert tfrl.verify(tfrl.runtime.load(STORED / "pusht" / "policy.c"), recording, tolerance=1e-4).passed
    assert tfrl.verify(tfrl.load(STORED / "pusht" / "agent.keras"), recording, tolerance=0.1).passed


def form(path):
    """Returns what all exports of one kind share, and then the ops of this one."""
    if path.is_dir():
        (graph,) = saved_model_pb2.SavedModel.FromString((path / "saved_model.pb").read_bytes()).meta_graphs
        ops = {node.op for function in graph.graph_def.library.function for node in function.node_def}
        (text,) = re.findall(rb'\{"format_version".*?"scaling": \{\}\}', graph.SerializeToString())[:1]
        shared = sorted(graph.signature_def), sorted(str(each.relative_to(path)) for each in path.rglob("*"))
    else:
        entries, model = metadata.entries(content := path.read_bytes()), flatbuffer.unpacked(content)
        ops, text = flatbuffer.op_names(model), bytes(entries[metadata.DESCRIPTION])
        shared = [each.signatureKey for each in model.signatureDefs], sorted(entries), runtimes.obstacles(content)
    description = json.loads(text)
    keys = description.keys() - {"ranges"}  # Only a file in 8 bits has these.
    return (*shared, description["format_version"], description["signatures"], keys), ops


@pytest.mark.parametrize(("file", "mode"), [("1", None), ("policy.tflite", None), ("policy_int8.tflite", "int8")])
def test_the_files_have_the_form_that_export_writes(file, mode, tmp_path):
    """If not, run `make saved-models ARGS=--export-only`, and export the browser example's policy again."""
    agent = tfrl.load(STORED / "cartpole" / "agent.keras")
    options = {"quantize": mode, "calibration": tfrl.record(agent, "CartPole-v1", steps=200, seed=0)}
    fresh = form(agent.export(tmp_path if file == "1" else tmp_path / file, min_agreement=0, **options))
    assert form(STORED / "cartpole" / file) == fresh
    stored = [*STORED.glob(f"*/{file}"), *STORED.parent.glob(f"examples/browser/{file}")]
    assert len(stored) == len(RECIPES) + (file != "1")
    for path in stored:
        shared, ops = form(path)
        assert shared == fresh[0], path
        assert path.parent.name == "pong" or {"abs", "less"} <= set(map(str.lower, ops)), path  # They guard floats.


def test_all_are_served_and_they_are_small():
    config = text_format.Parse((STORED / "models.config").read_text(), model_server_config_pb2.ModelServerConfig())
    assert {each.name: each.base_path for each in config.model_config_list.config} == {
        name: f"/models/{name}" for name in RECIPES
    }
    assert size_of(STORED) < 10e6


@pytest.mark.parametrize("file", FILES)
def test_inspect(file, capsys):
    assert main(["inspect", str(STORED / "recurrent" / file)]) == 0
    text = capsys.readouterr().out
    assert "observation float32[batch, 2], state float32[batch, 64] -> action int32[batch], next_state" in text
    assert f"{size_of(STORED / 'recurrent' / file):,} bytes" in text
    assert text.endswith(" http://localhost:8501/v1/models/recurrent:predict\n")
