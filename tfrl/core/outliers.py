"""Telling a glitch from a real change of scale, for observations and rewards alike.

A value is wild if it is many times as large as what recurs. Steps are compared in short blocks of time, so a glitch
that lasts a few steps, or hits every env at once, has still happened only once.
"""

import math
from collections.abc import Sequence

import numpy as np

from tfrl.core.space import Space

WILD = 20.0
"""How many times the ordinary size a value may have before it is wild."""
RECURRENCES = 3
"""In how many blocks a size must occur to be ordinary."""
BLOCK = 16
"""The steps of each env in a block."""
_WILD_GOAL = 2000.0
CLIP = 10.0
"""How many deviations a normalised observation may lie from the mean."""
_RARE = 0.02
"""Among many rows, a size is ordinary only if this share of their blocks has it."""
_FEWEST_COMPARED = 16


def block_peaks(sizes: np.ndarray, rows: int, first: int | None = None) -> np.ndarray:
    """Returns the largest of each block of so many rows. The first block may have another number."""
    return np.maximum.reduceat(sizes, [0, *range(first or rows, len(sizes), rows)])


def recurring_size(peaks: np.ndarray, recurrences: int) -> np.ndarray:
    """Returns for each column the largest size that so many blocks have reached."""
    return np.sort(peaks, axis=0)[-recurrences] if len(peaks) >= recurrences else np.zeros(peaks.shape[1:])


class RewardLimit:
    """Clips a wild reward to the largest other one, until its size has recurred.

    A gain that every termination so far has paid is a goal's, and may be far larger. So a goal counts in full the first
    time that it is reached.

    Attributes:
        state: The largest peaks of finished blocks, the open block's peak and its rows, and a termination's least gain.
    """

    def __init__(self, state: Sequence[float] | None = None) -> None:
        self.restore(state)

    def restore(self, state: Sequence[float] | None) -> None:
        self.state = [0.0] * (RECURRENCES + 2) + [-1.0] if state is None else list(map(float, state))
        self._limit, self._was_misled = self._largest_believed(), False

    def add(self, rewards: np.ndarray, terminations: np.ndarray, envs: int = 1) -> None:
        """Takes new steps of so many envs, in the order of their time."""
        if not len(rewards):
            return
        (*peaks, open_peak, open_rows, gain), rows = self.state, BLOCK * envs
        room = max(rows - int(open_rows), 0)
        new = block_peaks(np.concatenate(([open_peak], abs(rewards))), rows, room + 1).tolist()
        open_rows = open_rows + len(rewards) if len(new) == 1 else (len(rewards) - room - 1) % rows + 1
        if np.count_nonzero(terminations):
            gain = min(max(float(rewards[terminations].min()), 0.0), gain if gain >= 0 else math.inf)
        self.state, before = [*sorted(peaks + new[:-1])[-RECURRENCES:], new[-1], open_rows, gain], self._limit
        self._limit = self._largest_believed()
        self._was_misled |= before > WILD * self._limit

    def clip(self, rewards: np.ndarray) -> np.ndarray:
        """Returns the rewards, with any that is wild clipped."""
        return np.clip(rewards, -self._limit, self._limit) if self._limit < max(self.state[:-2]) else rewards

    def pop_trust(self) -> np.ndarray:
        """Returns 0 if a reward that has passed is now known to be wild, and otherwise 1.

        That happens where a glitch was among the first rewards of all. What was measured from it must be forgotten.
        """
        was_misled, self._was_misled = self._was_misled, False
        return np.array(not was_misled, "float32")

    def _largest_believed(self) -> float:
        """Returns the limit. Until a size other than 0 recurs, the smallest so far stands for the ordinary one."""
        *peaks, _, gain = self.state
        ordinary = sorted(peaks)[-RECURRENCES] or min(filter(None, peaks), default=0.0)
        if gain <= _WILD_GOAL * ordinary:
            ordinary = max(ordinary, gain)
        return max(ordinary, *(peak for peak in peaks if peak <= WILD * ordinary))


def moments(
    space: Space,
    observations: Sequence[np.ndarray],
    chosen: Sequence[int],
    known: Sequence[np.ndarray] | None,
    envs: int = 1,
) -> list[np.ndarray]:
    """Returns the count, the means and the variances of the leaves with these indices, flat and end to end.

    A wild reading counts only as far out as the normaliser would let it through. So a glitch changes little, while a
    lasting change of scale widens the deviation again and again.

    Args:
        known: The normaliser's mean, variance and count so far.
        envs: How many take turns in the rows.
    """
    parts = [observations[index].reshape(-1, space.leaves[index].size) for index in chosen]
    stops, found = np.cumsum([part.shape[1] for part in parts]), []
    for part, stop in zip(parts, stops, strict=True):
        columns = slice(stop - part.shape[1], stop)
        own = (known[0][columns], known[1][columns]) if known and known[2] > 0 else None
        found.append(_moments(part, own, BLOCK * envs))
    means, variances = zip(*found, strict=True)
    return [np.array(each, "float32") for each in (len(parts[0]), np.concatenate(means), np.concatenate(variances))]


def _moments(
    rows: np.ndarray, known: tuple[np.ndarray, np.ndarray] | None, block: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each column's mean and variance. A constant has a variance of exactly 0."""
    if rows.dtype == np.uint8:  # These sums are exact, and take no copy of a rollout's frames.
        mean = rows.mean(axis=0)
        return mean, np.einsum("ij,ij->j", rows, rows, dtype="float64") / len(rows) - mean**2
    rows = rows.astype("float32").astype("float64")  # Rounded as the policy gets them.
    if known is None:  # The first rows have only each other to be compared with.
        if len(rows) >= _FEWEST_COMPARED:
            rows = _tamed(rows, np.median(rows, axis=0), np.zeros(1), min(block, len(rows) // 4))
    else:
        rows = _tamed(rows, known[0], np.sqrt(known[1]), block)
    return rows.mean(axis=0), rows.var(axis=0)


def _tamed(rows: np.ndarray, centre: np.ndarray, deviation: np.ndarray, block: int) -> np.ndarray:
    """Clips the wild values. A feature that has never varied is only shifted, so its ordinary size is 1."""
    sizes = np.abs(rows - centre)
    if not (sizes > WILD * deviation).any():
        return rows
    peaks = block_peaks(sizes, block)
    recurring = recurring_size(peaks, max(RECURRENCES, int(_RARE * len(peaks))))
    ordinary = np.where((ordinary := np.maximum(recurring, deviation)) > 0, ordinary, 1.0)
    limit = np.maximum(ordinary, CLIP * deviation)
    return np.where(sizes > WILD * ordinary, np.clip(rows, centre - limit, centre + limit), rows)
