import json
import zipfile

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tests.probes import Sampled
from tfrl.core.nests import leaves_of, map_nest

ODD = spaces.Dict(
    {
        "a/b": spaces.Box(0, 1, (2,), "float64"),
        "a": spaces.Dict({"b": spaces.Discrete(3, start=-1), "0": spaces.Box(0, 255, (6, 6), "uint8")}),
        "é\\": spaces.Tuple([spaces.MultiBinary(2), spaces.Dict({0: spaces.Discrete(2)}), spaces.Dict({})]),
    }
)


class Guess:
    def __init__(self, space):
        self.space = space
        space.seed(0)

    def act(self, observation):
        return self.space.sample()

    def reset(self):
        pass


def three_episodes(**change):
    """Terminated after two steps, truncated after one, and unfinished after two."""
    fields = {
        "observations": np.arange(5.0)[:, None],
        "actions": [0, 1, 0, 1, 0],
        "rewards": [1, 2, 3, 4, 5],
        "terminations": [0, 1, 0, 0, 0],
        "truncations": [0, 0, 1, 0, 0],
        "final_observations": [[10.0], [20.0], [30.0]],
    }
    return tfrl.Episodes(**fields | change)


def assert_equal(first, second):
    plain = [map_nest(lambda leaf: [leaf.dtype.name, leaf.tolist()], each._fields()) for each in (first, second)]
    assert plain[0] == plain[1]
    assert first.spaces == second.spaces


def test_lengths_returns_splitting_and_joining():
    episodes = three_episodes()
    assert (len(episodes), episodes.lengths.tolist(), episodes.returns.tolist()) == (5, [2, 1, 2], [3, 3, 9])
    first, _, last = episodes.split()
    assert (last.observations.tolist(), last.final_observations.tolist()) == ([[3], [4]], [[30]])
    joined = tfrl.Episodes.concatenate([last, first])
    assert (joined.returns.tolist(), joined.truncations.tolist()) == ([9, 3], [False, True, False, False])
    with pytest.raises(tfrl.InputError, match="the same fields and shapes"):
        tfrl.Episodes.concatenate([episodes, three_episodes(rewards=None)])


def test_indices_select_whole_episodes():
    episodes = three_episodes()
    chosen = episodes[[2, 0, 2]]
    assert (chosen.returns.tolist(), chosen.observations.ravel().tolist()) == ([9, 3, 9], [3, 4, 0, 1, 3, 4])
    assert (chosen.final_observations.ravel().tolist(), chosen.terminations.sum()) == ([30, 10, 30], 1)
    assert [episodes[each].lengths.tolist() for each in (-1, slice(1, 3), episodes.returns < 5)] == [
        [2],
        [1, 2],
        [2, 1],
    ]
    with pytest.raises(tfrl.InputError, match="selects none of the 3 episodes"):
        episodes[[]]
    with pytest.raises(IndexError):
        episodes[3]


def test_with_one_step_every_row_terminates(tmp_path):
    three_episodes().save(tmp_path / "log.npz")
    episodes = tfrl.Episodes.load(tmp_path / "log.npz", one_step=True)
    assert (episodes.returns.tolist(), episodes.terminations.all()) == ([1, 2, 3, 4, 5], True)


def test_final_observations_may_follow_each_episode():
    observations = np.array([0.0, 1, 10, 2, 20, 3, 4, 30])[:, None]
    assert_equal(three_episodes(observations=observations, final_observations=None), three_episodes())


def test_lists_of_nested_steps_become_columns():
    steps = [{"arm": (np.ones(2), index), "grip": index / 2} for index in range(3)]
    episodes = tfrl.Episodes(steps, [(0, [0.5])] * 3, rewards=np.ones((3, 1)))
    assert map_nest(lambda leaf: [*leaf.shape], episodes.observations) == {"arm": ([3, 2], [3]), "grip": [3]}
    assert episodes.observations["grip"].tolist() == [0, 0.5, 1]
    assert (episodes.actions[1].shape, episodes.returns.tolist()) == ((3, 1), [3])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observations": np.ones((7, 1))}, "7 observations for 5 actions in 3 episodes"),
        ({"observations": {"a": np.ones(5), "b": np.ones(4)}}, r"have \[4, 5\] rows"),
        ({"observations": [[1], [1, 2]]}, "not all laid out alike"),
        ({"observations": [{"a": 1}, {"b": 1}]}, "not all laid out alike"),
        ({"actions": []}, "at least one step"),
        ({"actions": list("abcde")}, "must hold numbers"),
        ({"rewards": [1, 2]}, r"rewards has shape \(2,\), but there are 5 actions"),
        ({"terminations": [0, 0.5, 0, 0, 0]}, "0.5 at step 1"),
        ({"final_observations": [[1.0], [2.0]]}, "each of the 3 episodes, an unfinished last one included"),
    ],
)
def test_a_bad_field_is_named(change, message):
    with pytest.raises(tfrl.InputError, match=message):
        three_episodes(**change)


