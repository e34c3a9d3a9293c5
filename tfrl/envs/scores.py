"""The figures that sum up some episodes."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.core import InputError

_OWN_NAMES = "episode_return", "episode_length", "episode_return_std", "episode_returns"


class Episode(NamedTuple):
    """The figures of one episode."""

    env: int
    total_reward: float
    length: int
    info: Mapping[str, Any]
    """The info of its last step."""
    terminal_reward: float | None = None
    """The reward of its last step, if that was a termination."""
    cost: float | None = None
    """The sum of its steps' costs, if the env has given any."""


class EpisodeTally:
    """Sums the costs of recorded steps by episode. An unfinished episode goes on in the next steps that it gets."""

    def __init__(self) -> None:
        self._cost, self._length = 0.0, 0

    def add(self, costs: Any, ends: np.ndarray) -> list[Episode]:
        """Returns the episodes that end within these steps."""
        finished = []
        for cost, ended in zip(costs.tolist(), ends.tolist(), strict=True):
            self._cost, self._length = self._cost + cost, self._length + 1
            if ended:
                finished.append(Episode(0, 0.0, self._length, {}, cost=self._cost))
                self._cost, self._length = 0.0, 0
        return finished


def as_keys(info_keys: str | Sequence[str], *taken: str) -> tuple[str, ...]:
    """Checks `info_keys`, which may be a lone key. None may have the name of a score, or one that is `taken`."""
    keys = (info_keys,) if isinstance(info_keys, str) else tuple(info_keys)
    for key in keys:
        if str(key).removeprefix("val_") in (*_OWN_NAMES, *taken):
            raise InputError(f"info_keys has {key!r}, which tfrl reports itself. Rename it in the env's info.")
    return keys


def mean_scores(episodes: Sequence[Episode], info_keys: Sequence[str]) -> dict[str, float]:
    """Returns the mean return, length and any cost, and the mean of each key in the episodes' last infos."""
    has_costs = any(episode.cost is not None for episode in episodes)
    return {
        "episode_return": statistics.fmean(episode.total_reward for episode in episodes),
        "episode_length": statistics.fmean(episode.length for episode in episodes),
        **({"episode_cost": statistics.fmean(episode.cost or 0.0 for episode in episodes)} if has_costs else {}),
        **{key: statistics.fmean(_info_value(episode, key) for episode in episodes) for key in info_keys},
    }


def _info_value(episode: Episode, key: str) -> float:
    if key not in episode.info:
        raise InputError(
            f"info_keys has {key!r}, but an episode ended with an info whose keys are {list(episode.info)}. "
            "Have the env set it on every last step, or leave it out of info_keys."
        )
    try:
        return float(np.asarray(episode.info[key]).item())
    except (TypeError, ValueError):
        raise InputError(f"info[{key!r}] is {episode.info[key]!r}, but info_keys can only average numbers.") from None
