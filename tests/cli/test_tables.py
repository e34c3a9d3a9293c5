"""Tables wherever a command reads episodes, and what `verify` takes from the model."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import tfrl
from tests.roster import STORED
from tfrl.cli import main
from tfrl.export.modes import MODES

MODEL = str(STORED / "cartpole" / "policy.tflite")
FLAGS = [
    *("--observation-columns", "x*", "--action-columns", "push", "--action-words", "west,east"),
    *("--episode-column", "run", "--termination-column", "fell", "--truncation-column", "cut"),
    *("--reward-column", "pay", "--decimal", ","),
]


@pytest.fixture
def actions(tmp_path, monkeypatch):
    """Writes the model's own actions into log.csv, as words."""
    monkeypatch.chdir(tmp_path)
    observations = np.random.default_rng(0).uniform(-0.2, 0.2, (20, 4)).round(3)
    actions = tfrl.runtime.load(MODEL).act_batch(observations)[0].tolist()
    rows = [
        [step // 10, *observation, ["west", "east"][action], int(step == 4), int(step == 14), 0.5]
        for step, (observation, action) in enumerate(zip(observations, actions, strict=True))
    ]
    lines = ["run;x0;x1;x2;x3;push;fell;cut;pay", *(";".join(map(str, row)) for row in rows)]
    Path("log.csv").write_text("\n".join(lines).replace(".", ","))
    return actions


def test_verify_has_the_column_options(actions, capsys):
    assert main(["verify", MODEL, "log.csv", *FLAGS]) == 0
    assert "20 of 20 steps agree" in capsys.readouterr().out
    assert main(["verify", MODEL, "log.csv", *FLAGS, "--action-words", "east,west"]) == 1


def test_train_and_export_have_them(actions, monkeypatch, capsys):
    found = []
    monkeypatch.setattr("tfrl.cli.train._train", lambda agent, task, *_: found.append(task["episodes"]))
    monkeypatch.setattr(tfrl.Agent, "export", lambda *_, calibration, **__: found.append(calibration))
    export = ["export", str(STORED / "cartpole" / "agent.keras"), "policy.tflite", *FLAGS]
    assert main(["train", "bc", "CartPole-v1", "--demonstrations", "log.csv", *FLAGS]) == 0
    assert main([*export, "--calibration", "log.csv"]) == 0
    assert [(each.actions.tolist(), each.returns.tolist()) for each in found] == [(actions, [2.5] * 4)] * 2
    assert main(export) == 2
    assert "says how to read --calibration" in capsys.readouterr().err


def test_verify_reads_a_table_with_the_actors_spaces(tmp_path):
    class Corner(tfrl.runtime.Actor):
        spaces = tfrl.Spaces(Box(0, 1, (2, 2)), Discrete(2))

        def run_policy(self, inputs, *_):
            return [inputs[0][:, 1, 0].astype("int32")]

    (path := tmp_path / "log.csv").write_text("obs0,obs1,obs2,obs3,action\n0,0,1,0,1\n1,1,0,1,0\n0,0,0,0,7\n")
    assert tfrl.verify(Corner(), path).differing_steps == [2]


@pytest.mark.parametrize(
    ("mode", "tolerance"), [(None, 1e-4), ("float16", 0.01), *((name, 0.1) for name in list(MODES)[2:])]
)
def test_the_default_tolerance_follows_the_quantisation(mode, tolerance, tmp_path, monkeypatch, capsys):
    plain, actor = tfrl.runtime.load(MODEL), tfrl.runtime.load(MODEL)
    actor.description = dataclasses.replace(actor.description, quantization=mode)
    episodes = tfrl.record(plain, "CartPole-v1", steps=3, seed=0)
    assert tfrl.verify(actor, episodes).tolerance == MODES[mode].tolerance == tolerance
    assert tfrl.verify(plain, episodes, reference=actor).tolerance == tolerance
    assert tfrl.verify(actor, episodes, tolerance=0).tolerance == 0
    episodes.save(tmp_path / "steps.npz")
    monkeypatch.setattr("tfrl.cli.arguments.load_actor", lambda _: actor)
    assert main(["verify", MODEL, str(tmp_path / "steps.npz"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["tolerance"] == tolerance


def test_each_of_two_sources_gets_its_own_options_and_one_for_neither_is_refused(actions, monkeypatch, capsys):
    found, actor = [], tfrl.runtime.load(MODEL, log="acted")
    monkeypatch.setattr("tfrl.cli.train._train", lambda agent, task, *_: found.append(task["episodes"]))
    actor.act([0, 0, 0, 0])
    command = ["train", "bc", "acted", "--demonstrations", "log.csv", *FLAGS, "--missing-reward", "7"]
    assert main(command) == 0
    assert (found[0].rewards.tolist(), found[0].actions[1:].tolist()) == ([7] + [0.5] * 20, actions)
    assert main([*command, "--image-size", "8"]) == 2
    assert "image_size is for a LeRobot dataset" in capsys.readouterr().err
