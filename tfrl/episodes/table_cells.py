"""Reading the cells below a table's header."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TextIO

import numpy as np
import pandas as pd

from tfrl.episodes.table_layout import Header
from tfrl.errors import InputError

_CHUNK_ROWS = 50_000
_WORDS = {"true": "1", "false": "0", "yes": "1", "no": "0"}


class Cells(NamedTuple):
    rows: np.ndarray
    """The number in the file of each row that is not blank."""
    numbers: dict[int, np.ndarray]
    labels: np.ndarray | None
    """A number for each distinct text in the label column."""


def read_cells(
    file: TextIO, source: str, header: Header, columns: Sequence[int], label: int | None, decimal: str
) -> Cells:
    """Reads in chunks, so that only the wanted numbers of a large file are held."""
    parts: list[list[np.ndarray]] = []
    codes: dict[str, int] = {}
    for chunk in _chunks(file, source, header, label, decimal):
        part = [chunk.index.to_numpy(), *(_numbers(chunk[column], source, header, decimal) for column in columns)]
        if label is not None:
            _check(chunk[label], chunk[label].notna(), source, header, "name an episode")
            places, texts = pd.factorize(chunk[label].str.casefold())
            part.append(np.array([codes.setdefault(text, len(codes)) for text in texts], int)[places])
        parts.append(part)
    if not sum(len(part[0]) for part in parts):
        raise InputError(f"{source} has no rows below its header. Give one row for each step.")
    rows, *rest = map(np.concatenate, zip(*parts, strict=True))
    return Cells(rows, dict(zip(columns, rest, strict=False)), None if label is None else rest[-1])


def _chunks(file: TextIO, source: str, header: Header, label: int | None, decimal: str) -> Iterator[Any]:
    """Yields frames without blank rows, whose index is the row's number in the file."""
    for _ in range(header.row):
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
                dtype=None if label is None else {label: str},
                skipinitialspace=True,
                skip_blank_lines=False,
                keep_default_na=False,
                na_values=[""],
                chunksize=_CHUNK_ROWS,
                low_memory=False,
            ):
                chunk.index += header.row + 1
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
            f"separate cells, use decimal points. Below row {header.row}, the reader found: {str(error).strip()}"
        ) from None


def _numbers(cells: Any, source: str, header: Header, decimal: str) -> np.ndarray:
    values = cells
    if not pd.api.types.is_numeric_dtype(cells):
        text = cells.astype(str).str.casefold().str.replace("−", "-")
        if text.dropna().isin([*_WORDS, *_WORDS.values()]).all():  # Only in a column of flags.
            text = text.replace(_WORDS)
        if decimal == ",":  # A point is then no part of a number.
            text = text.str.replace(".", "?").str.replace(",", ".")
        values = pd.to_numeric(text, errors="coerce")
    numbers = values.to_numpy("float64", na_value=np.nan)
    _check(cells, np.isfinite(numbers), source, header, f"be a finite number, with {decimal!r} as its decimal mark")
    return numbers


def _check(cells: Any, good: Any, source: str, header: Header, rule: str) -> None:
    if not good.all():
        row = cells.index[np.argmin(good)]
        found = "is empty" if pd.isna(cells[row]) else f"is {str(cells[row])!r}"
        raise InputError(
            f"In {source}, row {row}, column {header.names[cells.name]!r} {found}, but must {rule}. "
            "Correct the cell, or delete the row. A choice must be written as its number."
        )
