"""Turning the cells of a frame into floats, whether they hold numbers, flags, words, labels or times."""

import contextlib
import re
import warnings
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from tfrl.core import InputError
from tfrl.episodes.frames import SAMPLE_ROWS
from tfrl.episodes.numerals import MISSING, TRUTHS, marks_of, to_number
from tfrl.episodes.roles import AMOUNTS, SPELLINGS, letters
from tfrl.episodes.words import Words, alphabetical, folded

MOST_WORDS = 1000
"""In a column of categories. More are likely to be ids, names or notes."""
_LIKE_AMOUNT = re.compile(r"[^\[]*\d.*|true|false|yes|no", re.IGNORECASE)
_GARBLED, _WHOLE = re.compile(r"\\x[89a-f][0-9a-f]"), re.compile(r"^(\d+)[.,]0$")
"""A byte of another encoding, and an id that was saved from a column of floats."""
_LIKE_FLAG = re.compile(r"[01]([.,]0*)?|\D+")
_NO_WORD = re.compile(
    r"""
    (?!.*\s(?i:off)$) [-+−(]? [$€£¥]? -? [\d.,]*\d [-)]?                    # An amount but no discount, perhaps with
    ( \s*[%°$€£].* | \s+\D*                                                 # a sign or a unit after a space,
    | [kmcµ]?([mgslWVACK]|Hz|Pa|Wh|bar|Nm) | min|h|rpm|psi|ft|lbs? )?       # or a usual unit without one.
    | [-+]? \d*[.,]\d+ \D* (?<!\s(?i:off))                                  # A fraction with any unit.
    | .*\d[:/]\d.* | \d{4}-\d\d-\d\d.*                                      # A time or a date.
    | (array|(tf\.)?[tT]ensor|np\.\w+)? [(\[{] .*\d.* | b'.*                # A printed array, number or bytes.
    """,
    re.VERBOSE | re.DOTALL,
)


