"""Which of a table's rows follow each other: their order in time, gaps in it, and rows with empty cells."""

import contextlib
import warnings
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from tfrl.core import InputError, real_number
from tfrl.episodes.table_cells import EMPTY, Cells, Texts

EMPTY_CELLS = "refuse", "skip", "previous"
_USUAL_GAP = 1.5
"""In medians of the time between steps. One missing step makes 2."""
_IRREGULAR_GAP = 20
"""The same for steps at irregular times. Of events that come at random, one in a million waits longer."""
_FEW_GAPS, _USUAL_GAP_SHARE = 5, 0.05


def arranged(
    cells: Cells, time: int | None, label: int | None, ends: np.ndarray, carried: Collection[int], max_gap: Any
) -> tuple[Cells, np.ndarray]:
    """Returns the rows in order and without those that lack a cell, and after which of them steps are missing.

    Args:
        time: The column of the times.
        label: The column of the episodes' names.
        ends: Which rows, as they are now, are marked as the last of an episode.
        carried: The columns whose empty cells take the value from the row before.
    """
    cuts = np.zeros(len(cells.rows), bool)
    if time is not None:
        times = cells.numbers.pop(time) if time in cells.numbers else _seconds(cells, time)
        order = np.argsort(times, kind="stable")
        if label is None and ((np.diff(times) > 0) | ends[:-1]).all():  # The time may begin again in each episode.
            order = np.arange(len(times))
        if label is not None:
            order = order[np.argsort(pd.factorize(cells.texts[label].places[order])[0], kind="stable")]
        cells, ends = cells.taken(order), ends[order]
    if label is not None:
        ends = ends | np.append(np.diff(cells.texts[label].places) != 0, True)
    if time is not None:
        cuts = _gaps(cells, time, np.diff(times[order]), ends[:-1], max_gap)
    steps = np.arange(len(cuts))
    for column in carried:
        values = cells.numbers[column] if column in cells.numbers else cells.texts[column].places
        is_source = ~_is_empty(cells, column) | np.append(True, (ends | cuts)[:-1])
        values[:] = values[np.maximum.accumulate(np.where(is_source, steps, 0))]
    holes = {column: _is_empty(cells, column) for column in (*cells.numbers, *cells.texts)}
    is_kept = ~np.logical_or.reduce([*holes.values()])
    if is_kept.all():
        return cells, cuts
    if not is_kept.any():
        raise InputError(f"Every row of {cells.source} has an empty cell. Leave out any column that is never filled.")
    counts = {cells.header.names[column]: int(each.sum()) for column, each in holes.items() if each.any()}
    last = f" {lost:,} of those end an episode, so its outcome is lost." if (lost := (ends & ~is_kept).sum()) else ""
    warnings.warn(
        f"{(~is_kept).sum():,} of the {len(steps):,} rows of {cells.source} are left out, for these empty cells: "
        f"{counts}.{last} Where an empty cell stands for 0, fill that in.",
        stacklevel=1,
    )
    return cells.taken(steps[is_kept]), (cuts | ~np.append(is_kept[1:], True))[is_kept]


def _is_empty(cells: Cells, column: int) -> np.ndarray:
    return np.isnan(cells.numbers[column]) if column in cells.numbers else cells.texts[column].places == EMPTY


def _gaps(cells: Cells, time: int, intervals: np.ndarray, ends: np.ndarray, max_gap: Any) -> np.ndarray:
    if len(twice := np.flatnonzero((intervals == 0) & ~ends)):
        raise InputError(
            f"In {cells.source}, rows {cells.rows[twice[0]]} and {cells.rows[twice[0] + 1]} have the same "
            f"{cells.header.names[time]!r}. Delete a repeated row, give local times their offset from UTC, or tell "
            "several machines apart with episode_column."
        )
    if max_gap is not None:
        return np.append((intervals > real_number("max_gap", max_gap)) & ~ends, False)
    if ends.all():
        return np.zeros(len(ends) + 1, bool)
    within, many = intervals[~ends], max(_FEW_GAPS, _USUAL_GAP_SHARE * (len(ends) + 1))
    limit = _USUAL_GAP * np.median(within)
    ticks = within / np.quantile(within, 0.25, method="lower")
    is_on_a_clock = np.mean(abs(ticks - np.maximum(ticks.round(), 1)) < 0.25) > 0.75
    if (within > limit).sum() > many and not is_on_a_clock:
        limit = _IRREGULAR_GAP * np.median(within)
    cuts = np.append((intervals > limit) & ~ends, False)
    if cuts.sum() > many:
        warnings.warn(
            f"{cuts.sum():,} of the {len(cuts):,} rows of {cells.source} are followed by a gap of over {limit:g}, "
            "which truncates the episode. max_gap sets that limit.",
            stacklevel=1,
        )
    return cuts


def _seconds(cells: Cells, column: int) -> np.ndarray:
    """Takes ISO 8601, or another format if only one order of day and month fits every row."""
    texts: Texts = cells.texts.pop(column)
    with warnings.catch_warnings(action="ignore"):
        first = texts.distinct[0]
        guesses, dates = (
            {guess_datetime_format(text, dayfirst=each) for each in (False, True)} - {None}
            for text in (first, first.partition(" ")[0])
        )
    guesses |= {f"{date} %I:%M{seconds} %p" for date in dates for seconds in ("", ":%S")}  # pandas guesses no PM.
    readings = []
    for spelling in ("ISO8601", *sorted(guesses)):
        with contextlib.suppress(ValueError):
            times = pd.to_datetime(texts.distinct, format=spelling, utc=True)
            readings.append((times - times[0]).total_seconds().to_numpy()[texts.places])
            if spelling == "ISO8601":
                break
    name = cells.header.names[column]
    if not readings or np.isnan(readings[0]).any():
        raise InputError(f"In {cells.source}, not all of {name!r} are times. Write them like 2025-01-31 14:00:00.")
    if not np.array_equal(readings[0], readings[-1]):
        raise InputError(
            f"In {cells.source}, {name!r} has dates like {texts.distinct[0]!r}, whose day may come first or second. "
            "Write them like 2025-01-31 14:00:00."
        )
    return readings[0]
