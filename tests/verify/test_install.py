"""The last commit installs into a new virtualenv, as a wheel and straight from git, and works outside the checkout."""

import os
import re
import subprocess
import sys

import pytest

import tfrl
from tests.roster import STORED
from tests.verify import on_device

pytestmark = pytest.mark.verify

URL = f"git+{on_device.ROOT.as_uri()}"
RUNTIME = f"{URL}#subdirectory=tfrl-runtime"
UV = sys.executable, "-m", "uv", "pip", "install", "-q"
LOWEST = *UV, "--python=venv/bin/python", "--resolution=lowest-direct"  # By itself uv takes the Python that runs it.
EXTRAS = "atari,gymnax,lerobot,minari,onnx,parquet,pettingzoo,render,serving,tune"


def run_in(folder, *command, **variables):
    """Returns what a program prints. It finds no tfrl but the one that was installed for it."""
    inherited = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "XLA_FLAGS")}
    options = {"cwd": folder, "env": inherited | variables, "stdin": subprocess.DEVNULL, "timeout": 1800}
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", **options)  # Wine needs pipes.
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def run(tmp_path):
    """Makes a virtualenv, and runs programs beside it. Of the PATH it keeps only its own and the system's."""
    run_in(tmp_path, sys.executable, "-m", "venv", "venv")
    own = {"PATH": f"{tmp_path}/venv/bin:{os.defpath}"}
    return lambda *command, **variables: run_in(tmp_path, *command, **own, **variables)


def test_a_wheel_installs_with_its_dependencies_and_trains(run, tmp_path):
    run("pip", "wheel", "-q", "--no-deps", URL)
    run("pip", "install", "-q", "--no-compile", *tmp_path.glob("*.whl"))
    run("pip", "check")
    assert "policy.tflite (float32)" in run("tfrl", "train", "ppo", "CartPole-v1")
    assert "mean return 500.0" in run("tfrl", "evaluate", "runs/ppo-CartPole-v1-1/policy.tflite", "CartPole-v1")


@pytest.mark.parametrize("source", ["git", "wheel", "lowest"])
def test_a_device_needs_only_numpy_and_litert(source, run, tmp_path):
    if source == "wheel":
        run("pip", "wheel", "-q", "--no-deps", RUNTIME)
    if source == "lowest":
        run(*LOWEST, "-r", on_device.ROOT / "tfrl-runtime" / "pyproject.toml")
    run("pip", "install", "-q", "--no-compile", next(tmp_path.glob("*.whl")) if source == "wheel" else RUNTIME)
    run("pip", "check")
    assert not re.search("tensorflow|keras|gymnasium|pandas", run("pip", "list"))
    assert ("numpy==1.26.0" in run("pip", "freeze")) == (source == "lowest")
    assert f"Version: {tfrl.__version__}\n" in run("pip", "show", "tfrl-runtime")
    folder = STORED / "recurrent"
    tfrl.record(tfrl.runtime.load(folder), "saved_models.tasks:BlindCartPole-v0", 1, seed=0).save(tmp_path / "a.npz")
    assert "next_state float32[batch, 64]" in run("tfrl", "inspect", folder / "policy_int8.tflite")
    assert "Passed: 500 of 500" in run("tfrl", "verify", folder / "policy.tflite", "a.npz")
    assert "Install it, or all of tfrl" in run("sh", "-c", "! tfrl train ppo CartPole-v1 2>&1")
    run("python", on_device.__file__)
    on_device.check(tmp_path, tmp_path / "here")


@pytest.mark.parametrize(
    ("extras", "tests"),
    [
        ("", ["tests/episodes/test_table.py", "tests/stored/test_stored.py"]),
        (EXTRAS, ["tests/episodes/test_other_formats.py", "tests/export/test_onnx.py"]),
    ],
    ids=["tfrl", "extras"],
)
def test_the_lowest_declared_versions_work(extras, tests, run):
    """Some extras raise the lowest version of SciPy, so tfrl is also tried without them."""
    run(*LOWEST, "-e", f"{on_device.ROOT}{f'[{extras}]' * bool(extras)}")
    run(*UV, "--python=venv/bin/python", "pytest", "hypothesis", "polars")
    assert ("jax==0.10.0" if extras else "numpy==2.0.0") in run("pip", "freeze")
    assert "policy.tflite (float32)" in run("tfrl", "train", "ppo", "CartPole-v1", "--steps", "2048")
    chosen = "" if extras else "not onnx and not on_a_game"  # Those need extras.
    run("pytest", "-q", "-p", "no:cacheprovider", "-k", chosen, *(on_device.ROOT / name for name in tests))