class Cells:
    """The columns of a frame. An empty cell becomes NaN, and any other that does not fit is named in an error."""

    def __init__(self, source: str, frame: Any, decimal: str) -> None:
        self.source, self.frame, self.decimal, self.words = source, frame, decimal, Words()
        self._strings: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def error(self, row: Any, name: str, role: str, rule: str) -> InputError:
        """Returns the error for a cell that breaks a rule, such as "be filled in"."""
        text = "" if pd.isna(cell := self.frame.at[row, name]) else _text(cell)
        found = text if not isinstance(cell, str) and marks_of(text) else repr(text) if text else "empty"
        advice = " If that column means something else, give it as ignored_columns." * (role in SPELLINGS)
        return InputError(f"In {self.source}, row {row}, column {name!r} is {found}, but must {rule}.{advice}")

    def _sample(self, *names: str) -> list[str]:
        texts = [_text(cell) for name in names for cell in self.frame[name].dropna().head(SAMPLE_ROWS).unique()]
        return [text for text in texts if text and not MISSING.fullmatch(text)]

    def are_numbers(self, *names: str) -> bool:
        return all(self.frame[name].dtype.kind in "biuf" for name in names)

    def can_be(self, name: str, role: str) -> bool:
        """Tells a column from one that only has its role's name, such as a `timeout` of 30 or a `cost` in words."""
        if role in ("counters", "envs"):
            return self.are_numbers(name) and not self.frame[name].hasnans
        fits = _LIKE_AMOUNT if role in AMOUNTS else _LIKE_FLAG
        is_sure = role in ("rewards", "labels") or letters(name) in ("terminated", "truncated", "done", "dones")
        if is_sure or not (texts := self._sample(name)) or any(map(fits.fullmatch, texts)):
            return True
        warnings.warn(f"The column {name!r} is not read as {role}: it holds {texts[0]!r}.", stacklevel=1)
        return False

    def has_words(self, *names: str) -> bool:
        """Whether these columns mostly hold words. Among mostly numbers, a word is a damaged cell."""
        texts = (
            [] if self.are_numbers(*names) else [text for text in self._sample(*names) if text.casefold() not in TRUTHS]
        )
        return 2 * sum(map(_is_word, texts)) > len(texts)

    def are_whole(self, name: str) -> bool:
        return all(re.fullmatch(r"-?\d+([.,]0)?", text) for text in self._sample(name))

    def keep_strings(self, name: str, *, is_id: bool, has_holes: bool) -> None:
        """Takes a column as strings. `numbers` then gives the places that `strings` takes.

        Args:
            is_id: Whether letter case counts. Otherwise a few words that differ only in that get their usual spelling.
            has_holes: Whether an empty cell is a hole. Otherwise it is the string "".
        """
        places, distinct = pd.factorize(self.frame[name], use_na_sentinel=False)
        texts = [_WHOLE.sub(r"\1", _text(cell)) for cell in pd.Series(distinct, dtype=object).fillna("")]
        self._check_encoding(texts)
        if not is_id and len(texts) <= MOST_WORDS:
            ranked = sorted(zip(np.bincount(places), map(str.islower, texts), texts, strict=True))
            usual = {folded(text): text for *_, text in ranked}
            texts = [usual[folded(text)] for text in texts]
        is_hole = np.array([has_holes and (not text or bool(MISSING.fullmatch(text))) for text in texts])
        self._strings[name] = np.where(is_hole[places], np.nan, places), np.array(texts, object)

    def strings(self, places: Any) -> np.ndarray:
        return self._strings[places.name][1][places.to_numpy("int64")]

    def _check_encoding(self, words: list[str]) -> None:
        if garbled := list(filter(_GARBLED.search, words)):
            raise InputError(f"{self.source} is not UTF-8, so a word reads {garbled[0]}. Save it as CSV UTF-8.")

    def find_words(self, names: list[str], words: list[str] | None) -> list[str] | None:
        """Returns and keeps the words that these columns share, if they hold any."""
        if self.are_numbers(*names) and not (words and {*map(folded, words)} & {*map(folded, self._sample(*names))}):
            return None
        if not words:
            if not self.has_words(*names):
                return None
            texts = [_text(cell) for name in names for cell in self.frame[name].dropna().unique()]
            # Of codes such as 2d03db55, some happen to have only digits.
            codes = {len(text) for text in texts if len(text) > 2 and _is_word(text) and re.search(r"\d", text)}
            # Among words, an amount such as "3 months free" is one too.
            named = {text for text in texts if _is_word(text) or re.search(r"\d.*\s[^\W\d]{3}", text)}
            words = alphabetical(text for text in texts if text in named or (len(text) in codes and text.isalnum()))
        self._check_encoding(words)
        self.words |= dict.fromkeys(names, words)
        return words

    def numbers(self, name: str, role: str) -> np.ndarray:
        """Returns numbers as they are, times as seconds, and words and labels by their places."""
        if name in self._strings:
            return self._strings[name][0]
        cells, words = self.frame[name], self.words.get(name)
        if role == "times" and not all(map(marks_of, self._sample(name)[:1])):
            return self._seconds(name)
        if self.are_numbers(name) and not words and role != "labels":
            values = cells.to_numpy("float64", na_value=np.nan)
        else:
            places, distinct = pd.factorize(cells)
            values = np.append(self._decoded(distinct.tolist(), words, role), np.nan)[places]
        if (wrong := np.isinf(values)).any():
            rule = f"one of {words[:30]}" if words else f"a finite number, with {self.decimal!r} as its decimal mark"
            advice = f", or list the column's words in {role[:-1]}_words" * (role in ("observations", "actions"))
            raise self.error(cells.index[wrong.argmax()], name, role, f"be {rule}. Correct the cell{advice}")
        return values

    def _decoded(self, cells: list[Any], words: list[str] | None, role: str) -> np.ndarray:
        """Returns a number for each of these distinct cells: NaN for one that is empty, and infinity for a fault."""
        texts = list(map(_text, cells))
        if role == "labels":
            places = pd.factorize(pd.Series(texts, dtype=str).str.normalize("NFC").replace("", None))[0]
            return np.where(places < 0, np.nan, places)
        is_empty = np.array([not text or bool(MISSING.fullmatch(text)) for text in texts], bool)
        known = {folded(word): place for place, word in enumerate(words)} if words else TRUTHS | {"0": 0, "1": 1}
        if words or all(folded(text) in known or empty for text, empty in zip(texts, is_empty, strict=True)):
            values = [known.get(folded(text), np.nan) for text in texts]
        else:
            values = [cell if isinstance(cell, float) else to_number(_text(cell), self.decimal) for cell in cells]
        return np.where(np.isnan(values) & ~is_empty, np.inf, values)

    def _seconds(self, name: str) -> np.ndarray:
        """Takes ISO 8601, or another format if only one order of day and month fits every row."""
        if (cells := self.frame[name]).dtype.kind in "mM":
            return (cells - cells.min()).dt.total_seconds().to_numpy()
        first, readings = self._sample(name)[0], []
        with warnings.catch_warnings(action="ignore"):
            guesses, dates = (
                {guess_datetime_format(text, dayfirst=each) for each in (False, True)} - {None}
                for text in (first, first.partition(" ")[0])
            )
        guesses |= {f"{date} %I:%M{seconds} %p" for date in dates for seconds in ("", ":%S")}  # pandas guesses no PM.
        for spelling in ("ISO8601", *sorted(guesses)):
            with contextlib.suppress(ValueError):
                times = pd.to_datetime(cells.astype(str).str.strip(), format=spelling, utc=True)
                readings.append((times - times.min()).dt.total_seconds().to_numpy())
                if spelling == "ISO8601":
                    break
        if readings and np.array_equal(readings[0], readings[-1], equal_nan=True):
            return readings[0]
        doubt = f"{name!r} has dates like {first!r}, whose day may come first or second"
        fault = doubt if readings else f"not all of {name!r} are times"
        raise InputError(f"In {self.source}, {fault}. Write them like 2025-01-31 14:00:00.")


def _text(cell: Any) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell).replace("\xa0", " ").strip()


def _is_word(text: str) -> bool:
    return bool(text) and not (marks_of(text) or _NO_WORD.fullmatch(text) or MISSING.fullmatch(text))
