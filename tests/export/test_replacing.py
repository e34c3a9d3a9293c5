"""What an export or a recording may take the place of: never a user's file, and never a better policy."""

import shutil
from pathlib import Path

import keras
import pytest

import tfrl
from tests.roster import STORED, small
from tfrl.cli import main
from tfrl.cli.callbacks import SaveBest
from tfrl.export.exporter import Exporter

OLDER = Path(__file__).parents[1] / "stored"
CARTPOLE = STORED / "cartpole"


@pytest.mark.parametrize(
    ("name", "taken"), [("a.h", "a.h"), ("a.c", "a.h"), ("a.c", "a.c"), ("a.tflite", "a.tflite"), ("a.onnx", "a.onnx")]
)
def test_an_export_does_not_replace_a_users_file(cartpole_agent, name, taken, tmp_path):
    (tmp_path / taken).write_text(own := "/* Drives the motor. A policy from tfrl, in plain C, decides how. */\n")
    with pytest.raises(tfrl.InputError, match=rf"would replace .*{taken}.*a file of your own"):
        cartpole_agent.export(tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == [own]


@pytest.mark.parametrize("name", ["1/ppo.tflite", "1b/ppo_model.h", "2/ppo_model.h", "2/ppo.c", "2/ppo.onnx"])
def test_it_may_replace_an_export_of_any_release_or_an_empty_file(name, tmp_path):
    (empty := tmp_path / Path(name).name).touch()
    assert [Exporter(path).format.target() for path in (OLDER / name, empty)] == [OLDER / name, empty]


def test_a_recording_replaces_no_file(tmp_path, capsys):
    command = ["record", str(CARTPOLE / "policy.tflite"), "CartPole-v1", str(path := tmp_path / "a.npz"), "--steps"]
    assert (main([*command, "5"]), main([*command, "9"])) == (0, 2)
    assert "a recording replaces no file" in capsys.readouterr().err
    assert len(tfrl.Episodes.load(path)) == 5


@pytest.fixture(scope="module")
def novice():
    return small("ppo", "CartPole-v1", rollout_steps=8)


def fit(agent, *callbacks, **options):
    options = {"validation_env": "CartPole-v1", "validation_episodes": 2} | options
    agent.fit("CartPole-v1", 64, epochs=1, num_envs=8, callbacks=callbacks, verbose=0, **options)
    return callbacks[-1]


@pytest.mark.parametrize("name", ["policy.tflite", "served", "policy.c", "policy.h", "policy.onnx"])
def test_a_second_run_does_not_replace_a_better_policy(novice, cartpole_file, name, tmp_path):
    if (path := tmp_path / name).suffix in (".c", ".h", ".onnx"):
        shutil.copytree(cartpole_file(path.suffix).parent, tmp_path, dirs_exist_ok=True)
    else:
        shutil.copy(CARTPOLE / "policy.tflite", tmp_path)
        shutil.copytree(CARTPOLE / "1", tmp_path / "served" / "1")
    assert fit(novice, tfrl.callbacks.ExportBest(path)).paths == []
    assert tfrl.evaluate(tfrl.runtime.load(path), "CartPole-v1", 1, seed=0)["episode_return"] == 500


def test_it_replaces_one_that_does_no_better_on_its_own_episodes(novice, tmp_path):
    path = Path(shutil.copy(CARTPOLE / "policy.tflite", tmp_path))
    follow = fit(novice, tfrl.callbacks.ExportBest(path), max_episode_steps=5)
    assert (follow.paths, follow.best, list(tmp_path.iterdir())) == ([path], 5, [path])


def test_a_figure_that_cannot_be_played_again_is_noted_and_a_loss_must_fall(novice, tmp_path):
    def run(figure):
        given = keras.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: logs.update(own_loss=figure, episodes=1))
        return len(fit(novice, given, tfrl.callbacks.ExportBest(path, monitor="own_loss"), validation_env=None).paths)

    path = tmp_path / "policy.tflite"
    assert [run(2.0), run(3.0), run(1.0)] == [1, 0, 1]
    shutil.copy(CARTPOLE / "policy.tflite", path)
    with pytest.raises(tfrl.InputError, match="holds a policy whose own_loss is not known"):
        run(0.0)


def test_a_policy_for_another_env_is_not_replaced(novice, tmp_path):
    with pytest.raises(tfrl.InputError, match=r"holds a policy for.*Give another path"):
        fit(novice, tfrl.callbacks.ExportBest(shutil.copy(STORED / "acrobot" / "policy.tflite", tmp_path)))


def test_the_train_command_keeps_a_better_agent_that_its_backup_missed(novice, tmp_path):
    path = Path(shutil.copy(CARTPOLE / "agent.keras", tmp_path))
    assert fit(novice, SaveBest(path)).summary({"env_steps": []}, 1).startswith("Best validation return: 500.0")
    assert path.read_bytes() == (CARTPOLE / "agent.keras").read_bytes()
