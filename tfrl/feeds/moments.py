"""Summing up observations for a normaliser, so that its update compiles once for any number of them."""

from collections.abc import Sequence

import numpy as np

from tfrl.spaces import Space


def moments(space: Space, observations: Sequence[np.ndarray], chosen: Sequence[int]) -> list[np.ndarray]:
    """Returns the count, the means and the variances of the leaves with these indices, flat and end to end."""
    parts = [observations[index].reshape(-1, space.leaves[index].size) for index in chosen]
    means, variances = zip(*map(_moments, parts), strict=True)
    return [np.array(each, "float32") for each in (len(parts[0]), np.concatenate(means), np.concatenate(variances))]


def _moments(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each column's mean and variance. A constant has a variance of exactly 0."""
    if rows.dtype == np.uint8:  # These sums are exact, and take no copy of a rollout's frames.
        mean = rows.mean(axis=0)
        return mean, np.einsum("ij,ij->j", rows, rows, dtype="float64") / len(rows) - mean**2
    rows = rows.astype("float32").astype("float64")  # Rounded as the policy gets them.
    return rows.mean(axis=0), rows.var(axis=0)
