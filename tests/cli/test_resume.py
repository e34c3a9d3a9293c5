"""`tfrl train`, killed with SIGKILL again and again. `make verify ONLY=test_resume` is the long form."""

import csv
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import tfrl
from tests.roster import under_scores
from tfrl.cli import main

EPOCHS = 64


def rows(folder):
    log = folder / "history.csv"
    return list(csv.DictReader(log.read_text().splitlines())) if log.exists() else []


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, "The run ended before it was killed."
        time.sleep(0.001)


def run_and_kill(command, folder, chance, *, during_backup):
    """Returns whether a backup was being written."""
    wanted, stale = len(rows(folder)) + chance.randint(not during_backup, 2), set(folder.glob("backup/.tfrl-*"))

    def is_writing():
        return bool(set(folder.glob("backup/.tfrl-*")) - stale)

    with subprocess.Popen([sys.executable, "-m", "tfrl", *command], stdout=subprocess.DEVNULL) as process:
        wait_until(lambda: len(rows(folder)) >= wanted, process)
        if during_backup:
            wait_until(is_writing, process)
        time.sleep(chance.uniform(0, 0.03 if during_backup else 0.5))
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert not [each for each in psutil.wait_procs(children, timeout=10)[1] if each.status() != psutil.STATUS_ZOMBIE]
    return is_writing()


@pytest.mark.verify
@pytest.mark.parametrize("algorithm", ["ppo", *under_scores("dqn")])
def test_twenty_kills(algorithm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = ["train", algorithm, "CartPole-v1", "--steps", str(2048 * EPOCHS), "--epochs", str(EPOCHS), "--seed", "1"]
    folder, chance = Path("runs", f"{algorithm}-CartPole-v1-1"), random.Random(0)
    hits = [run_and_kill(command, folder, chance, during_backup=kill % 2 == 1) for kill in range(20)]
    assert main(command) == 0
    assert [float(row["env_steps"]) for row in rows(folder)] == [2048 * epoch for epoch in range(1, EPOCHS + 1)]
    score = tfrl.evaluate(tfrl.runtime.load(folder / "policy.tflite"), "CartPole-v1", 100, seed=0)["episode_return"]
    print(f"{algorithm}: {sum(hits)} of 20 kills came during a backup, and the best agent scores {score}")
    assert any(hits)
    assert score >= 475


def test_one_kill_with_envs_in_processes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command = ["train", "dqn", "CartPole-v1", "--steps", "2048", "--epochs", "8", "--envs", "2", "--async"]
    command += ["--set", "update_every=64", "--validation-episodes", "1"]
    command += ["--set", "network=8", "--set", "warmup_steps=64", "--max-episode-steps", "20"]
    folder = Path("runs", "dqn-CartPole-v1-1")
    run_and_kill(command, folder, random.Random(0), during_backup=True)
    assert main([*command, "--out", str(folder), "--set", "gamma=0.9"]) == 2
    assert "holds an unfinished run whose set was" in capsys.readouterr().err
    assert main(command) == 0
    assert "Going on from step" in capsys.readouterr().out
    assert [(row["epoch"], float(row["env_steps"])) for row in rows(folder)] == [
        (str(n), 256 * (n + 1)) for n in range(8)
    ]
    assert [path.name for path in Path("runs").iterdir()] == [folder.name]
    assert not (folder / "backup").exists()
