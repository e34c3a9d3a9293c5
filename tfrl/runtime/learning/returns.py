"""Noticing from the returns on a device that learning has made the policy worse."""

import collections

import numpy as np

from tfrl.core.outliers import RewardLimit

_FEWEST, _MOST = 3, 20
"""How many episodes each side of the comparison has."""
_LATEST = 8
_STANDARD_ERRORS, _LEAST_FALL = 4.0, 0.2


class ReturnMonitor:
    """Compares the latest episodes with the first, which the policy played as it was opened."""

    def __init__(self) -> None:
        self._first: list[float] = []
        self._latest: collections.deque[float] = collections.deque(maxlen=_LATEST)
        self._limit, self.has_learned = RewardLimit(), False
        self.restart()

    def restart(self) -> None:
        """Abandons the episode in progress."""
        self._running = 0.0

    def add(self, rewards: np.ndarray, terminations: np.ndarray, truncations: np.ndarray) -> None:
        """Takes the next steps of the one env."""
        self._limit.add(rewards, terminations)
        *episodes, rest = np.split(self._limit.clip(rewards), np.flatnonzero(terminations | truncations) + 1)
        for episode in episodes:
            is_first = len(self._first) < (_FEWEST if self.has_learned else _MOST)
            if is_first or self.has_learned:
                (self._first if is_first else self._latest).append(self._running + float(episode.sum()))
            self.restart()
        self._running += float(rest.sum())

    def fall(self) -> tuple[float, float] | None:
        """Returns the mean return at first and lately, if the second is lower by a fifth and beyond chance."""
        for count in range(_FEWEST, len(self._latest) + 1):  # A fall may have begun at any of them.
            sides = np.array(self._first), np.array(self._latest)[-count:]
            before, now = (float(side.mean()) for side in sides)
            error = np.sqrt(sum(side.var(ddof=1) / len(side) for side in sides))
            if before - now > max(_STANDARD_ERRORS * error, _LEAST_FALL * abs(before)):
                return before, now
        return None
