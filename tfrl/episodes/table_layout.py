"""Finding a table's header, its separator, its decimal mark and the columns that are wanted."""

import collections
import csv
import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TextIO, TypeAlias

from tfrl.core import InputError
from tfrl.episodes import spellings
from tfrl.episodes.numerals import EITHER_WAY, MISSING, TRUTHS, marks_of

Selector: TypeAlias = str | Sequence[str]
"""A name or a pattern, or several."""
LATEST_HEADER = 100
UNDECODED = re.compile(r"\\x[89a-f][0-9a-f]")
"""A byte that is not UTF-8, as it is escaped in the text."""
SAMPLE_ROWS = 1000
_MOST_UNIT_ROWS = 3
_OTHER_PATTERNS = {"obs*": "states*", "action*": "acts*"}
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
        if selector == "action*":
            odds = [each for field in ("probabilities", "log_probs") for each in spellings.named(field, self.names)]
            found = [[column for column in found[0] if column not in odds]]
        if isinstance(selector, str) and selector in _OTHER_PATTERNS and not all(found):
            return self._matches(_OTHER_PATTERNS[selector])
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
    """The first rows below the header and its units."""
    units: int = 0
    """How many rows lie between the header and the sample."""

    def cells(self, columns: Iterable[int]) -> list[str]:
        """Returns the sample's cells in these columns that are not empty."""
        return [line[column] for column in columns for line in self.sample if column < len(line) and line[column]]


def find_layout(file: TextIO, source: str, required: Sequence[tuple[str, Selector]]) -> Layout:
    """The header is the line that has all the required columns, each given with its keyword."""
    lines = list(itertools.islice(file, LATEST_HEADER + SAMPLE_ROWS))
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


def without_units(layout: Layout, columns: Sequence[int]) -> Layout:
    """Skips the rows of units under the header. A first step with a damaged cell is none, and is left to be refused."""
    filled = [place for place, line in enumerate(layout.sample) if any(line)]
    skipped = 0
    for place in filled[:-1][:_MOST_UNIT_ROWS]:
        if not _is_units(layout.sample[place], layout._replace(sample=layout.sample[place + 1 :]), columns):
            break
        skipped = place + 1
    return Layout(layout.header, layout.sample[skipped:], skipped)


def find_decimal(layout: Layout, file: TextIO, columns: Sequence[int], source: str) -> str:
    """Returns the mark that fits most numbers in the first rows. If those leave it open, the later rows decide."""
    separator, doubtful = layout.header.separator, dict[str, tuple[int, str]]()
    votes = collections.Counter[str]()
    file.seek(0)
    rest = itertools.islice(file, layout.header.row + layout.units + len(layout.sample), None)
    later = (
        _cells(line, separator) if re.search('[."]' if separator == "," else "[.,]", line) else [] for line in rest
    )
    for count, line in enumerate(itertools.chain(layout.sample, later), 1):
        for cell in (line[column] for column in columns if column < len(line)):
            if EITHER_WAY.fullmatch(cell):
                doubtful.setdefault(cell[-4], (layout.header.row + layout.units + count, cell))
            elif ("." in cell or "," in cell) and len(marks := marks_of(cell)) == 1:
                votes.update(marks)
        if votes and count >= len(layout.sample):
            break
    if votes:
        return "," if votes[","] > votes["."] else "."
    if (mark := "," if "," in doubtful else ".") in doubtful and (mark == "," or separator == ";"):
        row, cell = doubtful[mark]
        raise InputError(
            f"{source} has {cell!r} in row {row}, and every number like it has three digits after the {mark!r}, which "
            f"may separate thousands. If it is the decimal mark, give decimal={mark!r}, and if not, "
            f"decimal={'.,'.replace(mark, '')!r}."
        )
    return "."


def _is_units(line: list[str], below: Layout, columns: Sequence[int]) -> bool:
    """Units stand above numbers, in a row with no number, time or flag, and with no word that the steps have."""
    if any(marks_of(cell) or re.search(r"\d[.,:]\d", cell) for cell in line):
        return False
    cells = [(line[column], below.cells([column])) for column in columns if column < len(line) and line[column]]
    numeric = [cell for cell, lower in cells if any(map(marks_of, lower))]
    if any(cell.casefold() in TRUTHS or (cell in lower and cell not in numeric) for cell, lower in cells):
        return False
    return not cells or not all(map(MISSING.fullmatch, numeric))


def _replaces(candidate: Header, earlier: Header | None) -> bool:
    """A title may match the patterns too. But a row with numbers, or the same header again, is part of the table."""
    return earlier is None or not (
        any(map(_NUMBER.match, candidate.names)) or set(candidate.names) == set(earlier.names)
    )


def _plain(name: str) -> str:
    name = unicodedata.normalize("NFC", UNDECODED.sub("\ufffd", name))
    return "".join(name.split()).lstrip("#").casefold()  # NumPy's savetxt writes the header as a comment.


def _cells(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    except csv.Error:  # A cell too long for this module is no name, and no number.
        return []
