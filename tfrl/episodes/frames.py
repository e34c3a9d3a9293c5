"""Making one pandas frame of any table. Its columns' names are text, and its index is the rows' numbers."""

import csv
import functools
import itertools
import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfrl.core import InputError, Nest, missing_extra
from tfrl.episodes.limits import check_size
from tfrl.episodes.numerals import EITHER_WAY, MISSING, TRUTHS, marks_of
from tfrl.episodes.roles import ROLES, id_columns, letters, missing, roles_of

SAMPLE_ROWS = 1000
_LATEST_HEADER, _MOST_UNIT_ROWS = 100, 3
_UNANIMOUS = 200
"""So many numbers settle the decimal mark, if all have the same."""
_FOOTER = re.compile(r"((grand )?totals?|sum|average|mean):?|```", re.IGNORECASE)
_read_csv = functools.partial(
    pd.read_csv, index_col=False, skip_blank_lines=False, skipinitialspace=True, keep_default_na=False, na_values=[""]
)


def from_csv(path: Path, parts: Nest, options: dict[str, Any], max_bytes: int) -> tuple[Any, str]:
    """Returns the rows below the header that has columns for the `parts`, counted from 1, and the decimal mark."""
    check_size(str(path), path.stat().st_size, max_bytes)
    # Escaped bytes keep texts apart that differ only in a character of another encoding.
    with path.open(encoding="utf-8-sig", errors="backslashreplace") as file:
        lines = list(itertools.islice(file, _LATEST_HEADER + SAMPLE_ROWS))
        above, separator, names = _header(lines, parts, path)
        roles = roles_of(str(path), names, parts, options)
        ids, likely = id_columns(parts[0], names, options)
        labels = [names.index(name) for name in [*roles.pop("labels"), *ids, *likely]]
        wanted = [names.index(name) for each in roles.values() for name in each if name not in ids]
        sample = [(row, _cells(line, separator, len(names))) for row, line in enumerate(lines[above:], above + 1)]
        sample = [(row, cells) for row, cells in sample if any(cells)]
        for _ in sample[:-1][:_MOST_UNIT_ROWS]:
            if _is_units(sample[0][1], [cells for _, cells in sample[1:]], wanted):
                above = sample.pop(0)[0]
        mark, rest = re.compile('[."]' if separator == "," else "[.,]"), enumerate(file, len(lines) + 1)
        later = ((row, _cells(line, separator, len(names))) for row, line in rest if mark.search(line))
        decimal = options.get("decimal") or _decimal(itertools.chain(sample, later), wanted, separator, path)
        file.seek(0)
        return _parsed(file, above, separator, decimal, len(names), labels).set_axis(names, axis=1), decimal


def _header(lines: list[str], parts: Nest, path: Path) -> tuple[int, str, list[str]]:
    """Returns the header's row, separator and names. A title may fit too, so a later row of other names replaces it."""
    rows = itertools.product(enumerate(lines[:_LATEST_HEADER], 1), ",;\t")
    candidates = [(row, separator, _cells(line, separator)) for (row, line), separator in rows]
    later = (each for each in candidates if len(each[2]) > 1)
    if not (header := next((each for each in later if not missing(parts, each[2])), None)):
        row, _, names = max(candidates, key=lambda each: sum(map(bool, each[2])), default=(0, "", []))
        raise InputError(
            f"{path} has no header with columns for {missing(parts, names) or 'observations and actions'}. "
            f"{f'Row {row} has {names[:30]}' if names else 'It is empty'}. Name the columns with those keywords. "
            "The file must be UTF-8, with commas, semicolons or tabs."
        )
    for each in (each for each in later if not any(re.match(r"[-+]?[.,]?\d", name) for name in each[2])):
        if set(each[2]) != set(header[2]) and not missing(parts, each[2]):
            header = each
    if lines[header[0] - 1].count('"') % 2:
        raise InputError(f"{path} has a line break or an open quote in its header, row {header[0]}. Remove it.")
    return header


def _cells(line: str, separator: str, width: int = 0) -> list[str]:
    try:
        cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    except csv.Error:  # A cell too long for this module is no name, and no number.
        cells = []
    return cells + [""] * (width - len(cells))


def _is_units(row: list[str], below: list[list[str]], wanted: list[int]) -> bool:
    """Units stand above numbers, in a row with no number, time or flag, and with no word that the steps have."""
    if any(marks_of(cell) or re.search(r"\d[.,:]\d", cell) for cell in row):
        return False
    cells = [(row[column], [lower[column] for lower in below]) for column in wanted if row[column]]
    numeric = [cell for cell, lower in cells if any(map(marks_of, lower))]
    if any(cell.casefold() in TRUTHS or (cell in lower and cell not in numeric) for cell, lower in cells):
        return False
    return not cells or not all(map(MISSING.fullmatch, numeric))


def _decimal(rows: Iterable[tuple[int, list[str]]], wanted: list[int], separator: str, path: Path) -> str:
    """Returns the mark that fits most numbers in the first rows. If those leave it open, the later rows decide."""
    votes, doubts = list[str](), dict[str, str]()
    for row, cells in rows:
        for cell in (cells[column] for column in wanted if "." in cells[column] or "," in cells[column]):
            if EITHER_WAY.fullmatch(cell):
                doubts.setdefault(cell[-4], f"{cell!r} in row {row}")
            elif len(marks := marks_of(cell)) == 1:
                votes += marks
        if votes and (row > SAMPLE_ROWS or votes[: _UNANIMOUS + 1].count(votes[0]) > _UNANIMOUS):
            break
    mark, other = (",", ".") if "," in doubts else (".", ",")
    if not votes and mark in doubts and (mark == "," or separator == ";"):
        raise InputError(
            f"{path} has {doubts[mark]}, and every number like it has three digits after the {mark!r}, which may "
            f"separate thousands. If it is the decimal mark, give decimal={mark!r}, and if not, decimal={other!r}. "
            "A column that is not wanted goes in ignored_columns."
        )
    return max(".,", key=votes.count)


