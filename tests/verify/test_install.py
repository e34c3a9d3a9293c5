"""The last commit installs into a new virtualenv, as a wheel and straight from git, and works outside the checkout."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import tfrl
from tests.roster import STORED

pytestmark = pytest.mark.verify

URL = f"git+{Path(__file__).parents[2].as_uri()}"


@pytest.fixture
def run(tmp_path):
    """Makes a virtualenv, and runs programs beside it."""

    def run(program, *arguments):
        return subprocess.run([program, *arguments], cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    run(sys.executable, "-m", "venv", "venv")
    return run


def test_a_wheel_installs_with_its_dependencies_and_trains(run, tmp_path):
    pip, command = (tmp_path / "venv" / "bin" / name for name in ("pip", "tfrl"))
    run(pip, "wheel", "-q", "--no-deps", URL)
    run(pip, "install", "-q", "--no-compile", *tmp_path.glob("*.whl"))
    assert "policy.tflite (float32)" in run(command, "train", "ppo", "CartPole-v1")
    assert "mean return 500.0" in run(command, "evaluate", "runs/ppo-CartPole-v1-1/policy.tflite", "CartPole-v1")


def test_a_device_needs_only_numpy_and_litert(run, tmp_path):
    pip, command = (tmp_path / "venv" / "bin" / name for name in ("pip", "tfrl"))
    run(pip, "install", "-q", "--no-compile", "numpy", "ai-edge-litert")
    run(pip, "install", "-q", "--no-deps", URL)
    assert not re.search("tensorflow|keras|gymnasium", run(pip, "list"))
    folder = STORED / "recurrent"
    tfrl.record(tfrl.runtime.load(folder), "saved_models.tasks:BlindCartPole-v0", 1, seed=0).save(tmp_path / "a.npz")
    assert "next_state float32[batch, 64]" in run(command, "inspect", folder / "policy_int8.tflite")
    assert "Passed: 500 of 500" in run(command, "verify", folder / "policy.tflite", "a.npz")
