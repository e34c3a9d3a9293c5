"""The other kinds of file that the last release of format version 2 wrote open, whole."""

import csv
import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import tfrl
from tests.stored.extras import AGENTS, FOLDER, STUDY, learned, values
from tfrl.cli import main
from tfrl.policies import StochasticPolicy


@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_learns_as_pinned_and_its_weights_go_into_one_made_by_the_same_call(name):
    (env, make), pinned = AGENTS[name], np.load(FOLDER / f"{name}.npy")
    np.testing.assert_allclose(learned(tfrl.load(FOLDER / f"{name}.keras"), name), pinned, rtol=1e-3, atol=1e-4)
    assert not np.allclose(*pinned, rtol=1e-2)
    agent = make(env)
    agent.load_weights(FOLDER / f"{name}.weights.h5")
    np.testing.assert_allclose(values(agent, name), pinned[0], rtol=1e-4, atol=1e-5)


def test_a_policy_that_was_saved_by_itself_acts_as_recorded():
    episodes, policy = tfrl.Episodes.load(FOLDER / "policy.npz"), keras.saving.load_model(FOLDER / "policy.keras")
    assert isinstance(policy, StochasticPolicy)
    np.testing.assert_allclose(policy(episodes.observations), episodes.actions, atol=1e-5)


@pytest.mark.parametrize("name", ["full_int8.tflite", "int8.c"])
def test_an_export_in_8_bits_acts_as_recorded(name):
    path = FOLDER / name
    assert tfrl.verify(tfrl.runtime.load(path), path.with_suffix(".npz"), min_agreement=1, tolerance=1e-6).passed


def test_episodes_keep_their_words():
    episodes = tfrl.Episodes.load(FOLDER / "words.npz")
    assert (episodes.actions.tolist(), episodes.rewards.tolist()) == ([0, 1, 2], [1, 2, 3])
    spaces = tfrl.BC(episodes, network=2).spaces
    assert list(spaces.action_words.values()) == [["heat", "off", "cool"]]
    assert {column: sorted(words) for column, words in spaces.observation_words.items()} == {"obs_sky": ["rain", "sun"]}


def test_an_interrupted_study_goes_on_with_its_scores_its_settings_and_its_priorities(tmp_path, monkeypatch, capsys):
    def rows():
        return list(csv.DictReader(Path("study/seed-1/history.csv").read_text().splitlines()))

    def begin(backup, logs):
        dump = backup.model.learner.priorities.dump()
        with np.load(*Path("study").rglob("priorities-*.npz")) as stored:
            found.append([np.array_equal(dump[name], array) for name, array in stored.items()])
        on_train_begin(backup, logs)

    monkeypatch.chdir(tmp_path)
    shutil.copytree(FOLDER / "study", "study")
    (first,), found, on_train_begin = rows(), [], tfrl.callbacks.Backup.on_train_begin
    monkeypatch.setattr(tfrl.callbacks.Backup, "on_train_begin", begin)
    assert main(STUDY) == 0
    assert "Going on from step 256 with DQN on CartPole-v1, seed 1" in capsys.readouterr().out
    assert [set(each) for each in found] == [{True}]
    assert [(float(row["env_steps"]), row["loss"] == first["loss"]) for row in rows()] == [(256, True), (512, False)]
    assert json.loads(Path("study/study.json").read_text())["scores"] == {"0": 2.5, "1": 2.5}
    assert tfrl.load("study/seed-1/agent.keras").reward_scale == 1
    assert not Path("study/seed-1/backup").exists()
