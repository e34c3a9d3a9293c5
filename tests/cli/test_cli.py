import argparse
import csv
import json
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest

import tfrl
from tests.cli.test_study import TINY
from tests.roster import STORED
from tfrl.cli import arguments, main
from tfrl.cli.settings import from_assignments, values_of

CARTPOLE = STORED / "cartpole"
ENV_MODULE = """
import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv

gym.register("Mine-v0", lambda bonus: gym.wrappers.TransformReward(CartPoleEnv(), lambda reward: reward * bonus))
"""


class Costly(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))

    def step(self, action):
        return *super().step(action)[:4], {"cost": 1.0}


def parse_settings(assignments):
    return values_of(from_assignments(assignments))


def test_train_export_and_evaluate_an_env_from_the_current_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("my_envs.py").write_text(ENV_MODULE)
    env = ["my_envs:Mine-v0", "--env-kwargs", '{"bonus": 2}', "--max-episode-steps", "100"]
    options = ["--steps", "1e3", "--envs", "2", "--seed", "4", "--set", "rollout_steps=128", "--set", "network=8,8"]
    command = [Path(sys.executable).with_name("tfrl"), "train", "PPO", *env, *options]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")

    (run,) = Path("runs").iterdir()
    names = ["agent.keras", "curve.png", "history.csv", "policy.tflite", "saved_model", "settings.toml"]
    assert sorted(path.name for path in run.iterdir()) == names
    rows = list(csv.DictReader((run / "history.csv").read_text().splitlines()))
    best = max(reversed(rows), key=lambda row: float(row["val_episode_return"]))
    agent = tfrl.load(run / "agent.keras")
    assert (len(rows), agent.seed, agent.env_steps) == (4, 4, float(best["env_steps"]))

    assert main(["export", str(run / "agent.keras"), str(run / "saved_model")]) == 0
    assert capsys.readouterr().out.startswith(f"Wrote {run / 'saved_model' / '2'} (float32): ")
    scores = []
    for model in "agent.keras", "policy.tflite", "saved_model/1", "saved_model":
        assert main(["evaluate", str(run / model), *env, "--episodes", "3", "--json"]) == 0
        scores.append(json.loads(capsys.readouterr().out))
    assert scores == [scores[0]] * 4
    assert scores[0]["episode_return"] == 2 * scores[0]["episode_length"]

    assert main(["train", "ppo", *env, "--out", str(run)]) == 2
    assert "already holds a run" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train ppo CartPole-v7", "Cannot make the env 'CartPole-v7'"),
        ("train ppo a:b:c", "Write an id such as"),
        ('train ppo FrozenLake-v1 --env-kwargs {"map_name":"9x9"}', "KeyError('9x9')"),
        ("train pp0 CartPole-v1", "no algorithm 'pp0'"),
        ("train ppo CartPole-v1 --set gama=0.9", "Did you mean 'gamma'"),
        ("train ppo CartPole-v1 --set gamma=2", "gamma is 2"),
        ("train ppo CartPole-v1 --set gamma=0,9,9", "gamma is (0, 9, 9)"),
        ("train ppo CartPole-v1 --set gamma", "NAME=VALUE"),
        ("train ppo CartPole-v1 --set env=1", "no setting 'env'"),
        ("train ppo CartPole-v1 --set learning_rate=Linear(1)", "Linear(start, end, steps)"),
        ("train ppo CartPole-v1 --min-agreement 0.5", "--export policy.c"),
        ("train ppo CartPole-v1 --export a.c --min-agreement 2", "min_agreement is 2"),
        ("train ppo CartPole-v1 --steps -5", "steps is -5"),
        ('train ppo CartPole-v1 --env-kwargs {"mass":1}', "with the arguments {'mass': 1}"),
        ("train ppo tests.probes:Words-v0", "observation_space is Sequence"),
        ("train ppo tests.probes:Broken-v0", "Env 0 returned NaN"),
        ("evaluate missing.tflite CartPole-v1", "missing.tflite does not exist"),
        ("evaluate cut.tflite CartPole-v1", "not a whole TFLite model"),
        ("evaluate cut.keras CartPole-v1", "truncated"),
        ("evaluate policy.tflite Acrobot-v1", "but the policy was made for"),
        ("export policy.tflite out", "not a .keras file"),
        ("export agent.keras policy.tflite/a.tflite", "policy.tflite"),
    ],
)
def test_bad_input_is_one_line_and_status_2(command, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in "agent.keras", "policy.tflite":
        Path(name).write_bytes((CARTPOLE / name).read_bytes())
        Path(name).with_stem("cut").write_bytes((CARTPOLE / name).read_bytes()[:3000])
    assert main(command.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert Path("runs").exists() == ("Broken" in command)  # Only that run has begun.


def test_an_env_without_a_time_limit_cannot_hang_the_scoring(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("tfrl.cli.envs.SCORING_LIMIT", 50)
    tfrl.PPO("CliffWalking-v1", seed=0, **parse_settings(["network=8"])).save(tmp_path / "agent.keras")
    assert main(["evaluate", str(tmp_path / "agent.keras"), "CliffWalking-v1", "--json"]) == 0
    out, err = capsys.readouterr()
    assert (json.loads(out)["episode_length"], "registers no time limit" in err) == (50, True)


def test_a_gaussian_is_set_by_its_fields():
    typed = ["gaussian.covariance=full", "gaussian.positivity=none", "gaussian.squash=true", "gaussian.std_init=0.5"]
    agent = tfrl.PPO("Pendulum-v1", **parse_settings(typed))
    assert agent.gaussian == tfrl.Gaussian("full", positivity="none", squash=True, std_init=0.5)


def test_a_masked_policy_needs_mask_actions(tmp_path, capsys):
    path = str(
        tfrl.PPO(tfrl.envs.with_action_mask(tfrl.envs.make("Taxi-v4")), seed=0).export(
            tmp_path / "a.tflite", verbose=False
        )
    )
    assert main(["evaluate", path, "Taxi-v4", "--mask-actions", "--sample", "--json"]) == 0
    assert min(json.loads(capsys.readouterr().out)["episode_returns"]) >= -200  # An illegal pick-up costs 10.
    assert main(["evaluate", path, "Taxi-v4"]) == 2
    assert "--mask-actions" in capsys.readouterr().err


def test_settings_as_people_type_them():
    typed = ["a=True", "b = false", "c=none", "d=3e-4", "e=64,64", "f=[8]", "g-h=1_000", "i=linear(1, 0, steps=1e3)"]
    wanted = [True, False, None, 3e-4, (64, 64), [8], 1000, tfrl.schedules.Linear(1, 0, 1000)]
    assert parse_settings(typed) == dict(zip(["a", "b", "c", "d", "e", "f", "g_h", "i"], wanted, strict=True))


def test_a_dict_of_settings_may_name_classes():
    network = parse_settings(["network={'camera': TinyCNN, 'joints': (8, 8)}"])["network"]
    assert (type(network["camera"]), network["joints"]) == (tfrl.networks.TinyCNN, (8, 8))


@pytest.mark.parametrize("text", ['{"a": [true, null], "b": "\\/"}', "{'a': [True, None], 'b': '/'}"])
def test_an_envs_arguments_are_json_or_python(text):
    assert arguments.keywords(text) == {"a": [True, None], "b": "/"}


@pytest.mark.parametrize(
    "text", ["[1]", "{1: 2}", "{'a': {1}}", "{'a': b}", "{[]: 1}", "{'a': open('made', 'w')}", "{"]
)
def test_an_envs_arguments_are_only_what_a_file_can_remember(text):
    with pytest.raises(argparse.ArgumentTypeError, match="not a JSON object"):
        arguments.keywords(text)


def test_record_verify_and_film(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model, env = str(CARTPOLE / "policy.tflite"), "CartPole-v1"
    assert main(["record", model, env, "greedy.npz", "--steps", "40", "--raw", "raw"]) == 0
    assert len(list(Path("raw", "observation").iterdir())) == len(tfrl.Episodes.load("greedy.npz")) == 40
    assert main(["verify", str(CARTPOLE / "1"), "greedy.npz", "--min-agreement", "1"]) == 0
    assert "Passed: 40 of 40 steps agree" in capsys.readouterr().out

    assert main(["record", model, env, "sampled.npz", "--episodes", "1", "--sample"]) == 0
    capsys.readouterr()
    assert main(["verify", model, "sampled.npz", "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    first = report["first_differences"][0]
    assert 0.5 < report["agreement"] < 0.99
    assert (first["step"], first["found"] + first["expected"]) == (report["differing_steps"][0], 1)
    assert main(["verify", model, "sampled.npz", "--reference", str(CARTPOLE / "1")]) == 0
    assert main(["verify", model, "missing.npz"]) == main(["record", model, env, "episodes.csv"]) == 2

    assert main(["evaluate", model, env, "--episodes", "1", "--max-episode-steps", "3", "--video", "film.gif"]) == 0
    assert Path("film.gif").read_bytes().startswith(b"GIF89a")


@pytest.mark.filterwarnings("ignore:This run never met")
def test_a_run_that_never_met_its_cost_limit_exports_nothing_and_fails(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(gym.registry, "Costly-v0", gym.envs.registration.EnvSpec("Costly-v0", lambda: Costly()))
    command = ["train", "ppo", "Costly-v0", *TINY, "--epochs", "1", "--seed", "0", "--out", str(tmp_path)]
    assert main([*command, "--validation-episodes", "1", "--set", "cost_limit=1"]) == 1
    assert "No epoch met the cost limit, so nothing was exported" in capsys.readouterr().err
    assert [(tmp_path / name).exists() for name in ("agent.keras", "policy.tflite", "saved_model")] == [1, 0, 0]


def test_a_refused_export_is_made_by_the_same_command_with_a_lower_bar(tmp_path, monkeypatch):
    """The log is too short for a bandit to hold out any of it."""

    def export(agent, path, min_agreement=None, quantize=None, **_):
        if quantize and not min_agreement:
            raise tfrl.ExportError("It disagrees.")
        bars[path.name] = min_agreement

    bars = {}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tfrl.Agent, "export", export)
    Path("log.csv").write_text("obs,action,reward\n" + "0.5,0,1\n1.5,1,0\n" * 4)
    command = ["train", "bandit", "log.csv", "--epochs", "2", "--seed", "0", "--export", "a.c", "--quantize", "int8"]
    assert [main(command), main([*command, "--min-agreement", "0.6"])] == [1, 0]
    assert bars == {"saved_model": None, "policy.tflite": None, "a.c": 0.6}
    (folder,) = Path("runs").iterdir()
    assert len((folder / "history.csv").read_text().splitlines()) == 1 + 2
