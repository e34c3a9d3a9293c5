"""Summing up observations for a normaliser, so that its update compiles once for any number of them."""

from collections.abc import Sequence

import numpy as np

from tfrl.core import outliers
from tfrl.core.space import Space

CLIP = 10.0
"""How many deviations a normalised observation may lie from the mean."""
_RARE = 0.02
"""Among many rows, a size is ordinary only if this share of their blocks has it."""
_FEWEST_COMPARED = 16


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
        found.append(_moments(part, own, outliers.BLOCK * envs))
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
    """A feature that has never varied is only shifted, so there the ordinary size is 1."""
    sizes = np.abs(rows - centre)
    if not (sizes > outliers.WILD * deviation).any():
        return rows
    peaks = outliers.block_peaks(sizes, block)
    recurring = outliers.recurring_size(peaks, max(outliers.RECURRENCES, int(_RARE * len(peaks))))
    ordinary = np.where((ordinary := np.maximum(recurring, deviation)) > 0, ordinary, 1.0)
    limit = np.maximum(ordinary, CLIP * deviation)
    return np.where(sizes > outliers.WILD * ordinary, np.clip(rows, centre - limit, centre + limit), rows)