def test_any_nest_survives_a_file(tmp_path):
    episodes = tfrl.record(Guess(ODD), Sampled(ODD, ODD), 2, seed=0)
    episodes.save(tmp_path / "new" / "EPISODES.NPZ")
    assert_equal(tfrl.Episodes.load(tmp_path / "new" / "EPISODES.NPZ"), episodes)
    with np.load(tmp_path / "new" / "EPISODES.NPZ") as file:
        assert {"observations/a/0", "rewards", "format_version"} <= set(file)


def test_a_file_from_numpy_alone_loads(tmp_path):
    arrays = {"observations/x": np.ones((2, 3)), "actions/1": [3, 4], "actions/0": [1, 2], "notes": ["a"]}
    np.savez(tmp_path / "plain.npz", **arrays)
    episodes = tfrl.Episodes.load(tmp_path / "plain.npz")
    assert (list(episodes.observations), np.array(episodes.actions).tolist()) == (["x"], [[1, 2], [3, 4]])
    assert (episodes.rewards, episodes.returns, episodes.lengths.tolist()) == (None, None, [2])


def test_bad_files_are_named(tmp_path):
    path = tmp_path / "bad.npz"

    def refused(message, **options):
        with pytest.raises(tfrl.InputError, match=message):
            tfrl.Episodes.load(path, **options)

    with pytest.raises(FileNotFoundError, match="does not exist"):
        tfrl.Episodes.load(path)
    np.savez(path, observations=np.array([{}]), actions=[0])
    refused("pickled Python objects")
    np.savez(path, weights=[1])
    refused(r"has the arrays \['weights'\]")
    np.savez(path, format_version=4)
    refused("format version 4")
    np.savez_compressed(path, observations=np.zeros(10**6), actions=[0])
    refused("takes 8,000,.* over the limit of 1,000,000", max_bytes=10**6)
    path.write_bytes(path.read_bytes()[:-40])
    refused("truncated")
    with zipfile.ZipFile(path, "w") as file:
        for name in "observations", "actions":
            file.writestr(f"{name}.npy", b"\x93NUMPY\x01\x00 nonsense")
    refused("damaged")
    with pytest.raises(tfrl.InputError, match=r"ends in \.npz"):
        three_episodes().save(tmp_path / "episodes.csv")


def test_raw_files_hold_each_step_as_an_export_takes_it(tmp_path):
    episodes = tfrl.record(Guess(spaces.Discrete(4)), Sampled(ODD, spaces.Discrete(4)), 2, seed=0)
    episodes.save_raw(tmp_path)
    summary = json.loads((tmp_path / "tensors.json").read_text())
    tensors = summary["inputs"] | summary["outputs"]
    assert [tensor["dtype"] for tensor in tensors.values()] == ["uint8", "int32", "float32", "int32", "int32", "int32"]
    leaves = [*leaves_of(episodes.observations), episodes.actions]
    for (name, tensor), leaf in zip(tensors.items(), leaves, strict=True):
        rows = [np.fromfile(file, tensor["dtype"]) for file in sorted((tmp_path / name).iterdir())]
        np.testing.assert_array_equal(np.reshape(rows, (6, *tensor["shape"][1:])), leaf.astype(tensor["dtype"]))
    assert (
        (tmp_path / "input_list.txt")
        .read_text()
        .splitlines()[5]
        .startswith("observation_a_0:=observation_a_0/000005.raw ")
    )
    with pytest.raises(tfrl.InputError, match="already holds something"):
        episodes.save_raw(tmp_path)
    with pytest.raises(tfrl.InputError, match=r"Give spaces=actor\.spaces"):
        three_episodes().save_raw(tmp_path / "other")
    three_episodes().save_raw(
        tmp_path / "other", spaces=tfrl.Spaces(gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(2))
    )
    assert (tmp_path / "other" / "observation" / "000001.raw").read_bytes() == b"\x00\x00\x80\x3f"
