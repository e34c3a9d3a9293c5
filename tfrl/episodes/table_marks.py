"""The columns of a table that hold its rewards, and say where its episodes end."""

import re
import warnings
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from tfrl.core import InputError
from tfrl.episodes import spellings
from tfrl.episodes.numerals import MISSING, TRUTHS
from tfrl.episodes.table_cells import Cells
from tfrl.episodes.table_layout import Layout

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
_MAY_BE_1 = "terminal", "timeout"
"""Such as terminal number 1, or a timeout of one second."""
_FLAG = re.compile(r"[01]([.,]0*)?")


class Marks(NamedTuple):
    columns: dict[str, int]
    """For each field of `spellings.SPELLINGS` that the table has."""
    optional: set[int]
    """Those that only their names point to, which may mean something else."""
    twins: dict[int, str]
    """The field of each further column that has a name of it."""


def find_marks(layout: Layout, given: dict[str, Any], taken: Collection[int], source: str) -> Marks:
    """Finds the columns that the caller named, and the others by their spellings among those not `taken`."""
    header, columns, optional, twins = layout.header, {}, set(), {}
    ignored = given.get("ignored_columns", ())
    if not isinstance(ignored, str | list | tuple) or not all(isinstance(name, str) for name in ignored):
        raise InputError(f"ignored_columns is {ignored!r}, but must be a column's name, a pattern or a list.")
    ignored = {column for name in ([ignored] if isinstance(ignored, str) else ignored) for column in header.find(name)}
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
        is_only_end = field == "dones" and "terminations" not in columns
        for column in (each for each in found if each not in ignored):
            is_sure = field == "episodes" or column in usual or is_only_end
            if not is_sure and _means_something_else(layout, column, field):
                name, cell = header.names[column], layout.cells([column])[-1]
                warnings.warn(f"The column {name!r} is not read as {_spoken(field)}: it holds {cell!r}.", stacklevel=1)
                continue
            if columns.setdefault(field, column) != column:
                twins[column] = field
            if not is_sure:
                optional.add(column)
    return Marks(columns, optional, twins)


def _means_something_else(layout: Layout, column: int, field: str) -> bool:
    """Whether most of the first rows have what cannot be such a field, and none has what can.

    An amount has digits, and a flag cannot be a larger number or a time. Words in a flag's place may well be ends.
    """
    cells = [cell for cell in layout.cells([column]) if not MISSING.fullmatch(cell)]
    if field in AMOUNTS:
        others, fits = cells, any(re.search(r"\d", cell) or cell.casefold() in TRUTHS for cell in cells)
    else:
        others, fits = [cell for cell in cells if cell[0].isdigit()], any(map(_FLAG.fullmatch, cells))
    return not fits and 2 * len(others) > sum(map(any, layout.sample))


def _spoken(field: str) -> str:
    return field.replace("_", " ")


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
            values[field] = _values(marks, cells, field, column)
        except InputError as error:
            if column not in marks.optional or field in AMOUNTS[:2] or field in spellings.FLAGS:
                raise
            # Without the probabilities an estimate takes another method, and says so.
            name = cells.header.names[column]
            warnings.warn(f"The column {name!r} is not read as {_spoken(field)}. {error}", stacklevel=1)
    for column, field in marks.twins.items():
        if field in values and not np.array_equal(values[field], _values(marks, cells, field, column)):
            first, second = (cells.header.names[each] for each in (marks.columns[field], column))
            raise InputError(
                f"{cells.source} has both {first!r} and {second!r}, and they differ. Give the one that does not hold "
                f"the {_spoken(field)} as ignored_columns."
            )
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


def _values(marks: Marks, cells: Cells, field: str, column: int) -> Any:
    """Returns a column's checked amounts or flags, or the numbers of its labels."""
    if field in ("episodes", "times"):
        return cells.texts[column].places if field == "episodes" else None
    name, is_optional = cells.header.names[column], column in marks.optional
    try:
        if column in cells.faults:
            raise cells.faults[column]
        values = cells.numbers[column]
        if field == "probabilities" and len(bad := np.flatnonzero(values <= 0)):
            raise cells.error(bad[0], column, f"{values[bad[0]]:g}", "be above 0")
        if field in AMOUNTS:
            return values
        if len(bad := np.flatnonzero((values != 0) & (values != 1))):
            raise cells.error(bad[0], column, f"{values[bad[0]]:g}", "be true or false")
        if is_optional and name.casefold() in _MAY_BE_1 and len(values) > 1 and values.all():
            raise InputError(
                f"In {cells.source}, {name!r} is 1 in every row. If each is an episode, give it as {_KEYWORDS[field]}."
            )
        return values == 1
    except InputError as error:
        advice = f" If {name!r} does not hold the {_spoken(field)}, give it as ignored_columns." * is_optional
        raise InputError(f"{error}{advice}") from None


def _label_ends(cells: Cells, column: int) -> np.ndarray:
    """Labels are numbered as they first appear, so a lower one has been seen before."""
    changes = np.diff(cells.texts[column].places)
    if len(back := np.flatnonzero(changes < 0)):
        raise InputError(
            f"In {cells.source}, row {cells.rows[back[0] + 1]} returns to an episode that had ended. Sort the rows by "
            "episode and step, and give each episode a name of its own, always in the same letter case."
        )
    return np.append(changes > 0, True)
