"""What a study needs at the command line: several seeds, wrappers, and a validation env of its own."""

import csv
import json
from pathlib import Path

import pytest

import tfrl
from tests.roster import STORED, assert_same
from tfrl.cli import literals, main, study

POLICY = str(STORED / "cartpole" / "policy.tflite")
MODULE = """
import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv


def times(env, factor, *, plus=0):
    return gym.wrappers.TransformReward(env, lambda reward: reward * factor + plus)


gym.register("Paid-v0", lambda pay, extra=0: times(CartPoleEnv(), pay, plus=extra), max_episode_steps=5)
"""
TINY = ["--steps", "64", "--envs", "2", "--set", "rollout_steps=16", "--set", "network=4", "--set", "passes=1"]


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("paid.py").write_text(MODULE)


def test_the_summary_drops_the_outer_quarters():
    found = study.summary([-1000, 0, 2, 3, 5, 6, 7, 1000])
    assert found["interquartile_mean"] == 4
    assert found["low"] < 2 and found["high"] > 6
    assert study.summary([500, 500, 500]) == dict.fromkeys(["interquartile_mean", "low", "high"], 500)
    assert study.summary([1, None]) is None


def test_a_study_scores_its_validation_env_and_goes_on_where_it_was(monkeypatch, capsys):
    """An episode has 5 steps. In training one pays 2 × (1 + 10), and in validation 2 × (3 + 10)."""
    env = ["paid:Paid-v0", "--env-kwargs", '{"pay": 1, "extra": 10}', "--wrapper", "paid:times(2)"]
    command = ["train", "ppo", *env, *TINY, "--validation-env-kwargs", '{"pay": 3}', "--seeds", "2", "--seed", "7"]
    command += ["--jobs", "1"]
    trained, fit = [], tfrl.Agent.fit

    def interrupted_once(agent, *arguments, **options):
        trained.append(agent.seed)
        if len(trained) == 2:
            raise KeyboardInterrupt
        agent.jit_compile = False
        return fit(agent, *arguments, **options)

    monkeypatch.setattr(tfrl.Agent, "fit", interrupted_once)
    assert [main(command), main(command), trained] == [130, 0, [7, 8, 8]]
    assert "Interquartile mean 130, with a 95% interval of 130 to 130" in capsys.readouterr().out
    (folder,) = Path("runs").iterdir()
    assert json.loads((folder / "study.json").read_text())["scores"] == {"7": 130, "8": 130}
    *_, last = csv.DictReader((folder / "seed-8" / "history.csv").read_text().splitlines())
    assert (float(last["episode_return"]), float(last["val_episode_return"])) == (110, 130)
    assert (folder / "curves.png").exists()

    assert main([*command, "--out", str(folder), "--steps", "128"]) == 2
    assert "holds a study with another steps" in capsys.readouterr().err
    assert main([*command, "--out", str(folder / "seed-7")]) == 2
    assert "already holds other runs" in capsys.readouterr().err
    assert main(["train", "ppo", "CartPole-v1", *TINY, "--out", str(folder)]) == 2
    assert "already holds a run" in capsys.readouterr().err
    assert main([*command, "--out", str(folder), "--export", "policy.c"]) == 1
    assert "seed-7, seed-8 had finished before, and got no policy.c" in capsys.readouterr().err


def test_a_run_replaces_only_the_settings_of_one_that_failed(capsys):
    Path("settings.toml").write_text(mine := "[sac]\ngamma = 0.9\n")
    assert main(["train", "ppo", "CartPole-v1", *TINY, "--config", "settings.toml", "--out", "."]) == 2
    assert "already holds a settings.toml" in capsys.readouterr().err
    assert Path("settings.toml").read_text() == mine
    for _ in range(2):
        assert main(["train", "ppo", "tests.probes:Broken-v0", *TINY, "--out", "failed"]) == 2
        assert "returned NaN" in capsys.readouterr().err and Path("failed/settings.toml").exists()


def test_a_run_that_is_stopped_while_it_is_scored_keeps_its_backup_and_refuses_a_second_command(monkeypatch, capsys):
    def train(agent, task, out, *_):
        (out / "backup").mkdir(exist_ok=True)
        for name in "backup/backup.json", "agent.keras", "policy.tflite":
            (out / name).write_text("{}")
        assert main(["train", "ppo", "CartPole-v1", *TINY, "--seed", "0", "--out", str(out)]) == 2
        assert "is in use by a run that is still going" in capsys.readouterr().err

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("tfrl.cli.train._train", train)
    monkeypatch.setattr(study, "write_score", interrupt)
    assert [main(["train", "ppo", "CartPole-v1", *TINY, "--seeds", "2", "--jobs", "1"]) for _ in range(2)] == [130, 130]
    assert [path.parts[1:3] for path in Path().rglob("backup.json")] == [("ppo-CartPole-v1-study-1", "seed-0")]


