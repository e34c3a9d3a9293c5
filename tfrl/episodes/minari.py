"""A Minari dataset that is on this machine."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.core import InputError, Nest, Spaces, missing_extra
from tfrl.core.nests import map_nest
from tfrl.episodes.limits import check_size


def read(source: Any, max_bytes: int) -> tuple[dict[str, Nest], Spaces]:
    """Takes a `MinariDataset`, its folder or its id. Nothing is downloaded."""
    dataset = _open(source)
    name, spaces = f"The Minari dataset {dataset.id}", Spaces(dataset.observation_space, dataset.action_space)
    with _causes_named(name):
        step_bytes = spaces.observation.nbytes + spaces.action.nbytes
        check_size(name, (dataset.total_steps + dataset.total_episodes) * step_bytes, max_bytes)
        episodes = [
            {
                "observations": spaces.observation.unflatten(spaces.observation.flatten(episode.observations)),
                "actions": spaces.action.unflatten(spaces.action.flatten(episode.actions)),
                "rewards": episode.rewards,
                "terminations": episode.terminations,
                "truncations": np.append(episode.truncations[:-1], not episode.terminations[-1]),
            }
            for episode in _episodes(dataset)
        ]
    if not episodes:
        raise InputError(f"{name} has no episodes.")
    _warn_of_jpeg(dataset, spaces, name)
    return map_nest(lambda *leaves: np.concatenate(leaves), *episodes), spaces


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


def _episodes(dataset: Any) -> Iterator[Any]:
    if dataset.storage.FORMAT not in ("arrow", "parquet"):
        return dataset.iterate_episodes()
    from tfrl.episodes import minari_arrow  # Not at the top: it needs Minari and pyarrow.

    return minari_arrow.iterate_episodes(dataset)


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
