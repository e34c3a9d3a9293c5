"""Telling a glitch from a real change of scale, for observations and rewards alike.

A value is wild if it is many times as large as what recurs. Steps are compared in short blocks, so a glitch that lasts
a few steps, or hits several envs at once, has still happened only once.
"""

from collections.abc import Sequence

import numpy as np

WILD = 20.0
"""How many times the ordinary size a value may have before it is wild."""
RECURRENCES = 3
"""In how many blocks a size must occur to be ordinary."""
BLOCK = 16


def block_peaks(sizes: np.ndarray) -> np.ndarray:
    """Returns the largest of each block of rows."""
    return np.maximum.reduceat(sizes, np.arange(0, len(sizes), BLOCK))


def ordinary_size(peaks: np.ndarray, known: np.ndarray | float = 0.0, recurrences: int = RECURRENCES) -> np.ndarray:
    """Returns for each column the largest size that recurs among the peaks, and at least the `known` one.

    Zeros say nothing of a scale. Where nothing else recurs, the smallest other peak counts, if there is one.
    """
    recurring = np.sort(peaks, axis=0)[-recurrences] if len(peaks) >= recurrences else 0.0
    ordinary = np.maximum(recurring, known)
    return np.where(ordinary > 0, ordinary, np.where(peaks > 0, peaks, np.inf).min(axis=0))


class RewardLimit:
    """Clips a wild reward to the largest other one, until its size has recurred.

    A size that every termination so far has paid is never wild, so a goal counts in full the first time it is reached.

    Attributes:
        state: The largest peaks so far, and then the smallest reward of a termination, or −1 before the first.
    """

    def __init__(self, state: Sequence[float] | None = None) -> None:
        self.restore(state)

    def restore(self, state: Sequence[float] | None) -> None:
        self.state = [0.0] * RECURRENCES + [-1.0] if state is None else list(map(float, state))
        self._limit, self._was_misled = self._largest_believed(), False

    def add(self, rewards: np.ndarray, terminations: np.ndarray) -> None:
        """Takes new steps, in their order."""
        sizes, (*peaks, final) = np.abs(rewards), self.state
        if not len(sizes) or (sizes.max() <= peaks[0] and not terminations.any()):
            return
        peaks = sorted([*peaks, *block_peaks(sizes).tolist()])[-RECURRENCES:]
        finals = [*sizes[terminations].tolist(), *[final] * (final >= 0)]
        self.state, before = [*peaks, min(finals, default=-1.0)], self._limit
        self._limit = self._largest_believed()
        self._was_misled |= before > WILD * self._limit

    def clip(self, rewards: np.ndarray) -> np.ndarray:
        return np.clip(rewards, -self._limit, self._limit) if self._limit < self.state[-2] else rewards

    def pop_trust(self) -> np.ndarray:
        """Returns 0 if a reward that has passed is now known to be wild, and otherwise 1.

        That happens where a glitch was the first reward of all. Whatever was measured from it must then be forgotten.
        """
        was_misled, self._was_misled = self._was_misled, False
        return np.array(not was_misled, "float32")

    def _largest_believed(self) -> float:
        *peaks, final = self.state
        fence = WILD * max(float(ordinary_size(np.array(peaks))), final)
        return max(final, *(peak for peak in peaks if peak <= fence))
