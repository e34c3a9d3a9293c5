"""A table whose columns have types: a Parquet file, or a frame of pandas, polars or Arrow."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfrl.core import InputError, missing_extra
from tfrl.episodes.limits import check_size
from tfrl.episodes.table_cells import CHUNK_ROWS
from tfrl.episodes.table_layout import SAMPLE_ROWS, Header, Layout, Selector


class FrameTable:
    """Rows count from 0, as in the frame. A column of lists or arrays becomes `name_0`, `name_1` and so on."""

    def __init__(self, source: Any, max_bytes: int, time_column: str | None) -> None:
        self.name = str(source) if isinstance(source, Path) else "the data frame"
        frame = source if isinstance(source, pd.DataFrame) else self._from_arrow(source, max_bytes)
        if any(frame.index.names) or isinstance(frame.index, pd.DatetimeIndex):
            frame = frame.reset_index(allow_duplicates=True)
        self._time_column = time_column
        self._columns = [part for name, cells in frame.items() for part in self._spread(str(name), cells)]
        self._rows = len(frame)

    def _from_arrow(self, source: Any, max_bytes: int) -> Any:
        try:
            import pyarrow.dataset
        except ModuleNotFoundError as error:
            raise missing_extra("A Parquet file or a polars frame", "parquet") from error
        try:
            if not isinstance(source, Path):
                return pd.DataFrame.from_arrow(source)
            whole = pyarrow.dataset.dataset(source, format="parquet", partitioning="hive")
            parts = sorted(whole.get_fragments(), key=lambda part: re.sub(r"\d+", lambda n: n[0].zfill(20), part.path))
            check_size(self.name, 8 * whole.count_rows() * len(whole.schema), max_bytes)
            return pyarrow.dataset.FileSystemDataset(parts, whole.schema, whole.format).to_table().to_pandas()
        except pyarrow.ArrowException as error:
            fault = (
                "is truncated, or is not Parquet. Copy or save it again" if isinstance(source, Path) else "is no table"
            )
            raise InputError(f"{self.name} {fault}. Arrow said: {error}") from error

    def _spread(self, name: str, cells: Any) -> list[tuple[str, Any]]:
        if cells.dtype.kind in "mM" and Header(0, "", [name]).find(str(self._time_column)):
            return [(name, (cells - cells.min()).dt.total_seconds())]
        filled = cells.dropna() if cells.dtype == object else cells[:0]
        if not len(filled) or not isinstance(filled.iloc[0], list | tuple | np.ndarray):
            return [(name, cells)]
        try:
            values = np.stack(filled.to_numpy(), dtype="float64").reshape(len(filled), -1)
        except (TypeError, ValueError):  # Lists of many lengths, or of words. That matters only if it is wanted.
            return [(name, cells.astype(str))]
        table = np.full((len(cells), values.shape[1]), np.nan)
        table[cells.notna().to_numpy()] = values
        return [(f"{name}_{index}", pd.Series(column)) for index, column in enumerate(table.T)]

    def layout(self, required: Sequence[tuple[str, Selector]]) -> Layout:
        header = Header(0, "", [name for name, _ in self._columns])
        if missing := [f"{keyword}={selector!r}" for keyword, selector in required if not header.find(selector)]:
            raise InputError(
                f"There are no columns for {' and '.join(missing)} in {self.name}, which has {header.names[:30]}. "
                "Name the columns with those keywords of tfrl.Episodes.load."
            )
        texts = [cells.iloc[:SAMPLE_ROWS].astype(str).fillna("").str.strip() for _, cells in self._columns]
        return Layout(header, list(map(list, zip(*texts, strict=True))))

    def without_units(self, layout: Layout, columns: Sequence[int]) -> Layout:
        return layout

    def decimal(self, layout: Layout, columns: Sequence[int]) -> str:
        return "."

    def chunks(self, layout: Layout, numbers: Collection[int], texts: Collection[int], decimal: str) -> Iterator[Any]:
        for start in range(0, self._rows, CHUNK_ROWS):
            rows = range(start, min(start + CHUNK_ROWS, self._rows))
            parts = {each: self._columns[each][1].iloc[start : rows.stop].set_axis(rows) for each in (*numbers, *texts)}
            yield pd.DataFrame(parts).replace(dict.fromkeys(texts, ""), None) if texts else pd.DataFrame(parts)
