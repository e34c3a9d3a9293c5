"""Reading the cells below a table's header."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfrl.core import InputError
from tfrl.episodes.numerals import MISSING, TRUTHS, to_number
from tfrl.episodes.table_layout import Header

CHUNK_ROWS = 50_000
EMPTY = -1


class Texts(NamedTuple):
    distinct: list[str]
    """In the order in which they first appear."""
    places: np.ndarray
    """For each row, where in `distinct` its text is, or `EMPTY`."""


class Cells(NamedTuple):
    source: str
    header: Header
    rows: np.ndarray
    """The number in the file of each row that is not blank."""
    numbers: dict[int, np.ndarray]
    texts: dict[int, Texts]
    faults: dict[int, InputError]
    """For each optional column that does not hold numbers, why not."""

    def error(self, step: Any, column: int, found: str, rule: str) -> InputError:
        name = self.header.names[column]
        return InputError(f"In {self.source}, row {self.rows[step]}, column {name!r} is {found}, but must {rule}.")

    def taken(self, steps: np.ndarray) -> "Cells":
        """Returns these rows in this order. The columns of numbers move to the result, to spare the memory."""
        numbers = {column: self.numbers.pop(column)[steps] for column in list(self.numbers)}
        texts = {}
        for column, (distinct, places) in self.texts.items():
            new, old = pd.factorize(pd.Series(places[steps]).where(lambda each: each != EMPTY))
            texts[column] = Texts([distinct[int(place)] for place in old], new)
        return self._replace(rows=self.rows[steps], numbers=numbers, texts=texts)


class Columns(NamedTuple):
    """Which columns are read, and how. The last two are some of the others."""

    numbers: Collection[int]
    texts: Collection[int]
    optional: Collection[int]
    may_be_empty: Collection[int]


def read_cells(chunks: Iterable[Any], source: str, header: Header, decimal: str, columns: Columns) -> Cells:
    """Takes frames whose index is the row's number, so that only the wanted cells of a large table are held."""
    rows, faults = [], dict[int, InputError]()
    parts: dict[int, list[np.ndarray]] = {column: [] for column in (*columns.numbers, *columns.texts)}
    codes: dict[int, dict[str, int]] = {column: {} for column in columns.texts}
    for chunk in chunks:
        rows.append(chunk.index.to_numpy())
        for column in columns.numbers:
            try:
                parts[column].append(_numbers(chunk[column], source, header, decimal, column in columns.may_be_empty))
            except InputError as error:
                if column not in columns.optional:
                    raise
                faults.setdefault(column, error)
        for column, known in codes.items():
            if column not in columns.may_be_empty:
                _check(chunk[column], chunk[column].notna(), source, header, "be filled in")
            places, distinct = pd.factorize(chunk[column])
            spelled = distinct.astype(str).str.normalize("NFC").str.replace("\u00a0", " ").str.strip()
            numbers = [
                EMPTY
                if column in columns.may_be_empty and MISSING.fullmatch(text)
                else known.setdefault(text, len(known))
                for text in spelled
            ]
            parts[column].append(np.array([*numbers, EMPTY])[places])
    if not sum(map(len, rows)):
        raise InputError(f"{source} has no rows below its header. Give one row for each step.")
    return Cells(
        source,
        header,
        np.concatenate(rows),
        {column: np.concatenate(parts.pop(column)) for column in columns.numbers if column not in faults},
        {column: Texts(list(known), np.concatenate(parts.pop(column))) for column, known in codes.items()},
        faults,
    )


def _numbers(cells: Any, source: str, header: Header, decimal: str, may_be_empty: bool) -> np.ndarray:
    if pd.api.types.is_numeric_dtype(cells):
        numbers = cells.to_numpy("float64", na_value=np.nan)
        is_empty = np.isnan(numbers)
    else:
        places, distinct = pd.factorize(cells.astype(str).str.casefold())
        texts = distinct.tolist()
        truths = TRUTHS if {*texts} <= {*TRUTHS, "0", "1"} else {}  # Only in a column of flags.
        values = np.array([truths[text] if text in truths else to_number(text, decimal) for text in texts], "float64")
        if decimal == header.separator:  # There a quoted decimal comma may stand beside a bare decimal point.
            values = np.where(
                np.isnan(values), [to_number(text, ".") if "," not in text else np.nan for text in texts], values
            )
        numbers = np.append(values, np.nan)[places]  # The place of an empty cell is -1.
        is_empty = np.array([*(bool(MISSING.fullmatch(text)) for text in texts), True])[places]
    good = np.isfinite(numbers) | (is_empty & may_be_empty)
    _check(cells, good, source, header, f"be a finite number, with {decimal!r} as its decimal mark")
    return numbers


def _check(cells: Any, good: Any, source: str, header: Header, rule: str) -> None:
    if not good.all():
        row = cells.index[np.argmin(good)]
        found = "is empty" if pd.isna(cells[row]) else f"is {str(cells[row])!r}"
        advice = "A column is read as words if most of it is, or if action_words or observation_words lists them."
        if pd.isna(cells[row]) or MISSING.fullmatch(str(cells[row])):
            advice = 'For holes in observations, actions or rewards, give empty_cells="skip" or "previous".'
        raise InputError(
            f"In {source}, row {row}, column {header.names[cells.name]!r} {found}, but must {rule}. "
            f"Correct the cell, or delete the row. {advice}"
        )
