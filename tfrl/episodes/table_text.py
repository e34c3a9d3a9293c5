"""A table in a CSV or TSV file."""

import re
import warnings
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from tfrl.core import InputError
from tfrl.episodes.table_cells import CHUNK_ROWS
from tfrl.episodes.table_layout import Layout, Selector, find_decimal, find_layout, without_units

_FOOTER = re.compile(r"((grand )?totals?|sum|average|mean):?|```", re.IGNORECASE)


class TextTable:
    def __init__(self, path: Path) -> None:
        self._path, self.name = path, str(path)

    def layout(self, required: Sequence[tuple[str, Selector]]) -> Layout:
        with self._open() as file:
            return find_layout(file, self.name, required)

    def without_units(self, layout: Layout, columns: Sequence[int]) -> Layout:
        return without_units(layout, columns)

    def decimal(self, layout: Layout, columns: Sequence[int]) -> str:
        with self._open() as file:
            return find_decimal(layout, file, columns, self.name)

    def chunks(self, layout: Layout, numbers: Collection[int], texts: Collection[int], decimal: str) -> Iterator[Any]:
        # Where commas are both separators and decimal marks, pandas would take 1.250 for a fraction.
        as_text = [*numbers, *texts] if decimal == layout.header.separator else texts
        with self._open() as file:
            yield from _without_footer(_chunks(file, self.name, layout, as_text, decimal))

    def _open(self) -> TextIO:
        """Escaped bytes keep texts apart that differ only in a character of another encoding."""
        return self._path.open(encoding="utf-8-sig", errors="backslashreplace")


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
                chunksize=CHUNK_ROWS,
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
