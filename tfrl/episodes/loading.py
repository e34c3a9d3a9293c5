"""Choosing the reader for a source of episodes."""

import os
import re
from pathlib import Path
from typing import Any

from tfrl.core import InputError, Spaces
from tfrl.episodes import log, minari, npz
from tfrl.episodes.limits import check_size, pickle_error
from tfrl.episodes.notes import Notes

_TABLES = {".csv", ".tsv", ".tab", ".txt", ".log"}
_PARQUET = {".parquet", ".pq"}
_PICKLES = {".pkl", ".pickle", ".p", ".pt", ".pth", ".joblib"}
_MINARI_FILES = "metadata.json", "main_data.hdf5", "data/metadata.json", "data/main_data.hdf5", "data/0"
_MINARI_ID = re.compile(r"[\w/-]+-v\d+")


def spaces_of(source: Any) -> Any:
    """Returns the spaces of an env, of its id, or of a function that makes one. Anything else comes back as it is."""
    if isinstance(source, str) or callable(source):
        from tfrl.envs import factory  # Not at the top: only this case needs Gymnasium, which a device does not have.

        return factory.spaces_of(source)
    if hasattr(source, "single_observation_space"):
        return Spaces(source.single_observation_space, source.single_action_space)
    return Spaces(source.observation_space, source.action_space) if hasattr(source, "observation_space") else source


def is_frame(source: Any) -> bool:
    """Data frames of pandas and polars, and Arrow's tables, all offer this."""
    return hasattr(source, "__arrow_c_stream__")


def is_table(source: Any) -> bool:
    is_path = isinstance(source, str | os.PathLike)
    return Path(source).suffix.lower() in _TABLES or _is_parquet(Path(source)) if is_path else is_frame(source)


def _is_parquet(path: Path) -> bool:
    """A file, or a folder of parts or of partitions such as day=1."""
    if path.suffix.lower() in _PARQUET:
        return True
    return any(path.glob("*.parquet")) or any(path.glob("*=*/**/*.parquet"))


def names_episodes(source: Any) -> bool:
    """An env's id is text too. So text counts only with the suffix of a known file, or as a folder with steps."""
    if not isinstance(source, str):
        return isinstance(source, os.PathLike) or is_frame(source) or hasattr(source, "iterate_episodes")
    path = Path(source).expanduser()
    return is_table(path) or path.suffix.lower() == ".npz" or log.is_log(path) or _is_minari_folder(path)


def read(
    source: Any, spaces: Spaces | None, max_bytes: int, options: dict[str, Any], *, check_actions: bool
) -> tuple[dict[str, Any], Notes]:
    """Returns the arguments of `Episodes`. `options` has those of its `load` for a table that the caller set."""
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    suffix = path.suffix.lower() if path else ""
    if not is_table(source) and (unused := [name for name in options if name != "action_words"]):
        raise InputError(f"{unused[0]} is for a CSV or TSV file or another table, but {source} is none. Leave it out.")
    if is_frame(source) or (path and path.exists() and _is_parquet(path)):
        from tfrl.episodes import table, table_frames  # Not at the top: pandas takes a second to load.

        frame = table_frames.FrameTable(path or source, max_bytes, options.get("time_column"))
        return table.read(frame, spaces, options, check_actions)
    if path is None:
        if not hasattr(source, "iterate_episodes"):
            raise InputError(
                f"The source is a {type(source).__name__}, but must be a path, a data frame or a Minari dataset."
            )
        return _read_minari(source, max_bytes)
    if path.exists() and log.is_log(path):
        fields = log.read(path, max_bytes)
        return fields, Notes(observation_words=fields["spaces"].observation_words)
    if _is_minari_folder(path) or (path.is_dir() and _MINARI_ID.fullmatch(path.name)):
        return _read_minari(path, max_bytes)
    if not path.exists():
        if _MINARI_ID.fullmatch(path.as_posix()):
            return _read_minari(path, max_bytes)
        raise FileNotFoundError(f"{path} does not exist. Give an .npz, .csv or .tsv file, or a Minari dataset.")
    if suffix in _PICKLES or (path.is_file() and _starts_as_pickle(path)):
        raise pickle_error(str(path))
    if suffix == ".npz":
        return npz.read(path, max_bytes)
    if suffix in _TABLES:
        from tfrl.episodes import table, table_text

        check_size(str(path), path.stat().st_size, max_bytes)
        return table.read(table_text.TextTable(path), spaces, options, check_actions)
    raise InputError(
        f"{path} is no .npz, .csv or .tsv file or Minari dataset, nor Parquet or an actor's log. Unpack an archive, "
        "save a workbook as CSV, and give other arrays to tfrl.Episodes(observations, actions, ...)."
    )


def _is_minari_folder(path: Path) -> bool:
    return any((path / inner).exists() for inner in _MINARI_FILES)


def _read_minari(source: Any, max_bytes: int) -> tuple[dict[str, Any], Notes]:
    fields, spaces = minari.read(source, max_bytes)
    return fields | {"spaces": spaces}, Notes()


def _starts_as_pickle(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(1) == b"\x80"
