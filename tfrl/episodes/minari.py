"""A Minari dataset that is on this machine."""

from pathlib import Path
from typing import Any

import numpy as np

from tfrl.episodes.limits import check_size
from tfrl.episodes.nests import map_nest
from tfrl.errors import InputError, missing_extra
from tfrl.spaces import Nest, Spaces


def read(source: Any, max_bytes: int) -> tuple[dict[str, Nest], Spaces]:
    """Takes a `MinariDataset`, its folder or its id. Nothing is downloaded."""
    dataset = _open(source)
    spaces = Spaces(dataset.observation_space, dataset.action_space)
    step_bytes = spaces.observation.nbytes + spaces.action.nbytes
    check_size(
        f"The Minari dataset {dataset.id}", (dataset.total_steps + dataset.total_episodes) * step_bytes, max_bytes
    )
    episodes = [
        {
            "observations": spaces.observation.unflatten(spaces.observation.flatten(episode.observations)),
            "actions": spaces.action.unflatten(spaces.action.flatten(episode.actions)),
            "rewards": episode.rewards,
            "terminations": episode.terminations,
            "truncations": np.append(episode.truncations[:-1], not episode.terminations[-1]),
        }
        for episode in dataset.iterate_episodes()
    ]
    if not episodes:
        raise InputError(f"The Minari dataset {dataset.id} has no episodes.")
    return map_nest(lambda *leaves: np.concatenate(leaves), *episodes), spaces


def _open(source: Any) -> Any:
    try:
        import minari
    except ImportError:
        raise missing_extra("Reading a Minari dataset", "minari") from None
    if isinstance(source, minari.MinariDataset):
        return source
    try:
        if not source.is_dir():
            return minari.load_dataset(source.as_posix(), download=False)
        return minari.MinariDataset(source / "data" if Path(source, "data").is_dir() else source)
    except FileNotFoundError:
        raise FileNotFoundError(
            f"{source} is neither a file nor a Minari dataset on this machine. `minari download {source}` fetches one."
        ) from None
    except (AssertionError, KeyError, OSError, ValueError) as error:
        raise InputError(f"{source} is no whole Minari dataset. Download it again. Minari said: {error}") from error
