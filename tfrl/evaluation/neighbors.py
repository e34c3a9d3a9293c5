"""Regression on the nearest logged steps, with weights that are positive and sum to 1.

Such an average never leaves the range of what it averages, so fitted Q evaluation with it cannot diverge (Gordon 1995).
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse, spatial

COUNT = 12
_NEWTON_STEPS, _SLACK = 5, 0.02
_CHUNK = 8192


class Averages(NamedTuple):
    weights: sparse.csr_array
    """(queries, distinct points)."""
    misses: np.ndarray
    """How far each query is from the weighted mean of its neighbours. Within the log's reach that is near 0."""


class Neighbors:
    """Equal points count as one with their number, so a table of few states uses every step.

    Attributes:
        pooling: (distinct points, all points): takes the mean over the equal ones. Points that are not kept have zeros.
    """

    def __init__(self, points: np.ndarray, is_kept: np.ndarray) -> None:
        kept = np.flatnonzero(is_kept)
        rows = np.ascontiguousarray(points[kept]).view(f"V{points.shape[1] * points.itemsize}").ravel()
        _, firsts, groups, self._counts = np.unique(rows, return_index=True, return_inverse=True, return_counts=True)
        self._points = points[kept[firsts]]
        self._tree = spatial.KDTree(self._points)
        self.pooling = sparse.csr_array((1 / self._counts[groups], (groups, kept)), shape=(len(firsts), len(points)))

    def averages(self, queries: np.ndarray) -> Averages:
        parts = [self._weigh(queries[start : start + _CHUNK]) for start in range(0, len(queries), _CHUNK)]
        nearest, weights, misses = map(np.concatenate, zip(*parts, strict=True))
        starts = np.arange(0, weights.size + 1, weights.shape[1])
        shape = len(queries), len(self._points)
        return Averages(sparse.csr_array((weights.ravel().astype(float), nearest.ravel(), starts), shape=shape), misses)

    def _weigh(self, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Tilts Gaussian weights until their mean is the query. Plain ones would drift to where the log is dense."""
        nearest = self._tree.query(queries, range(1, min(COUNT, len(self._points)) + 1), eps=1.5)[1]
        offsets, counts = self._points[nearest] - queries[:, None], self._counts[nearest]
        squares = np.square(offsets).sum(axis=-1)
        is_needed = counts.cumsum(axis=1) - counts < COUNT
        width = squares.mean(axis=1, where=is_needed, keepdims=True) + np.float32(1e-12)
        priors = np.where(is_needed, np.log(counts, dtype="float32") - squares / width, -np.inf)
        scaled = np.where(is_needed[..., None], offsets / np.sqrt(width)[..., None], 0)
        if scaled.shape[2] > scaled.shape[1]:  # The neighbours span no more dimensions than there are of them.
            scaled = np.asarray(np.linalg.qr(scaled.mT, mode="r")).mT
        tilt = np.zeros((len(queries), scaled.shape[2], 1), "float32")
        slack = np.float32(_SLACK) * np.eye(scaled.shape[2], dtype="float32")
        for _ in range(_NEWTON_STEPS):
            weights = _softmax(priors + (scaled @ tilt)[..., 0])
            mean = weights[:, None] @ scaled
            curvature = ((scaled - mean) * weights[..., None]).mT @ (scaled - mean) + slack
            step = np.linalg.solve(curvature, mean.mT + _SLACK * tilt)
            tilt -= step / np.maximum(1, np.linalg.norm(step, axis=1, keepdims=True) / 4)
        weights = _softmax(priors + (scaled @ tilt)[..., 0])
        return nearest, weights, np.linalg.norm((weights[:, None] @ offsets)[:, 0], axis=-1)


def _softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)
