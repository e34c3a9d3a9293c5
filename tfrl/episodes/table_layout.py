"""Finding a table's header, its separator, its decimal mark and the columns that are wanted."""

import csv
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple, TextIO, TypeAlias

from tfrl.errors import InputError

Selector: TypeAlias = str | Sequence[str]
"""A name or a pattern, or several."""
LATEST_HEADER = 100
_SAMPLE_ROWS = 1000
_SEPARATORS = ",;\t"
_NUMBER = re.compile(r"[-+]?[.,]?\d")


class Header(NamedTuple):
    row: int
    """Counted from 1, as a spreadsheet does."""
    separator: str
    names: list[str]

    def find(self, selector: Selector) -> list[int]:
        """Returns the columns that the names or patterns match, or none unless each matches some."""
        found = [self._matches(pattern) for pattern in ([selector] if isinstance(selector, str) else selector)]
        return [*itertools.chain(*found)] if all(found) else []

    def _matches(self, pattern: str) -> list[int]:
        """Letter case and spaces do not count. Names that differ only in numbers are sorted by those."""
        regex = re.escape(_plain(pattern)).replace(r"\*", ".*").replace(r"\?", ".")
        names = {index: _plain(name) for index, name in enumerate(self.names)}
        columns = [index for index, name in names.items() if re.fullmatch(regex, name)]
        if len({re.sub(r"\d+", "", names[index]) for index in columns}) == 1:
            columns.sort(key=lambda index: list(map(int, re.findall(r"\d+", names[index]))))
        return columns


class Layout(NamedTuple):
    header: Header
    sample: list[list[str]]
    """The first rows below the header."""


def find_layout(file: TextIO, source: str, required: Sequence[tuple[str, Selector]]) -> Layout:
    """The header is the line that has all the required columns, each given with its keyword."""
    lines = list(itertools.islice(file, LATEST_HEADER + _SAMPLE_ROWS))
    header, nearest, most = None, None, (0, 0)
    for row, line in enumerate(lines[:LATEST_HEADER], 1):
        for separator in _SEPARATORS:
            candidate = Header(row, separator, _cells(line, separator))
            found = [columns for _, selector in required if (columns := candidate.find(selector))]
            if len(found) == len(required) and len(candidate.names) > 1 and _replaces(candidate, header):
                header = candidate
            if (score := (len(found), len(candidate.names))) > most:
                nearest, most = candidate, score
    if header is None:
        missing = [f"{name}={selector!r}" for name, selector in required if not (nearest and nearest.find(selector))]
        seen = f"Row {nearest.row} has {nearest.names[:30]}." if nearest else "It is empty."
        raise InputError(
            f"{source} has no header with columns for {' and '.join(missing) or 'observations and actions'}. {seen} "
            "Name the columns with those keywords. The file must be UTF-8, with commas, semicolons or tabs."
        )
    if lines[header.row - 1].count('"') % 2:
        raise InputError(f"{source} has a line break or an open quote in its header, row {header.row}. Remove it.")
    return Layout(header, [_cells(line, header.separator) for line in lines[header.row :]])


def find_decimal(layout: Layout, columns: Sequence[int], source: str) -> str:
    """Returns the decimal mark of the first rows, unless it might as well separate thousands."""
    cells = [
        (row, line[column])
        for row, line in enumerate(layout.sample, layout.header.row + 1)
        for column in columns
        if column < len(line) and _NUMBER.match(line[column])
    ]
    points, commas = ([(row, cell) for row, cell in cells if mark in cell] for mark in ".,")
    mark, marked = (",", commas) if len(commas) > len(points) else (".", points)
    in_doubt = mark == "," or layout.header.separator == ";"
    if marked and in_doubt and all(re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", cell) for _, cell in marked):
        raise InputError(
            f"{source} has {marked[0][1]!r} in row {marked[0][0]}, and every number like it has three digits after the "
            f"{mark!r}, which may separate thousands. If it is the decimal mark, give decimal={mark!r}."
        )
    return mark


def _replaces(candidate: Header, earlier: Header | None) -> bool:
    """A title may match the patterns too. But a row with numbers, or the same header again, is part of the table."""
    return earlier is None or not (
        any(map(_NUMBER.match, candidate.names)) or set(candidate.names) == set(earlier.names)
    )


def _plain(name: str) -> str:
    return "".join(name.split()).lstrip("#").casefold()  # NumPy's savetxt writes the header as a comment.


def _cells(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    except csv.Error:  # A cell too long for this module is no name, and no number.
        return []
