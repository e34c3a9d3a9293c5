"""A Minari dataset that is on this machine."""

import contextlib
import functools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.core import InputError, Nest, Spaces, missing_extra
from tfrl.core.nests import map_nest
from tfrl.episodes.checking import count_rows
from tfrl.episodes.limits import check_size


def read(source: Any, max_bytes: int) -> dict[str, Any]:
    """Returns the arguments of `Episodes` for a `MinariDataset`, its folder or its id. Nothing is downloaded."""
    dataset = _open(source)
    name, spaces = f"The Minari dataset {dataset.id}", Spaces(dataset.observation_space, dataset.action_space)
    with _causes_named(name):
        step_bytes = spaces.observation.nbytes + spaces.action.nbytes
        check_size(name, (dataset.total_steps + dataset.total_episodes) * step_bytes, max_bytes)
        is_arrow = dataset.storage.FORMAT in ("arrow", "parquet")
        episodes = [_fields(each, spaces) for each in (_joined(dataset) if is_arrow else dataset.iterate_episodes())]
    if not episodes:
        raise InputError(f"{name} has no episodes.")
    _warn_of_jpeg(dataset, spaces, name)
    fields = map_nest(lambda *leaves: np.concatenate(leaves), *episodes)
    if count_rows("final observations", fields["final_observations"]) < len(episodes):
        del fields["final_observations"]
    return fields | {"spaces": spaces}


def _fields(episode: Any, spaces: Spaces) -> dict[str, Nest]:
    """Returns the steps of one episode, which may lack its final observation."""
    seen, steps = spaces.observation.flatten(episode.observations), len(episode.rewards)
    if counts := {len(leaf) for leaf in seen} - {steps, steps + 1}:
        raise ValueError(f"episode {episode.id} has {min(counts):,} observations for {steps:,} actions")
    return {
        "observations": spaces.observation.unflatten(leaf[:steps] for leaf in seen),
        "final_observations": spaces.observation.unflatten(leaf[steps:] for leaf in seen),
        "actions": spaces.action.unflatten(spaces.action.flatten(episode.actions)),
        "rewards": episode.rewards,
        "terminations": episode.terminations,
        "truncations": np.append(episode.truncations[:-1], not episode.terminations[-1]),
    }


def _open(source: Any) -> Any:
    try:
        import minari
    except ImportError:
        raise missing_extra("Reading a Minari dataset", "minari") from None
    if isinstance(source, minari.MinariDataset):
        return source
    folder = source if source.is_dir() else Path(minari.storage.get_dataset_path(source.as_posix()))
    if not folder.is_dir():
        raise FileNotFoundError(
            f"{source} is neither a file nor a Minari dataset on this machine. `minari download {source}` fetches one."
        )
    data = folder / "data" if (folder / "data").is_dir() else folder
    with _causes_named(f"The Minari dataset {source}"):
        if not (data / "metadata.json").exists():
            raise ValueError(f"{data} has no metadata.json")
        return minari.MinariDataset(data)


def _joined(dataset: Any) -> Iterator[Any]:
    """Yields the episodes of arrow or parquet files. Minari's loader takes each block of 32,768 rows for one."""
    import minari
    from minari.dataset._storages.arrow_storage import _decode_space, ds, pa

    storage = dataset.storage
    for index, about in zip(
        dataset.episode_indices, storage.get_episode_metadata(dataset.episode_indices), strict=True
    ):
        files = ds.dataset(
            f"{storage.data_path}/{index}", format=storage.FORMAT, ignore_prefixes=["_", ".", "metadata.json"]
        )
        blocks = [block for block in files.to_batches() if len(block)]
        if (rows := sum(map(len, blocks))) <= about["total_steps"]:
            raise ValueError(f"episode {index} has {max(rows - 1, 0):,} of its {about['total_steps']:,} steps")
        full = max(map(len, blocks))
        # Minari's writer stores the blocks in any order. Only the last ones can be told from the others.
        ranks = [(len(block) < full, _has_end(block)) for block in blocks]
        if sum(is_short for is_short, _ in ranks) <= 1:
            blocks = [blocks[place] for place in sorted(range(len(blocks)), key=ranks.__getitem__)]
        if len(set(ranks)) < len(ranks):
            raise InputError(
                f"In the Minari dataset {dataset.id}, episode {index} is stored in {len(blocks)} blocks, and Minari "
                "does not record their order. Collect episodes of 65,536 steps or more with data_format='hdf5', or "
                "leave this one out with the dataset's filter_episodes."
            )
        table = pa.Table.from_batches(blocks)
        decode = functools.partial(_decode_space, jpeg_encoding=storage.jpeg_encoding)
        observations = decode(dataset.observation_space, table["observations"].combine_chunks())
        actions = decode(dataset.action_space, table["actions"].combine_chunks()[:-1])  # The last row is padding.
        others = {name: table[name].to_numpy()[:-1] for name in ("rewards", "terminations", "truncations")}
        yield minari.EpisodeData(id=index, observations=observations, actions=actions, infos={}, **others)


def _has_end(block: Any) -> bool:
    return any(np.asarray(block[name]).any() for name in ("terminations", "truncations"))


@contextlib.contextmanager
def _causes_named(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Minari, h5py, pyarrow and Gymnasium each fail with classes of their own.
        # Minari makes the env if the dataset does not state its spaces.
        if isinstance(error, ImportError) or type(error).__module__ == "gymnasium.error":
            raise InputError(f"{name} needs a package that is not installed: {error}") from error
        if "does not support" in str(error):
            raise InputError(f"{name} is for another version of Minari. {error}") from error
        if isinstance(error, AssertionError | LookupError | OSError | RuntimeError | ValueError):
            raise InputError(
                f"{name} is incomplete or damaged ({type(error).__name__}: {error}). Copy or download it again."
            ) from error
        raise


def _warn_of_jpeg(dataset: Any, spaces: Spaces, name: str) -> None:
    from minari.dataset.minari_storage import is_image_space

    images = [
        label
        for space, theirs in ((spaces.observation, dataset.observation_space), (spaces.action, dataset.action_space))
        for label, leaf in zip(space.labels, space.flatten(theirs), strict=True)
        if is_image_space(leaf)
    ]
    if images and dataset.storage.jpeg_encoding:
        warnings.warn(
            f"{name} stores {' and '.join(images)} as JPEG, which is lossy: the images differ from those that the env "
            "gave. For exact ones, collect the dataset with jpeg_encoding=False.",
            stacklevel=1,
        )
