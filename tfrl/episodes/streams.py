"""A log that is too large for memory, as a `tf.data.Dataset` or a Keras `PyDataset`, read in parts."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tfrl.core import InputError, Spaces
from tfrl.core.nests import leaves_of, map_nest
from tfrl.core.text import as_strings, is_text
from tfrl.episodes.episodes import Episodes, as_episodes
from tfrl.episodes.loading import is_frame, is_stream

PART_STEPS, _PART_BYTES = 100_000, 2**26
"""Batches are joined until they have either."""
_FIELDS = "observations", "actions", "rewards", "terminations", "truncations", "log_probs"
_INFINITE = -1


def parts_of(source: Any, spaces: Spaces | None = None, *, one_step: bool = False) -> Iterator[Episodes]:
    """Makes one pass over a stream, in parts that are read as `as_episodes` does. Any other source is one part."""
    for part in map(_joined, _groups(source)) if is_stream(source) else [source]:
        yield as_episodes(part, spaces, one_step=one_step)


def _groups(source: Any) -> Iterator[list[Any]]:
    """Yields the batches of each part. The rest joins the last one, since a short part would count as much."""
    full: list[Any] = []
    filling: list[Any] = []
    steps = size = 0
    for batch in map(_checked, _batches(source)):
        filling.append(batch)
        leaves = leaves_of(batch) if isinstance(batch, dict) else [batch]
        steps, size = steps + len(leaves[0]), size + sum(getattr(leaf, "nbytes", 0) for leaf in leaves)
        if steps >= PART_STEPS or size >= _PART_BYTES:
            if full:
                yield full
            full, filling, steps, size = filling, [], 0, 0
    if not full + filling:
        raise InputError("The dataset is empty. It must give all its batches again each time that it is read.")
    yield full + filling


def _batches(source: Any) -> Iterator[Any]:
    is_keras = hasattr(source, "num_batches")
    if source.num_batches is None if is_keras else source.cardinality() == _INFINITE:
        raise InputError("The dataset never ends, but an epoch is one pass over it. Leave out repeat, or use take.")
    if is_keras:
        source.on_epoch_begin()
        yield from map(source.__getitem__, range(source.num_batches))
        source.on_epoch_end()
    else:
        yield from source.as_numpy_iterator()


def _checked(batch: Any) -> Any:
    """Returns episodes and data frames as they are, and any other batch as a dict of arrays."""
    if isinstance(batch, Episodes) or is_frame(batch):
        return batch
    if isinstance(batch, tuple | list) and 2 <= len(batch) <= len(_FIELDS):
        batch = dict(zip(_FIELDS, batch, strict=False))
    if not isinstance(batch, Mapping):
        raise InputError(
            f"The dataset gives a {type(batch).__name__}, but must give batches of (observations, actions, rewards), "
            "dicts of columns, data frames or tfrl.Episodes."
        )
    arrays = map_nest(np.asarray, dict(batch))
    if any(not leaf.ndim for leaf in leaves_of(arrays)):
        raise InputError("The dataset gives single steps, but must give batches of them. Use dataset.batch(1024).")
    return arrays


def _joined(batches: list[Any]) -> Any:
    """Joins batches in their order, so an episode may go on from one to the next, unless they are `Episodes`."""
    if isinstance(batches[0], Episodes):
        return Episodes.concatenate(batches)
    import pandas as pd  # Not at the top: it takes a second to load.

    if not isinstance(batches[0], dict):
        frames = [each if isinstance(each, pd.DataFrame) else pd.DataFrame.from_arrow(each) for each in batches]
        return pd.concat(frames)
    arrays = map_nest(lambda *leaves: np.concatenate(leaves), *batches)
    if {"observations", "actions"} <= arrays.keys() <= {*_FIELDS, "final_observations"}:
        return Episodes(**arrays)
    return pd.DataFrame({name: _as_cells(column) for name, column in arrays.items()})


def _as_cells(column: np.ndarray) -> Any:
    """Returns a column as pandas takes it. TensorFlow's strings are bytes."""
    column = as_strings(column) if is_text(column) else column
    return column if column.ndim == 1 else list(column)
