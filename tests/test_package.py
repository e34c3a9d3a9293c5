import ast
import inspect
import io
import json
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import tfrl
from tests.roster import STORED
from tfrl.cli import main


def test_help_and_the_light_names_load_no_framework():
    program = """
import sys
sys.modules.update(dict.fromkeys(["tensorflow", "keras", "jax"]))
import tfrl, tfrl.cli
tfrl.runtime.load, tfrl.evaluate, tfrl.envs.make, tfrl.Spaces, tfrl.tune
assert tfrl.cli.main(["check", "CartPole-v1", "--steps", "20"]) == 0
tfrl.cli.main(["train", "--help"])
"""
    assert (
        "--steps" in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    )


def test_the_command_and_the_runtime_import_only_what_a_device_has():
    program = f"""
import sys
before = set(sys.modules)
import tfrl.cli
tfrl.runtime.load({str(STORED / "cartpole" / "policy.tflite")!r}).act([0, 0, 0, 0]), tfrl.Episodes, tfrl.verify
print(*{{name.partition(".")[0] for name in sys.modules.keys() - before}} - sys.stdlib_module_names)
"""
    names = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    allowed = {"ai_edge_litert", "cython_runtime", "flatbuffers", "ml_dtypes", "numpy", "tfrl"}
    assert {name for name in names if not name.startswith("_")} <= allowed


def test_without_keras_an_agent_is_refused_with_the_way_out():
    program = "import sys, tfrl.cli; sys.modules['keras'] = None; sys.exit(tfrl.cli.main(sys.argv[1:]))"
    command = [sys.executable, "-c", program, "inspect", STORED / "cartpole" / "agent.keras"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr[:52]) == (2, "tfrl: tfrl.load needs keras, which is not installed.")


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'PP0'"):
        _ = tfrl.PP0


def test_editors_see_the_same_names_from_the_same_modules():
    def imported(statements):
        return {
            alias.asname: getattr(sys.modules[node.module], alias.name)
            for node in statements
            if isinstance(node, ast.ImportFrom)
            for alias in node.names
            if alias.asname
        }

    offered = {name: getattr(tfrl, name) for name in tfrl.__all__}
    top, agents = (ast.parse(inspect.getsource(module)).body for module in (tfrl, tfrl.agents))
    (for_editors,) = (node.body for node in top if isinstance(node, ast.If) and "TYPE_" in ast.unparse(node.test))
    assert imported([*for_editors, *agents]) == offered


def test_without_keras_its_import_fails_as_usual():
    program = "import sys, tfrl; sys.path.clear(); import keras"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert result.stderr.endswith("ModuleNotFoundError: No module named 'keras'\n")


LOADING = """
import sys
from pathlib import Path
assert "tfrl.agents" not in sys.modules and "gymnasium" not in sys.modules
path = Path("tests/stored/2/a2c.keras")
agent = keras.saving.load_model(path)
assert type(agent) is tfrl.A2C is keras.saving.get_registered_object("tfrl>A2C")
from tests.stored.pin import computed, differences
assert differences(computed(agent, path), path, "loaded", "updated") == []
"""
REFUSING = """
import pytest, sys, zipfile, json
config = json.loads(zipfile.ZipFile("tests/stored/2/dqn.keras").read("config.json"))
config["config"]["activation"] = {"class_name": "__lambda__", "config": {"value": ["", None, None]}}
with zipfile.ZipFile(sys.argv[1], "w") as file:
    file.writestr("config.json", json.dumps(config))
assert "tfrl.agents" not in sys.modules
for load in keras.saving.load_model, lambda path: tfrl.load(path):
    with pytest.raises(ValueError, match="deserialization of a Python lambda"):
        load(sys.argv[1])
assert keras.saving.load_model("tests/stored/2/dqn.keras").env_steps == 256
"""


@pytest.mark.parametrize(
    "program", [f"import tfrl, keras\n{LOADING}", f"import keras, tfrl\n{REFUSING}"], ids=["tfrl first", "keras first"]
)
def test_keras_opens_an_agent_after_the_import_alone_and_runs_no_code_of_the_files(program, tmp_path):
    subprocess.run([sys.executable, "-c", program, tmp_path / "lambda.keras"], cwd=STORED.parent, check=True)


def test_files_record_the_release_that_wrote_them(tmp_path, capsys):
    (agent := tfrl.load(STORED / "cartpole" / "agent.keras")).save(tmp_path / "a.keras")
    actor = tfrl.runtime.load(agent.export(tmp_path / "a.tflite"), log=tmp_path / "log")
    actor.act([0, 0, 0, 0])
    tfrl.record(agent, "CartPole-v1", steps=2, seed=0).save(tmp_path / "a.npz")
    with zipfile.ZipFile(tmp_path / "a.keras") as saved, np.load(tmp_path / "a.npz") as episodes:
        found = [json.loads(saved.read("config.json"))["config"], json.loads(str(episodes["description"]))]
    found += [json.loads(path.read_bytes().partition(b"\n")[0]) for path in (tmp_path / "log").iterdir()]
    assert [each["tfrl"] for each in found] == [tfrl.__version__] * 3
    for path, says in (tmp_path / "a.tflite", True), (STORED.parent / "tests/stored/3/ppo.tflite", False):
        assert main(["inspect", str(path)]) == 0
        assert (f"exported by:       tfrl {tfrl.__version__}\n" in capsys.readouterr().out) == says


def test_a_command_prints_to_a_pipe_whose_code_page_lacks_a_letter(tmp_path, monkeypatch):
    path = shutil.copy(STORED / "cartpole" / "policy.tflite", tmp_path / "π.tflite")
    monkeypatch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    assert main(["inspect", str(path)]) == 0
    assert rb"\u03c0.tflite, a TFLite model" in pipe.buffer.getvalue()
