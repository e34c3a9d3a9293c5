"""LeRobot datasets, as `tests/demonstrated.py` writes them."""

import json

import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tests.demonstrated import write_lerobot
from tfrl.cli import main

LENGTHS, CAMERA = [4, 6, 3, 5, 2], "observation.images.top"
STEPS = np.arange(20)
FEATURES = {
    "observation.state": np.float32([STEPS, -STEPS]).T,
    CAMERA: np.uint8((STEPS[:, None, None, None] * 8 + [60, 30, 0]) * (np.arange(64) < 32)[:, None]).repeat(48, 1),
    "action": np.float32([STEPS * 2, STEPS % 3]).T,
    "next.reward": np.float32(STEPS),
    "next.done": np.isin(STEPS, [2, 3]),
    "next.success": np.isin(STEPS, [8, 9]),
}


@pytest.fixture
def folder(tmp_path):
    return write_lerobot(tmp_path, FEATURES, LENGTHS)


@pytest.mark.parametrize(
    ("version", "video"), [("v2.1", "libx264"), ("v3.0", "libaom-av1"), ("v2.1", None), ("v3.0", None)]
)
def test_every_step_gets_its_own_numbers_and_frame(version, video, tmp_path):
    episodes = tfrl.Episodes.load(write_lerobot(tmp_path, FEATURES, LENGTHS, version, video), image_size=16)
    assert episodes.lengths.tolist() == LENGTHS
    np.testing.assert_array_equal(episodes.observations["observation.state"], FEATURES["observation.state"])
    np.testing.assert_array_equal(episodes.actions, FEATURES["action"])
    np.testing.assert_array_equal(episodes.rewards, STEPS)
    assert np.flatnonzero(episodes.terminations).tolist() == [9]
    frames = episodes.observations[CAMERA]
    assert (frames.shape, frames.dtype) == ((20, 12, 16, 3), "uint8")
    np.testing.assert_allclose(frames[:, 6, [2, 13]].astype(int), FEATURES[CAMERA][:, 0, [0, -1]], atol=3)
    assert episodes.spaces.action.leaves[0].kind == "Box"  # Though its numbers are whole.
    assert "joint a, joint b" in episodes.describe()


def test_spaces_choose_the_features_and_the_size_of_frames(folder):
    two = spaces.Box(-99, 99, (2,))
    env = tfrl.Spaces(spaces.Dict(agent_pos=two, top=spaces.Box(0, 255, (8, 10, 3), "uint8")), two)
    seen = tfrl.Episodes.load(folder, spaces=env).observations
    assert (seen["top"].shape, seen["agent_pos"][3].tolist()) == ((20, 8, 10, 3), [3, -3])
    with pytest.raises(tfrl.InputError, match=r"key 'arm'.* observation_columns=\{'arm'"):
        tfrl.Episodes.load(folder, spaces=(other := tfrl.Spaces(spaces.Dict(arm=two), two)))
    assert (
        tfrl.Episodes.load(folder, spaces=other, observation_columns={"arm": "*.state"}).observations["arm"].max() == 19
    )
    with pytest.raises(tfrl.InputError, match="One array is wanted"):
        tfrl.Episodes.load(folder, spaces=tfrl.Spaces(two, two))


def test_cameras_count_against_max_bytes_and_can_be_left_out(folder):
    with pytest.raises(tfrl.InputError, match=r"184,640 bytes.* smaller image_size.* ignored_columns"):
        tfrl.Episodes.load(folder, max_bytes=10_000)
    assert tfrl.Episodes.load(folder, max_bytes=10_000, image_size=(8, 8)).observations[CAMERA].shape[1:] == (8, 8, 3)
    next(folder.rglob("*.mp4")).unlink()
    with pytest.raises(tfrl.InputError, match=rf"does not exist.* ignored_columns=\['{CAMERA}'\]"):
        tfrl.Episodes.load(folder)
    episodes = tfrl.Episodes.load(folder, ignored_columns="observation.images.*")
    assert list(episodes.observations) == ["observation.state"]
    assert f"unread: {CAMERA}, next.done" in episodes.describe(short=True)


def test_other_names_whole_actions_and_several_tasks(tmp_path):
    features = {"state": FEATURES["action"], "action.arm": FEATURES["action"], "action.grip": STEPS % 2}
    episodes = tfrl.Episodes.load(write_lerobot(tmp_path, features | {"task_index": STEPS // 10}, LENGTHS))
    assert [leaf.branches for leaf in episodes.spaces.action.leaves] == [[], [2]]
    assert [leaf.branches for leaf in episodes.spaces.observation.leaves] == [[], [2]]
    for each in episodes, tfrl.Episodes.load(tmp_path, spaces=episodes.spaces):
        assert each.observations["task_index"].tolist() == [0] * 10 + [1] * 10
    without = tfrl.Episodes.load(tmp_path, ignored_columns="task_index")
    assert list(without.observations) == ["state"]
    for options in {"spaces": without.spaces}, {"observation_columns": "state"}:
        with pytest.raises(tfrl.InputError, match=r"has 2 tasks.*--ignored-columns task_index"):
            tfrl.Episodes.load(tmp_path, **options)


def test_a_clone_does_the_task_that_it_is_given(tmp_path):
    features = {"observation.state": np.float32([STEPS % 2]).T, "action": np.float32([STEPS // 10]).T}
    write_lerobot(tmp_path, features | {"task_index": STEPS // 10}, LENGTHS)
    agent = tfrl.BC(tmp_path, seed=0, network=8, learning_rate=0.05)
    agent.fit(tmp_path, 60, verbose=0)
    actions = [agent.act({"observation.state": [0], "task_index": task})[0] for task in (0, 1)]
    assert actions == pytest.approx([0, 1], abs=0.2)


def test_a_command_takes_a_height_and_a_width(folder, capsys):
    assert main(["inspect", str(folder), "--image-size", "8,10"]) == 0
    assert "uint8 (8, 10, 3)" in capsys.readouterr().out


def edit(folder, **entries):
    path = folder / "meta/info.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | entries))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: next(folder.glob("data/*/*")).write_text("version https://git-lfs"), "git lfs pull"),
        (lambda folder: next(folder.glob("data/*/*1.parquet")).unlink(), "file-001.parquet"),
        (
            lambda folder: next(folder.rglob("*0.mp4")).write_bytes(next(folder.rglob("*2.mp4")).read_bytes()),
            "2 frames of 10",
        ),
        (lambda folder: edit(folder, total_episodes=6), "5 of 6 episodes"),
        (lambda folder: edit(folder, data_path="../elsewhere.parquet"), "outside its folder"),
        (lambda folder: edit(folder, codebase_version="v1.6"), "version v1.6"),
        (lambda folder: (folder / "meta/info.json").write_text("{"), "damaged"),
    ],
)
def test_a_damaged_dataset_is_refused(damage, message, folder):
    damage(folder)
    with pytest.raises(tfrl.InputError, match=message):
        tfrl.Episodes.load(folder)


def test_keywords_that_do_not_apply_are_refused(folder):
    with pytest.raises(tfrl.InputError, match=r"time_column is for .* LeRobot dataset"):
        tfrl.Episodes.load(folder, time_column="timestamp")
    with pytest.raises(tfrl.InputError, match=r"'observation\.stat', which is no feature"):
        tfrl.Episodes.load(folder, observation_columns="observation.stat")
    with pytest.raises(tfrl.InputError, match="image_size is for a LeRobot dataset"):
        tfrl.Episodes.load(folder / "data", image_size=8)
