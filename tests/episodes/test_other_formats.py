"""Episodes that other libraries wrote."""

import sys

import gymnasium as gym
import numpy as np
import pytest

import tfrl
from tests.episodes.test_episodes import Guess, assert_equal, three_episodes
from tests.probes import Sampled

OBSERVATIONS, ACTIONS = np.arange(5.0)[:, None], [0, 1, 0, 1, 0]


def saved(tmp_path, **arrays):
    np.savez(tmp_path / "other.npz", **arrays)
    return tfrl.Episodes.load(tmp_path / "other.npz")


@pytest.mark.parametrize(
    "ends",
    [
        {"terminals": [0.0, 1, 0, 0, 0], "timeouts": [0.0, 0, 1, 0, 0]},
        {"dones": [0, 1, 1, 0, 0], "timeouts": [0, 0, 1, 0, 0]},
        {"dones": [0, 1, 1, 0, 0], "Terminated": [0, 1, 0, 0, 0]},
        {"dones": [0, 1, 0, 0, 0], "episode_starts": [1, 0, 1, 1, 0]},
    ],
    ids=str,
)
def test_the_usual_spellings(ends, tmp_path):
    following = [[1.0], [10], [20], [4], [30]]
    others = {"acts": ACTIONS, "rews": range(1, 6), "next_obs": following, "infos": np.array([{}] * 5)}
    assert_equal(saved(tmp_path, states=OBSERVATIONS, **others, **ends), three_episodes())


@pytest.mark.parametrize("dones", [[0] * 5, [0, 1, 0, 0, 0]], ids=["one episode", "two"])
def test_t_or_t_plus_one_observations_load_and_nothing_else(dones, tmp_path):
    for count in 5, 6:
        assert saved(tmp_path, obs=np.arange(count), acts=ACTIONS, dones=dones).observations.tolist() == [0, 1, 2, 3, 4]
    for count in 4, 8:
        with pytest.raises(tfrl.InputError, match=f"{count} observations for 5 actions"):
            saved(tmp_path, obs=np.arange(count), acts=ACTIONS, dones=dones)


def test_trajectories_as_the_imitation_library_saves_them(tmp_path):
    arrays = {"acts": ACTIONS, "rews": range(1, 6), "infos": np.array([{}] * 5)}
    observations = np.array([0.0, 1, 10, 2, 20, 3, 4, 30])[:, None]
    episodes = saved(tmp_path, obs=observations, **arrays, indices=[2, 3], terminal=[True, False, False])
    assert_equal(episodes, three_episodes(truncations=[0, 0, 1, 0, 1]))
    one = saved(tmp_path, obs=observations[:6], **arrays, indices=[], terminal=[True])
    assert (one.terminations.tolist(), one.final_observations.tolist()) == ([0, 0, 0, 0, 1], [[3]])
    with pytest.raises(tfrl.InputError, match="they must rise"):
        saved(tmp_path, obs=observations, **arrays, indices=[3, 2], terminal=[True] * 3)


def test_an_array_that_only_has_the_name_of_an_end_is_left_out(tmp_path):
    others = {"timeout": 30, "episode": 4, "episode_start": [1e9] * 5, "terminal": [0, 1, 0, 0, 0]}
    assert saved(tmp_path, obs=OBSERVATIONS, acts=ACTIONS, **others, terminals=others["terminal"]).lengths.tolist() == [
        2,
        3,
    ]


@pytest.mark.parametrize(
    ("ends", "message"),
    [
        ({"terminal": [True, False]}, "terminal"),
        ({"timeout": [0, 0, np.nan, 1, 0]}, "row 2, column 'timeout' is nan"),
        ({"episode_ids": [7, 8]}, r"episode_ids has shape \(2,\)"),
        ({"terminated": [0] * 5, "terminals": [0, 1, 0, 0, 0]}, "both 'terminated' and 'terminals', and they differ"),
    ],
)
def test_ends_that_cannot_be_read_are_refused(ends, message, tmp_path):
    with pytest.raises(tfrl.InputError, match=message):
        saved(tmp_path, obs=OBSERVATIONS, acts=ACTIONS, **ends)


def test_spaces_shape_and_type_what_is_read(tmp_path):
    saved(tmp_path, obs=np.arange(5), acts=np.float32(ACTIONS)[:, None])
    episodes = tfrl.Episodes.load(
        tmp_path / "other.npz", spaces=Sampled(gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(2))
    )
    assert [(each.shape, each.dtype) for each in (episodes.observations, episodes.actions)] == [
        ((5, 1), "float32"),
        ((5,), "int64"),
    ]


def test_what_is_in_doubt_or_unsafe_is_refused(tmp_path):
    with pytest.raises(tfrl.InputError, match="has both obs and states"):
        saved(tmp_path, obs=OBSERVATIONS, states=OBSERVATIONS, acts=ACTIONS)
    with pytest.raises(tfrl.InputError, match="time_column is for a CSV"):
        tfrl.Episodes.load(tmp_path / "other.npz", time_column="time")
    for name, message in {
        "expert.npz": r"never read.* tfrl\.Episodes\(observations",
        "log.xlsx": "save a workbook as CSV",
    }.items():
        (tmp_path / name).write_bytes(b"PK" if name == "log.xlsx" else b"\x80\x04.")
        with pytest.raises(tfrl.InputError, match=message):
            tfrl.Episodes.load(tmp_path / name)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_a_minari_dataset_by_id_folder_or_object(data_format, tmp_path, monkeypatch):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    observation = gym.spaces.Dict(goal=gym.spaces.Box(0, 1, (2,)), seen=gym.spaces.Box(0, 1, (3,)))
    action = gym.spaces.Discrete(3)
    episodes = tfrl.record(Guess(action), Sampled(observation, action), steps=8, seed=0)
    buffers = [
        EpisodeBuffer(
            observations={
                key: np.vstack([each.observations[key], each.final_observations[key]]) for key in observation
            },
            **{name: getattr(each, name) for name in ("actions", "rewards", "terminations", "truncations")},
        )
        for each in episodes.split()
    ]
    options = {"observation_space": observation, "action_space": action, "data_format": data_format}
    dataset = minari.create_dataset_from_buffers("lab/random-v0", buffers, **options)
    for source in "lab/random-v0", tmp_path / "lab" / "random-v0", dataset:
        assert_equal(tfrl.Episodes.load(source), episodes)
    with pytest.raises(tfrl.InputError, match="over the limit of 100"):
        tfrl.Episodes.load(dataset, max_bytes=100)
    with pytest.raises(FileNotFoundError, match="minari download lab/other-v0"):
        tfrl.Episodes.load("lab/other-v0")
    monkeypatch.setitem(sys.modules, "minari", None)
    with pytest.raises(tfrl.InputError, match="needs tfrl's 'minari' extra"):
        tfrl.Episodes.load("lab/random-v0")
