"""Choosing the reader for a source of episodes."""

import os
import re
from pathlib import Path
from typing import Any

from tfrl.episodes import minari, npz
from tfrl.episodes.limits import check_size, pickle_error
from tfrl.errors import InputError
from tfrl.spaces import Nest, Spaces

_TABLES = {".csv", ".tsv", ".tab", ".txt", ".log"}
_PICKLES = {".pkl", ".pickle", ".p", ".pt", ".pth", ".joblib"}
_MINARI_ID = re.compile(r"[\w/-]+-v\d+")


def read(
    source: Any, spaces: Spaces | None, max_bytes: int, columns: dict[str, Any], decimal: str | None
) -> tuple[dict[str, Nest], Spaces | None]:
    """Returns the fields of `Episodes`, and the spaces if the source states them."""
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    suffix = path.suffix.lower() if path else ""
    if (columns or decimal) and suffix not in _TABLES:
        raise InputError(
            f"{next(iter(columns), 'decimal')} is for a CSV or TSV file, but {source} is none. Leave it out."
        )
    if path is None:
        if not hasattr(source, "iterate_episodes"):
            raise InputError(f"The source is a {type(source).__name__}, but must be a path or a Minari dataset.")
        return minari.read(source, max_bytes)
    if any(Path(path, inner, "metadata.json").exists() for inner in ("", "data")):
        return minari.read(path, max_bytes)
    if not path.exists():
        if _MINARI_ID.fullmatch(path.as_posix()):
            return minari.read(path, max_bytes)
        raise FileNotFoundError(f"{path} does not exist. Give an .npz, .csv or .tsv file, or a Minari dataset.")
    if suffix in _PICKLES or (path.is_file() and _starts_as_pickle(path)):
        raise pickle_error(str(path))
    if suffix == ".npz":
        return npz.read(path, max_bytes)
    if suffix in _TABLES:
        from tfrl.episodes import table  # Not at the top: pandas takes a second to load.

        check_size(str(path), path.stat().st_size, max_bytes)
        return table.read(path, spaces, columns, decimal), None
    raise InputError(
        f"{path} is no .npz, .csv or .tsv file or Minari dataset. Unpack an archive, save a workbook as CSV, "
        "and give other arrays to tfrl.Episodes(observations, actions, ...)."
    )


def _starts_as_pickle(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(1) == b"\x80"
