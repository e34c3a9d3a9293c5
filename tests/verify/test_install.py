"""The last commit installs into a new virtualenv, and trains outside the checkout."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.verify

URL = f"git+{Path(__file__).parents[2].as_uri()}"


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_install(route, tmp_path):
    def run(program, *arguments):
        return subprocess.run([program, *arguments], cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    run(sys.executable, "-m", "venv", "venv")
    pip, tfrl = (tmp_path / "venv" / "bin" / name for name in ("pip", "tfrl"))
    if route == "wheel":
        run(pip, "wheel", "-q", "--no-deps", URL)
    run(pip, "install", "-q", next(tmp_path.glob("*.whl"), URL))
    assert "policy.tflite, checked against the agent" in run(tfrl, "train", "ppo", "CartPole-v1")
    assert "mean return 500.0" in run(tfrl, "evaluate", "runs/ppo-CartPole-v1-1/policy.tflite", "CartPole-v1")