def _parsed(file: Any, above: int, separator: str, decimal: str, width: int, labels: list[int]) -> Any:
    """Parses the cells below a row, without blank rows or a last row of totals."""
    for _ in range(above):
        file.readline()
    columns = range(width + 1)  # A line may end in a separator.
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            frame = _read_csv(file, sep=separator, decimal=decimal, names=columns, dtype=dict.fromkeys(labels, str))
        frame.index += above + 1
        for _, texts in frame.select_dtypes(exclude=["number", "bool"]).astype(str).items():
            broken = texts[texts.str.contains("\n", regex=False)]  # A note may have line breaks, but not whole rows.
            if len(joined := broken.index[broken.str.count(separator) >= width - 1]):
                raise pd.errors.ParserError(f"a quote in row {joined[0]} runs on into later rows")
        if len(long := _filled(frame.pop(width).dropna()).index):
            raise pd.errors.ParserError(f"row {long[0]} has more")
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise InputError(
            f"{file.name} does not have the header's {width} cells in every row. Close any open quote, and if commas "
            f"separate cells, use decimal points. Below row {above}, the reader found: {str(error).strip()}"
        ) from None
    rest = frame[frame.select_dtypes("number").isna().all(axis=1)]
    dropped = rest.index.difference(_filled(rest.stack()).index.unique(0))
    frame = frame.drop(dropped) if len(dropped) else frame
    if not len(frame):
        return frame
    column, word = next(iter(_filled(frame.iloc[-1]).items()))
    return frame.iloc[:-1] if _FOOTER.fullmatch(word) and (frame[column] == word).sum() == 1 else frame


def _filled(cells: Any) -> Any:
    texts = cells.dropna().astype(str).str.strip()
    return texts[texts != ""]


def from_typed(source: Any, name: str, max_bytes: int) -> Any:
    """Takes Parquet, or a frame of pandas, polars or Arrow. A column of arrays becomes `name_0`, `name_1` and so on."""
    frame = source if isinstance(source, pd.DataFrame) else _from_arrow(source, name, max_bytes)
    if any(frame.index.names) or frame.index.dtype.kind == "M":
        frame = frame.reset_index(allow_duplicates=True)
    columns = [_spread(cells.rename(str(column))) for column, cells in frame.reset_index(drop=True).items()]
    return pd.concat(columns, axis=1) if columns else frame


def _from_arrow(source: Any, name: str, max_bytes: int) -> Any:
    try:
        from pyarrow import ArrowException, int64, parquet, table, uint64
    except ModuleNotFoundError as error:
        raise missing_extra("A Parquet file or a polars frame", "parquet") from error
    exact = {int64(): pd.Int64Dtype(), uint64(): pd.UInt64Dtype()}.get  # Else one empty cell rounds long ids to floats.
    try:
        if not isinstance(source, Path):
            return table(source).to_pandas(types_mapper=exact)
        found = [each.relative_to(source) for each in [*source.rglob("*.parquet"), *source.rglob("*.pq")]]
        paths = [each for each in found if not any(part[0] in "._" for part in each.parts)] or [Path()]
        frames, size = [], 0
        for path in sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))):
            with parquet.ParquetFile(source / path) as file:
                chunks = [chunk for group in file.metadata.to_dict()["row_groups"] for chunk in group["columns"]]
                size += sum(max(8 * chunk["num_values"], chunk["total_uncompressed_size"]) for chunk in chunks)
                check_size(name, size, max_bytes)
                partitions = dict(part.split("=", 1) for part in path.parent.parts if "=" in part)
                frames.append(file.read().to_pandas(ignore_metadata=True, types_mapper=exact).assign(**partitions))
        return pd.concat(frames).rename(columns={"__index_level_0__": "index"})
    except ArrowException as error:
        fault = "is truncated, or is not Parquet. Copy or save it again" if isinstance(source, Path) else "is no table"
        raise InputError(f"{name} {fault}. Arrow said: {error}") from error


def _spread(cells: Any) -> Any:
    """Gives each number of a column of arrays a column of its own, and likewise each entry of a column of dicts."""
    if isinstance(cells.dtype, pd.ArrowDtype) and cells.dtype.kind not in "iu":
        cells = pd.Series(cells.to_numpy(), name=cells.name)
    filled = cells.dropna() if cells.dtype == object else cells[:0]
    if not len(filled) or not isinstance(filled.iloc[0], list | tuple | np.ndarray | dict | bytes):
        return cells
    if all(isinstance(cell, dict) for cell in filled):
        parts = pd.DataFrame(filled.tolist(), filled.index).reindex(cells.index).add_prefix(f"{cells.name}.")
        return pd.concat([parts[[]], *(_spread(part) for _, part in parts.items())], axis=1)
    try:
        values = np.array(filled.tolist())
        while values.dtype == object and isinstance(values.flat[0], np.ndarray):
            values = np.array(values.ravel().tolist())
        values = values if values.dtype.kind in "iuU" else values.astype("float64")
        spread = pd.DataFrame(values.reshape(len(filled), -1), filled.index).reindex(cells.index)
    except (IndexError, TypeError, ValueError):  # Lists of many lengths, or no numbers. That matters only if wanted.
        return filled.map(repr).reindex(cells.index)
    is_scalar = spread.shape[1] == 1 and letters(cells.name) in ROLES
    return spread.set_axis([cells.name], axis=1) if is_scalar else spread.add_prefix(f"{cells.name}_")
