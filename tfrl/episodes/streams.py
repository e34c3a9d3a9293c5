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


def parts_of(source: Any, spaces: Spaces | None = None) -> Iterator[Episodes]:
    """Makes one pass over a stream. Any other source of episodes is one part."""
    if not is_stream(source):
        yield as_episodes(source, spaces)
        return
    batches: list[Any] = []
    steps = size = count = 0
    for count, batch in enumerate(map(_checked, _batches(source)), 1):  # noqa: B007
        batches.append(batch)
        if isinstance(batch, dict):
            steps, size = steps + len(leaves_of(batch)[0]), size + sum(leaf.nbytes for leaf in leaves_of(batch))
        else:
            steps += len(batch)
        if steps >= PART_STEPS or size >= _PART_BYTES:
            part, batches, steps, size = _joined(batches, spaces), [], 0, 0
            yield part
    if not count:
        raise InputError("The dataset is empty. It must give all its batches again each time that it is read.")
    if batches:
        yield _joined(batches, spaces)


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


def _joined(batches: list[Any], spaces: Spaces | None) -> Episodes:
    """Joins batches in their order, so an episode may go on from one to the next, unless they are `Episodes`."""
    if isinstance(batches[0], Episodes):
        return as_episodes(Episodes.concatenate(batches), spaces)
    import pandas as pd  # Not at the top: it takes a second to load.

    if not isinstance(batches[0], dict):
        frames = [each if isinstance(each, pd.DataFrame) else pd.DataFrame.from_arrow(each) for each in batches]
        return as_episodes(pd.concat(frames), spaces)
    arrays = map_nest(lambda *leaves: np.concatenate(leaves), *batches)
    if {"observations", "actions"} <= arrays.keys() <= {*_FIELDS, "final_observations"}:
        return as_episodes(Episodes(**arrays), spaces)
    columns = {name: _as_cells(column) for name, column in arrays.items()}
    return as_episodes(pd.DataFrame(columns), spaces)


def _as_cells(column: np.ndarray) -> Any:
    """Returns a column as pandas takes it. TensorFlow's strings are bytes."""
    column = as_strings(column) if is_text(column) else column
    return column if column.ndim == 1 else list(column)
