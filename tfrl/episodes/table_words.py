"""A table's columns that hold words."""

import re
from collections.abc import Sequence

import numpy as np

from tfrl.core import InputError
from tfrl.episodes.numerals import MISSING, TRUTHS, to_number
from tfrl.episodes.table_cells import Cells
from tfrl.episodes.table_layout import UNDECODED, Layout
from tfrl.episodes.words import alphabetical, folded

_WORD = re.compile(r"\D+|[^\W\d][^()\[\]]*")
"""Not a number with a unit, nor a printed array."""


def holds_words(layout: Layout, columns: Sequence[int], given: list[str] | None) -> bool:
    """Goes by the first rows. Where most are numbers, a word among them is a damaged cell."""
    cells = layout.cells(columns)
    if given:
        return not set(map(folded, given)).isdisjoint(map(folded, cells))
    cells = [cell for cell in cells if not MISSING.fullmatch(cell)]
    words = [cell for cell in cells if _WORD.fullmatch(cell)]
    others = [cell for cell in words if cell.casefold() not in TRUTHS]
    return len(words) == len(cells) > 0 or 2 * len(others) > len(cells)


def read_words(
    cells: Cells, columns: Sequence[int], given: list[str] | None, role: str
) -> tuple[np.ndarray, list[str] | None]:
    """Returns each cell's place among the words, and the words. A column of flags has numbers, and no words."""
    texts = [cells.texts[column] for column in columns]
    found = [text for each in texts for text in each.distinct]
    if not given and {text.casefold() for text in found} <= {*TRUTHS, "0", "1"}:
        flags = [
            np.array([TRUTHS.get(text.casefold(), to_number(text, ".")) for text in each.distinct]) for each in texts
        ]
        return np.stack([flag[each.places] for flag, each in zip(flags, texts, strict=True)], axis=1), None
    words = given or alphabetical(text for text in found if _WORD.fullmatch(text) and not MISSING.fullmatch(text))
    numbers, values = {folded(word): number for number, word in enumerate(words)}, []
    for column, (distinct, places) in zip(columns, texts, strict=True):
        values.append(np.array([numbers.get(folded(text), -1) for text in distinct])[places])
        if values[-1][step := values[-1].argmin()] < 0:
            rule = f"be one of {words[:30]}. Correct the cell, or list every choice in {role}_words"
            raise cells.error(step, column, repr(distinct[places[step]]), rule if words else "be a word or a number")
    if garbled := [word for word in words if UNDECODED.search(word)]:
        raise InputError(f"{cells.source} is not UTF-8, so an {role}'s word reads {garbled[0]}. Save it as CSV UTF-8.")
    return np.stack(values, axis=1), words