@pytest.mark.verify
def test_seeds_side_by_side_learn_what_they_would_in_turn(capfd):
    command = ["train", "ppo", "paid:Paid-v0", "--env-kwargs", '{"pay": 1}', *TINY, "--seeds", "3", "--epochs", "1"]
    assert [main([*command, "--jobs", count, "--out", count]) for count in "21"] == [0, 0]
    assert "seed 2: Wrote 2/seed-2/agent.keras" in capfd.readouterr().out
    for seed in range(3):
        apart, in_turn = (tfrl.load(f"{count}/seed-{seed}/agent.keras").policy.get_weights() for count in "21")
        assert_same(apart, in_turn)


@pytest.mark.verify
def test_a_study_of_a_log_sums_up_the_held_out_loss():
    tfrl.record(tfrl.runtime.load(POLICY), "CartPole-v1", 5, seed=0, max_episode_steps=50).save("log.npz")
    assert main(["train", "bc", "log.npz", "--epochs", "2", "--seeds", "3,1", "--out", "study"]) == 0
    rows = csv.DictReader(Path("study/seed-3/history.csv").read_text().splitlines())
    scores = json.loads(Path("study/study.json").read_text())["scores"]
    assert list(scores) == ["3", "1"]
    assert scores["3"] == pytest.approx(min(float(row["val_loss"]) for row in rows))


def test_wrappers_apply_from_the_inside_out(capsys):
    options = ["--wrapper", "paid:times(2, plus=1)", "--wrapper", "paid.times(10)", "--wrapper", "TimeLimit(4)"]
    assert main(["evaluate", POLICY, "CartPole-v1", *options, "--episodes", "1", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["episode_return"] == 4 * 30


@pytest.mark.parametrize(
    "text", ["ClipAction", " ClipAction() ", "gym.wrappers.ClipAction", "gymnasium.wrappers:ClipAction"]
)
def test_spellings_of_a_wrapper(text):
    assert literals.parse_wrapper(text) == ("gymnasium.wrappers", "ClipAction", [], {})


@pytest.mark.parametrize("text", ["TimeLimit(env, 4)", "TimeLimit(open('made', 'w'))", "TimeLimit(4)(5)", "a b", ""])
def test_a_wrappers_arguments_are_literals(text, capsys):
    with pytest.raises(SystemExit):
        main(["evaluate", POLICY, "CartPole-v1", "--wrapper", text])
    assert "Python literals" in capsys.readouterr().err
    assert not Path("made").exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("ppo CartPole-v1 --seeds 1", "Give a count from 2"),
        ("ppo CartPole-v1 --seeds 1 1", "several different seeds"),
        ("ppo CartPole-v1 --seeds 1-5", "Give a count from 2"),
        ("ppo CartPole-v1 --seeds 1 2 --seed 3", "here they are listed"),
        ("ppo CartPole-v1 --test-episodes 3", "runs of --seeds"),
        ("ppo CartPole-v7 --seeds 3 --jobs 2", "Cannot make the env"),
        ("ppo CartPole-v1 --seeds 2 --jobs 0", "--jobs is 0"),
        ("ppo CartPole-v1 --wrapper TimeLimt", "Did you mean 'TimeLimit'?"),
        ("ppo CartPole-v1 --wrapper TimeLimit", "max_episode_steps"),
        ("ppo CartPole-v1 --wrapper ClipAction", "does not fit this env"),
        ("ppo CartPole-v1 --wrapper absent:Noisy", "absent"),
        ("ppo CartPole-v1 --validation-env Nowhere-v0", "Nowhere-v0"),
        ("ppo CartPole-v1 --validation-env Pendulum-v1", "Box"),
        ("iql log.npz --validation-env CartPole-v1", "--validation-env needs an env"),
    ],
)
def test_wrong_options_are_named(command, message, capsys):
    assert main(["train", *command.split()]) == 2
    assert message in capsys.readouterr().err
    assert not list(Path().rglob("study.json"))
