"""What users stored with any release opens, whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import tfrl
from tests.stored.write import NESTED, backed_up, figures
from tfrl.cli.config import Config

FOLDERS = [path.parent for path in sorted(Path(__file__).parent.glob("*/figures.json"))]
AGENTS = [path for folder in FOLDERS for path in sorted(folder.glob("*.keras"))]
each_folder = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def assert_whole(agent, folder, name):
    """A later agent may hold more variables, and in another order."""
    stored, found = json.loads((folder / "figures.json").read_text("utf-8"))[name], figures(agent)
    sums = found.pop("sums")
    assert [each for each in stored["sums"] if not np.isclose(each, sums, rtol=1e-7, atol=0).any()] == []
    assert found == {key: pytest.approx(stored[key]) for key in found}
    return stored


def test_the_first_releases_files_are_there():
    assert len(list(FOLDERS[0].glob("*.keras"))) == 9


@pytest.mark.parametrize("path", AGENTS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_an_agent_has_its_state_and_acts_as_recorded(path):
    agent = tfrl.load(path)
    assert_whole(agent, path.parent, path.stem)
    assert tfrl.verify(agent, path.with_suffix(".npz"), min_agreement=1).passed


@each_folder
@pytest.mark.parametrize("name", ["ppo.tflite", "ppo/1"])
def test_an_export_acts_as_recorded_and_samples(folder, name):
    actor, episodes = tfrl.runtime.load(folder / name, seed=0), tfrl.Episodes.load(folder / "ppo.npz")
    assert tfrl.verify(actor, episodes, min_agreement=1).passed
    choices, amounts = actor.act_batch(episodes.observations, deterministic=False)[0]
    assert all(NESTED[1].contains(action) for action in zip(choices, amounts, strict=True))
    assert len(np.unique(amounts)) > 12


@each_folder
def test_episodes_have_every_field(folder):
    episodes = tfrl.Episodes.load(folder / "ppo.npz")
    assert episodes.observations["camera"].shape == (12, 6, 6)
    assert episodes.final_observations["joints"].shape == (4, 2)
    assert (episodes.rewards.sum(), episodes.terminations.sum(), episodes.truncations.sum()) == (12, 4, 0)


@each_folder
def test_a_backup_comes_back_and_goes_on(folder, tmp_path):
    backup = shutil.copytree(folder / "backup", tmp_path / "backup")
    agent, _ = backed_up(backup, 256)
    stored = assert_whole(agent, folder, "backup")
    ours, theirs = agent.replay.to_episodes(), tfrl.Episodes.load(folder / "replay.npz")
    for field in "observations", "actions", "rewards", "terminations", "final_observations":
        np.testing.assert_array_equal(getattr(ours, field), getattr(theirs, field))
    agent, history = backed_up(backup, 512)
    assert (agent.env_steps, len(agent.replay), history["loss"][:2]) == (512, 512, stored["loss"])


@each_folder
def test_a_runs_settings_are_read(folder):
    assert Config(folder / "settings.toml").choose(["ppo"], "ppo", None, "CartPole-v1") == {
        "gamma": 0.9,
        "network": [4],
    }
