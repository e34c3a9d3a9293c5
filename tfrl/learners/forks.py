"""Finding the steps at which demonstrations go different ways from the same observation.

Each episode is held out in turn, and its steps are compared with the nearest step of each of some others. What counts
is the mean action over the next few steps, in which noise and the chatter of a switching controller cancel out.
"""

import warnings

import numpy as np

from tfrl.core import Spaces
from tfrl.learners.dataset import Demonstrations

_NEIGHBOURS, _FEWEST_ON_A_SIDE = 12, 3
_AHEAD = 8
_NEAR, _APART, _DISTINCT = 0.3, 1.0, 4.0
"""The neighbours' distance and the gap between their two ways, in deviations, and that gap in those of each way."""
_LEAST_DEVIATION = 0.02
_MOST_STEPS, _MOST_PROBES, _MOST_FEATURES = 20_000, 4000, 256
_FEWEST_FORKS, _FORKS_AN_EPISODE = 4, 0.2


def warn_of_forks(data: Demonstrations, spaces: Spaces) -> None:
    """Only Boxes count. Choices have no mean to fall between two ways, and no distance by which to find neighbours."""
    boxes = [rows for leaf, rows in zip(spaces.action.leaves, data.actions, strict=True) if leaf.kind == "Box"]
    leaves = spaces.observation.leaves
    if not boxes or any(leaf.kind != "Box" for leaf in leaves) or sum(leaf.size for leaf in leaves) > _MOST_FEATURES:
        return
    seen, taken = (
        np.hstack([rows.reshape(len(data), -1)[:_MOST_STEPS] for rows in each]) for each in (data.observations, boxes)
    )
    if len(found := forks(seen, taken, data.lengths)):
        warnings.warn(
            f"The demonstrations go different ways from the same observation, as at step {found[0]:,}. BC learns the "
            "mean of those ways, which may be none of them. Use tfrl.FlowBC, which picks one and keeps to it.",
            stacklevel=1,
        )


def forks(observations: np.ndarray, actions: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Returns steps at which there are two ways and the nearest neighbour takes the other, or none if those are rare.

    Args:
        observations: Flat numbers, with one row a step.
        actions: Likewise, of the Boxes alone.
        lengths: The steps in each episode.
    """
    lengths = lengths[np.cumsum(lengths) <= _MOST_STEPS]
    if len(lengths) <= _NEIGHBOURS:
        return np.zeros(0, int)
    stops, labels = np.cumsum(lengths), np.repeat(np.arange(len(lengths)), lengths)
    seen, taken = (_standardized(each[: stops[-1]]) for each in (observations, actions))
    ahead = taken[np.minimum(np.arange(len(labels))[:, None] + np.arange(_AHEAD), stops[labels, None] - 1)].mean(axis=1)
    # What follows the observation linearly, as a target follows the position, would hide the differences that matter.
    ahead, taken = (each - seen @ np.linalg.lstsq(seen, each, 1e-4)[0] for each in (ahead, taken))
    ahead, taken = (each / np.maximum(taken.std(axis=0), _LEAST_DEVIATION) for each in (ahead, taken))
    probes = np.unique(np.linspace(0, len(labels) - 1, _MOST_PROBES).astype(int))
    squares, found = np.square(seen).sum(axis=1), []
    for step in probes:
        distances = (squares - 2 * seen @ seen[step] + squares[step]) / seen.shape[1]
        nearest = np.minimum.reduceat(distances, stops - lengths)
        nearest[labels[step]] = np.inf
        others = np.argsort(nearest)[:_NEIGHBOURS]
        if nearest[others[-1]] > _NEAR**2:
            continue
        rows = [step, *(stops[i] - lengths[i] + distances[stops[i] - lengths[i] : stops[i]].argmin() for i in others)]
        if (sides := _sides(ahead[rows], taken[rows])) is not None and sides[0] != sides[1]:
            found.append(step)
    is_common = len(found) >= max(_FEWEST_FORKS, _FORKS_AN_EPISODE * len(lengths) * len(probes) / len(labels))
    return np.array(found if is_common else [], int)


def _sides(ahead: np.ndarray, taken: np.ndarray) -> np.ndarray | None:
    """Returns which of two distinct ways each row takes, now and in what follows, or None if there are not two."""
    centred = ahead - ahead.mean(axis=0)
    direction = np.linalg.svd(centred, full_matrices=False)[2][0]
    order = np.sort(places := centred @ direction)
    widest = np.diff(order).argmax()
    sides = places > order[widest]
    if min(sides.sum(), (~sides).sum()) < _FEWEST_ON_A_SIDE:
        return None
    gap, gap_now = (each[sides].mean() - each[~sides].mean() for each in (places, taken @ direction))
    spread = max(places[sides].std(), places[~sides].std())
    return sides if min(gap, gap_now) > _APART and gap > _DISTINCT * spread else None


def _standardized(rows: np.ndarray) -> np.ndarray:
    deviations = rows.std(axis=0, dtype="float64")
    return ((rows - rows.mean(axis=0, dtype="float64")) / np.where(deviations > 0, deviations, 1)).astype("float32")
