"""Reading the cells below a table's header."""

import re
import warnings
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple, TextIO

import numpy as np
import pandas as pd

from tfrl.episodes.numerals import TRUTHS, to_number
from tfrl.episodes.table_layout import Header, Layout
from tfrl.errors import InputError

_CHUNK_ROWS = 50_000
_FOOTER = re.compile(r"((grand )?totals?|sum|average|mean):?|```", re.IGNORECASE)


class Texts(NamedTuple):
    distinct: list[str]
    """In the order in which they first appear."""
    places: np.ndarray
    """For each row, where in `distinct` its text is."""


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


def read_cells(
    file: TextIO,
    source: str,
    layout: Layout,
    decimal: str,
    *,
    numbers: Collection[int],
    texts: Collection[int],
    optional: Collection[int],
) -> Cells:
    """Reads in chunks, so that only the wanted cells of a large file are held. `optional` are some of `numbers`."""
    header, rows, faults = layout.header, [], dict[int, InputError]()
    parts: dict[int, list[np.ndarray]] = {column: [] for column in (*numbers, *texts)}
    codes: dict[int, dict[str, int]] = {column: {} for column in texts}
    # Where commas are both separators and decimal marks, pandas would take 1.250 for a fraction.
    as_text = parts if decimal == header.separator else texts
    for chunk in _without_footer(_chunks(file, source, layout, as_text, decimal)):
        rows.append(chunk.index.to_numpy())
        for column in numbers:
            try:
                parts[column].append(_numbers(chunk[column], source, header, decimal))
            except InputError as error:
                if column not in optional:
                    raise
                faults.setdefault(column, error)
        for column, known in codes.items():
            _check(chunk[column], chunk[column].notna(), source, header, "be filled in")
            places, distinct = pd.factorize(chunk[column].str.normalize("NFC").str.replace("\u00a0", " "))
            parts[column].append(np.array([known.setdefault(text, len(known)) for text in distinct], int)[places])
    if not sum(map(len, rows)):
        raise InputError(f"{source} has no rows below its header. Give one row for each step.")
    return Cells(
        source,
        header,
        np.concatenate(rows),
        {column: np.concatenate(parts.pop(column)) for column in numbers if column not in faults},
        {column: Texts(list(known), np.concatenate(parts.pop(column))) for column, known in codes.items()},
        faults,
    )


def _without_footer(chunks: Iterator[Any]) -> Iterator[Any]:
    """Drops a last row that starts with a word such as "Total", unless other rows have that word there too."""
    last = None
    for chunk in (chunk for chunk in chunks if len(chunk)):
        if last is not None:
            yield last
        before, last = last, chunk
    if last is not None:
        column = last.iloc[-1].first_valid_index()
        word = last[column].iloc[-1]
        count = sum((each[column] == word).sum() for each in (before, last) if each is not None)
        yield last.iloc[:-1] if count == 1 and _FOOTER.fullmatch(str(word)) else last


def _chunks(file: TextIO, source: str, layout: Layout, as_text: Collection[int], decimal: str) -> Iterator[Any]:
    """Yields frames without blank rows, whose index is the row's number in the file."""
    header, above = layout.header, layout.header.row + layout.units
    for _ in range(above):
        file.readline()
    spare = len(header.names)  # A column for a separator at the end of a line.
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            for chunk in pd.read_csv(
                file,
                sep=header.separator,
                decimal="." if decimal == header.separator else decimal,
                names=range(spare + 1),
                index_col=False,
                dtype=dict.fromkeys(as_text, str),
                skipinitialspace=True,
                skip_blank_lines=False,
                keep_default_na=False,
                na_values=[""],
                chunksize=_CHUNK_ROWS,
                low_memory=False,
            ):
                chunk.index += above + 1
                for column in chunk.select_dtypes("str"):
                    chunk[column] = chunk[column].str.strip().replace("", None)
                    # A note may have line breaks, but not whole rows.
                    broken = chunk[column][chunk[column].str.contains("\n", regex=False, na=False)]
                    if len(joined := broken.index[broken.str.count(header.separator) >= spare - 1]):
                        raise pd.errors.ParserError(f"a quote in row {joined[0]} runs on into later rows")
                if len(long := chunk.index[chunk[spare].notna()]):
                    raise pd.errors.ParserError(f"row {long[0]} has more")
                yield chunk.dropna(how="all")
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise InputError(
            f"{source} does not have the header's {spare} cells in every row. Close any open quote, and if commas "
            f"separate cells, use decimal points. Below row {above}, the reader found: {str(error).strip()}"
        ) from None


def _numbers(cells: Any, source: str, header: Header, decimal: str) -> np.ndarray:
    if pd.api.types.is_numeric_dtype(cells):
        numbers = cells.to_numpy("float64", na_value=np.nan)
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
    _check(cells, np.isfinite(numbers), source, header, f"be a finite number, with {decimal!r} as its decimal mark")
    return numbers


def _check(cells: Any, good: Any, source: str, header: Header, rule: str) -> None:
    if not good.all():
        row = cells.index[np.argmin(good)]
        found = "is empty" if pd.isna(cells[row]) else f"is {str(cells[row])!r}"
        raise InputError(
            f"In {source}, row {row}, column {header.names[cells.name]!r} {found}, but must {rule}. "
            "Correct the cell, or delete the row. Only an action may be words, which action_words can list."
        )
