"""The columns of a table that hold its rewards, and say where its episodes end."""

import warnings
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from tfrl.episodes import spellings
from tfrl.episodes.table_cells import Cells
from tfrl.episodes.table_layout import Header
from tfrl.errors import InputError

_KEYWORDS = {
    "episodes": "episode_column",
    "terminations": "termination_column",
    "truncations": "truncation_column",
    "rewards": "reward_column",
    "costs": "cost_column",
    "probabilities": "probability_column",
    "times": "time_column",
}
AMOUNTS = "rewards", "costs", "probabilities", "log_probs"
_IN_PLACE_OF = {"costs": "rewards", "log_probs": "probabilities"}
_USUAL = {"episodes": "episode", "terminations": "terminated", "truncations": "truncated"}


class Marks(NamedTuple):
    columns: dict[str, int]
    """For each field of `spellings.SPELLINGS` that the table has."""
    optional: set[int]
    """Those whose name may mean something else. They are left out if their cells do not fit."""


def find_marks(header: Header, given: dict[str, Any], taken: Collection[int], source: str) -> Marks:
    """Finds the columns that the caller named, and the others by their spellings among those not `taken`."""
    columns, optional = {}, set()
    for field, keyword in _KEYWORDS.items():
        if keyword in given:
            found = header.find(given[keyword]) if isinstance(given[keyword], str) else []
            if len(found) != 1:
                raise InputError(
                    f"{keyword} is {given[keyword]!r}, but must match exactly one of the columns {header.names[:30]}."
                )
            columns[field] = found[0]
    for field in "episodes", *spellings.FLAGS[:2], "rewards", *spellings.FLAGS[2:], *AMOUNTS[1:]:
        if columns.keys() & {field, _IN_PLACE_OF.get(field)}:
            continue
        usual = header.find(_USUAL[field]) if field in _USUAL else []
        if len(usual) > 1:
            raise InputError(f"{source} has the column {_USUAL[field]!r} twice. Rename one of them.")
        used = {*taken, *columns.values()}
        found = [each for each in spellings.named(field, header.names) if each in usual or each not in used]
        spellings.warn_of_several(source, [header.names[column] for column in found])
        if found:
            columns[field] = found[0]
            is_only_end = field == "dones" and "terminations" not in columns
            if found[0] not in usual and not is_only_end:
                optional.add(found[0])
    return Marks(columns, optional)


def marked_ends(marks: Marks, cells: Cells) -> np.ndarray:
    """Returns which rows a flag marks as the last of an episode, before the flags have been checked."""
    columns = [marks.columns.get(field) for field in ("terminations", "truncations", "dones")]
    flags = [cells.numbers[column] == 1 for column in columns if column in cells.numbers]
    if (starts := cells.numbers.get(marks.columns.get("episode_starts", -1))) is not None:
        flags.append(np.append(starts[1:] == 1, False))
    return np.logical_or.reduce([np.zeros(len(cells.rows), bool), *flags])


def read_marks(marks: Marks, cells: Cells, cuts: np.ndarray) -> dict[str, np.ndarray | None]:
    """Returns the rewards, the log-probabilities, the terminations, and the truncations with the `cuts` among them."""
    values = {}
    for field, column in marks.columns.items():
        try:
            if column in cells.faults:
                raise cells.faults[column]
            if field == "probabilities" and len(bad := np.flatnonzero(cells.numbers[column] <= 0)):
                raise cells.error(bad[0], column, f"{cells.numbers[column][bad[0]]:g}", "be above 0")
            if field in AMOUNTS:
                values[field] = cells.numbers[column]
            elif field in spellings.FLAGS:
                values[field] = _flags(cells, column, is_optional=column in marks.optional)
        except InputError as error:
            if column not in marks.optional:
                raise
            name = cells.header.names[column]
            warnings.warn(f"The column {name!r} is not read as {field.replace('_', ' ')}. {error}", stacklevel=1)
    terminations, truncations = spellings.ends(values, len(cells.rows))
    if "episodes" in marks.columns:
        last, flagged = _label_ends(cells, marks.columns["episodes"]), terminations | truncations
        if len(twice := np.flatnonzero(flagged[:-1] & flagged[1:] & ~last[:-1])):
            raise InputError(
                f"In {cells.source}, row {cells.rows[twice[0]]} and the next both end the same episode. "
                "Mark only an episode's last row as terminated or truncated."
            )
        truncations |= last & ~terminations
    flags = {"terminations": terminations, "truncations": truncations | (cuts & ~terminations)}
    return spellings.outcomes(values) | flags


def _flags(cells: Cells, column: int, *, is_optional: bool) -> np.ndarray:
    values = cells.numbers[column]
    if len(bad := np.flatnonzero((values != 0) & (values != 1))):
        raise cells.error(bad[0], column, f"{values[bad[0]]:g}", "be true or false")
    if is_optional and len(values) > 1 and values.all():  # Such as a timeout of one second.
        raise InputError("It is 1 in every row.")
    return values == 1


def _label_ends(cells: Cells, column: int) -> np.ndarray:
    """Labels are numbered as they first appear, so a lower one has been seen before."""
    changes = np.diff(cells.texts[column].places)
    if len(back := np.flatnonzero(changes < 0)):
        raise InputError(
            f"In {cells.source}, row {cells.rows[back[0] + 1]} returns to an episode that had ended. Sort the rows by "
            "episode and step, and give each episode a name of its own, always in the same letter case."
        )
    return np.append(changes > 0, True)
