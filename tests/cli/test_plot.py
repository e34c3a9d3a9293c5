from pathlib import Path

import numpy as np
import pytest

from tfrl.cli import curves, main
from tfrl.core import settings_file


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, env, keys, rows in [
        ("a", "Mine-v0", {"seed": 1, "gamma": 0.9}, ["10,0,1", "20,1,NA", "30,2,3"]),
        ("b", "Mine-v0", {"seed": 2, "gamma": 0.9}, ["10,2,3", "25,5,9"]),
        ("c", "Mine-v0", {"seed": 1, "gamma": 0.5}, ["10,0,0"]),
        ("deep/d", r"$\Other$-v0", {"seed": 1, "gamma": 0.1}, ["10,0,0"]),
    ]:
        settings_file.save(Path("runs", name, "settings.toml"), keys, {"algorithm": "ppo", "env": env})
        Path("runs", name, "history.csv").write_text("\n".join(["env_steps,episode_return,val_episode_return", *rows]))
    return Path("runs")


def test_seeds_are_pooled_over_the_steps_that_all_reached(runs):
    found = curves.experiments(curves.read_runs([runs / name for name in "abca"]))
    assert {label: len(seeds) for label, seeds in found.items()} == {"PPO gamma=0.9": 2, "PPO gamma=0.5": 1}
    steps, values = curves.aligned(found["PPO gamma=0.9"], "val_episode_return")
    assert steps.tolist() == [10, 25]
    np.testing.assert_allclose(values, [[1, 2.5], [3, 9]])


def test_a_folder_of_runs_and_a_plain_log_are_drawn(runs):
    Path("_log.csv").write_text("epoch,env_steps,episode_return\n0,5,1\n1,10,2\n")
    assert main(["plot", "runs", "_log.csv", "--out", "a.svg"]) == 0
    picture = Path("a.svg").read_text()
    for text in r"$\Other$-v0", "PPO gamma=0.9, validation, 2 seeds", "PPO, training", "_log.csv, training":
        assert f"<!-- {text} -->" in picture


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing", "missing does not exist"),
        ("empty", "no epoch to draw"),
        ("runs/a/settings.toml", "a column env_steps"),
        ("runs --metric episode_retrun", "Did you mean 'episode_return'?"),
        ("runs --out runs/a/history.csv", "End it in .png"),
    ],
)
def test_bad_input_is_named(runs, arguments, message, capsys):
    Path("empty").mkdir()
    assert main(["plot", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
