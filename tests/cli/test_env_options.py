"""The options of a training env go with the agent, its exports and its recordings."""

import argparse
import json
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

import tfrl
from tests.cli.test_study import TINY
from tfrl.cli import env_options, main

MODULE = """
import gymnasium as gym
from tests.probes import Constant


def plus(env, amount, key=None):
    return gym.wrappers.TransformReward(env, lambda reward: reward + amount)


gym.register("Wage-v0", lambda pay=0, token=None: plus(Constant(9), pay), max_episode_steps=5)
"""
ENV, OWN, TOKEN = "wage:Wage-v0", ["--wrapper", "wage:plus(10, key='hush')"], ["--env-kwargs", '{"token": "hush"}']
RETURN = 3 * (2.5 + 10)
"""Three steps, whose 1 + 2 is clipped to 2.5 before 10 is added."""


@pytest.fixture(scope="module", autouse=True)
def _copied_out_of_a_run(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("remembering"))
        patch.syspath_prepend(folder)
        Path("wage.py").write_text(MODULE)
        options = ["--env-kwargs", '{"pay": 2, "token": "hush"}', "--max-episode-steps", "3"]
        options += ["--wrapper", "ClipReward(0, 2.5)", *OWN, "--epochs", "1", "--out", "run"]
        assert main(["train", "ppo", ENV, *TINY, *options]) == 0
        for name in "agent.keras", "policy.tflite", "settings.toml":
            shutil.copy(Path("run", name), name)
        yield


def score(capsys, model, *options):
    assert main(["evaluate", model, ENV, "--episodes", "1", "--json", *options]) == 0
    return json.loads(capsys.readouterr().out)["episode_return"]


@pytest.mark.parametrize("model", ["agent.keras", "policy.tflite"])
def test_a_file_brings_gymnasiums_wrappers_and_numbers_and_asks_for_the_rest(model, capsys):
    assert score(capsys, model, *OWN, *TOKEN) == RETURN
    assert score(capsys, model, "--wrapper", "ClipReward(0, 2.5)", *OWN, *TOKEN) == RETURN
    assert score(capsys, model, *OWN, "--env-kwargs", '{"token": "other", "pay": 1}') == 3 * (2 + 10)
    assert score(capsys, model, "--forget-env-options") == 5


@pytest.mark.parametrize(
    "command",
    [
        f"evaluate policy.tflite {ENV}",
        f"record policy.tflite {ENV} no.npz",
        f"export agent.keras no.tflite --env {ENV}",
        f"train ppo {ENV} --policy agent.keras",
        f"train bc {ENV} --teacher policy.tflite",
        f"train ppo {ENV} --config settings.toml",
    ],
)
def test_every_command_asks_for_a_users_wrapper_and_for_text(command, capsys):
    assert main(command.split()) == 2
    assert "Give --wrapper 'wage:plus(...)'" in capsys.readouterr().err
    assert main([*command.split(), *OWN]) == 2
    assert """Give --env-kwargs '{"token": "..."}'""" in capsys.readouterr().err


def test_a_recording_passes_them_on(capsys):
    assert main(["record", "policy.tflite", ENV, "steps.npz", "--episodes", "2", *OWN, *TOKEN]) == 0
    assert tfrl.Episodes.load("steps.npz").returns.tolist() == [RETURN] * 2
    assert main(["verify", "agent.keras", "steps.npz"]) == 0
    assert main(["train", "bc", ENV, "--demonstrations", "steps.npz"]) == 2
    assert "Give --wrapper 'wage:plus(...)'" in capsys.readouterr().err


def test_the_files_keep_no_text_of_the_users():
    assert b"hush" not in zipfile.ZipFile("agent.keras").read("config.json") + Path("policy.tflite").read_bytes()


def test_in_python_the_id_alone_is_refused():
    with pytest.raises(tfrl.InputError, match=r"trained behind the wrapper wage:plus.*Give the wrapped env"):
        tfrl.evaluate(tfrl.runtime.load("policy.tflite"), ENV)


def recalled(earlier, env="Wage-v0", wrapper=()):
    options = argparse.Namespace(wrapper=list(wrapper), mask_actions=False, identity=False, agents=None)
    return env_options.lacking({"env": "Wage-v0", **earlier}, env, (), options)


@pytest.mark.parametrize(
    "earlier",
    [
        {"wrapper": ["unasked:wrap()"]},
        {"wrapper": ["gymnasium.wrappers:importlib()"]},
        {"wrapper": ["RecordVideo('anywhere')"]},
        {"wrapper": ["ClipReward(__import__('unasked'))"]},
        {"env_kwargs": {"xml_file": "model.xml"}},
        {"wrapper": 3},
    ],
)
def test_a_file_runs_nothing_else_that_it_names(earlier):
    Path("unasked.py").write_text("def wrap(env): return env")
    with pytest.raises(tfrl.InputError, match="--forget-env-options"):
        recalled(earlier)
    assert "unasked" not in sys.modules


def test_another_id_gets_the_wrappers_but_not_the_arguments_and_a_new_wrapper_needs_its_place():
    earlier = {"wrapper": ["ClipAction()"], "env_kwargs": {"g": 2}, "mask_actions": True, "agents": ["a"]}
    assert recalled(earlier) == earlier
    typed = """--wrapper 'ClipAction()' --env-kwargs '{"g": 2}' --agents a --mask-actions"""
    assert env_options.as_flags(earlier) == typed
    assert recalled(earlier, "Other-v0") == {"wrapper": ["ClipAction()"], "mask_actions": True}
    assert "wrapper" not in recalled(earlier, wrapper=["StickyAction(0.1)", "ClipAction"])
    with pytest.raises(tfrl.InputError, match="in its place among the new ones"):
        recalled(earlier, wrapper=["StickyAction(0.1)"])
