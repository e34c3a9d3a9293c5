"""Minari's datasets, in every format that it stores them in."""

import json
import shutil
import sys
import warnings

import gymnasium as gym
import minari
import numpy as np
import pyarrow.ipc
import pytest
from minari.data_collector import EpisodeBuffer
from minari.dataset._storages import get_storage_keys

import tfrl

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
COUNTER, CHOICE = gym.spaces.Box(0, 1e6, (1,)), gym.spaces.Discrete(3)


def counting(steps):
    return np.arange(steps + 1, dtype="float32")[:, None]


@pytest.fixture
def create(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def create(data_format, lengths=(3, 2), observations=counting, space=COUNTER, name="test-v0", **options):
        buffers = [
            EpisodeBuffer(
                observations=observations(steps),
                actions=np.arange(steps) % 3,
                rewards=np.arange(steps, dtype=float),
                terminations=np.arange(steps) == steps - 1,
                truncations=np.zeros(steps, bool),
            )
            for steps in lengths
        ]
        with warnings.catch_warnings(action="ignore"):
            return minari.create_dataset_from_buffers(
                name, buffers, observation_space=space, action_space=CHOICE, data_format=data_format, **options
            )

    return create


def assert_counts(episodes, lengths):
    steps = np.concatenate([np.arange(length) for length in lengths])
    assert episodes.lengths.tolist() == episodes.final_observations.ravel().tolist() == list(lengths)
    assert episodes.terminations.sum() == len(lengths)
    np.testing.assert_array_equal(
        [episodes.observations[:, 0], episodes.rewards, episodes.actions], [steps, steps, steps % 3]
    )


@pytest.mark.parametrize("data_format", get_storage_keys())
def test_long_episodes_are_as_they_were_written(create, data_format):
    dataset = create(data_format, lengths := (32_768, 5, 40_000, 65_535))
    assert_counts(tfrl.Episodes.load(dataset), lengths)
    assert_counts(tfrl.Episodes.load(dataset.filter_episodes(lambda episode: episode.id == 0)), lengths[:1])


def test_blocks_out_of_order_are_sorted_or_refused(create, tmp_path):
    create("arrow", [40_000])
    (path,) = (tmp_path / "test-v0/data/0").glob("*.arrow")
    blocks = sorted(pyarrow.ipc.open_file(path.read_bytes()).read_all().to_batches(), key=len)
    with pyarrow.ipc.new_file(path, blocks[0].schema) as file:
        for block in blocks:
            file.write_batch(block)
    assert_counts(tfrl.Episodes.load("test-v0"), [40_000])
    longer = create("arrow", [5, 70_000], name="longer-v0")
    with pytest.raises(tfrl.InputError, match=r"episode 1 is stored in 3 blocks.*hdf5"):
        tfrl.Episodes.load(longer)
    assert_counts(tfrl.Episodes.load(longer.filter_episodes(lambda episode: episode.id == 0)), [5])


@pytest.mark.parametrize("data_format", get_storage_keys())
def test_images_stored_as_jpeg_are_warned_of(create, data_format):
    images = np.random.default_rng(0).integers(0, 256, (4, 32, 32, 3), "uint8")
    options = [3], lambda _: {"camera": images}, gym.spaces.Dict(camera=gym.spaces.Box(0, 255, (32, 32, 3), "uint8"))
    with pytest.warns(UserWarning, match=r"stores observation\['camera'\] as JPEG, which is lossy"):
        tfrl.Episodes.load(create(data_format, *options))
    exact = tfrl.Episodes.load(create(data_format, *options, name="exact-v0", jpeg_encoding=False))
    np.testing.assert_array_equal(exact.observations["camera"], images[:3])


@pytest.mark.parametrize("data_format", get_storage_keys())
def test_given_spaces_may_have_another_key_order_and_integer_width(create, data_format):
    space = gym.spaces.Dict([("z", COUNTER), ("a", gym.spaces.Discrete(9, dtype="int32"))])
    dataset = create(data_format, [3], lambda steps: {"z": counting(steps), "a": np.int32([5, 6, 7, 8])}, space)
    episodes = tfrl.Episodes.load(dataset.id, spaces=tfrl.Spaces(space, gym.spaces.Discrete(3, dtype="int8")))
    found = [(key, part.ravel().tolist(), part.dtype) for key, part in episodes.observations.items()]
    assert (found, episodes.actions.dtype) == ([("z", [0, 1, 2], "float32"), ("a", [5, 6, 7], "int32")], "int8")


@pytest.mark.parametrize("data_format", get_storage_keys())
@pytest.mark.parametrize("damage", ["cut", "data gone", "metadata gone", "episode gone"])
def test_an_incomplete_dataset_is_called_so(create, data_format, damage, tmp_path):
    create(data_format)
    data = tmp_path / "test-v0/data"
    path, metadata = max(data.rglob(f"*.{data_format}")), data / "metadata.json"
    if damage == "cut":
        path.write_bytes(path.read_bytes()[:200])
    elif damage != "episode gone":
        (path if damage == "data gone" else metadata).unlink()
    elif data_format == "hdf5":
        metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"total_episodes": 3}))
    else:
        shutil.rmtree(path.parent)
    for source in "test-v0", data.parent:
        with pytest.raises(tfrl.InputError, match="is incomplete or damaged"):
            tfrl.Episodes.load(source)


@pytest.mark.parametrize(("data_format", "package"), [("hdf5", "h5py"), ("arrow", "pyarrow"), ("parquet", "PIL")])
def test_a_missing_package_is_named(create, data_format, package, monkeypatch):
    create(data_format)
    for storage in "hdf5", "arrow":
        monkeypatch.delitem(sys.modules, f"minari.dataset._storages.{storage}_storage", raising=False)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(tfrl.InputError, match=f"needs a package that is not installed: .*{package}"):
        tfrl.Episodes.load("test-v0")


def test_the_missing_package_of_a_datasets_env_is_named(create, tmp_path):
    create("hdf5")
    path, spec = tmp_path / "test-v0/data/metadata.json", gym.envs.registration.EnvSpec("Arm-v0", "absent_robots:Arm")
    metadata = json.loads(path.read_text()) | {"env_spec": spec.to_json()}
    path.write_text(json.dumps({key: value for key, value in metadata.items() if key != "action_space"}))
    with pytest.raises(tfrl.InputError, match=r"needs a package that is not installed: .*absent_robots"):
        tfrl.Episodes.load("test-v0")


def test_episodes_may_lack_their_final_observation(create):
    short = create("hdf5", (3, 2, 3), lambda steps: counting(steps)[: 3 if steps == 3 else None] + 10 * steps)
    episodes = tfrl.Episodes.load(short)
    assert (episodes.observations.ravel().tolist(), episodes.lengths.tolist()) == (
        [30, 31, 32, 20, 21, 30, 31, 32],
        [3, 2, 3],
    )
    assert episodes.final_observations is None
    with pytest.raises(tfrl.InputError, match="episode 0 has 2 observations for 3 actions"):
        tfrl.Episodes.load(create("hdf5", [3], lambda steps: counting(1), name="shorter-v0"))
