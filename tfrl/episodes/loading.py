"""Choosing the reader for a source of episodes."""

import os
import re
from pathlib import Path
from typing import Any

from tfrl.episodes import minari, npz
from tfrl.episodes.limits import check_size, pickle_error
from tfrl.episodes.notes import Notes
from tfrl.errors import InputError
from tfrl.spaces import Spaces

_TABLES = {".csv", ".tsv", ".tab", ".txt", ".log"}
_PICKLES = {".pkl", ".pickle", ".p", ".pt", ".pth", ".joblib"}
_MINARI_FILES = "metadata.json", "main_data.hdf5", "data/metadata.json", "data/main_data.hdf5", "data/0"
_MINARI_ID = re.compile(r"[\w/-]+-v\d+")


def spaces_of(source: Any) -> Any:
    """Returns the spaces of an env, of its id, or of a function that makes one. Anything else comes back as it is."""
    if isinstance(source, str) or callable(source):
        from tfrl.envs import opening  # Not at the top: only this case needs Gymnasium, which a device does not have.

        return opening.spaces_of(source)
    if hasattr(source, "single_observation_space"):
        return Spaces(source.single_observation_space, source.single_action_space)
    return Spaces(source.observation_space, source.action_space) if hasattr(source, "observation_space") else source


def is_table(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in _TABLES


def read(
    source: Any, spaces: Spaces | None, max_bytes: int, options: dict[str, Any], *, check_actions: bool
) -> tuple[dict[str, Any], Notes]:
    """Returns the arguments of `Episodes`. `options` has those of its `load` for a table that the caller set."""
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    suffix = path.suffix.lower() if path else ""
    if suffix not in _TABLES and (unused := [name for name in options if name != "action_words"]):
        raise InputError(f"{unused[0]} is for a CSV or TSV file, but {source} is none. Leave it out.")
    if path is None:
        if not hasattr(source, "iterate_episodes"):
            raise InputError(f"The source is a {type(source).__name__}, but must be a path or a Minari dataset.")
        return _read_minari(source, max_bytes)
    if any((path / inner).exists() for inner in _MINARI_FILES) or (path.is_dir() and _MINARI_ID.fullmatch(path.name)):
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
        from tfrl.episodes import table  # Not at the top: pandas takes a second to load.

        check_size(str(path), path.stat().st_size, max_bytes)
        return table.read(path, spaces, options, check_actions=check_actions)
    raise InputError(
        f"{path} is no .npz, .csv or .tsv file or Minari dataset. Unpack an archive, save a workbook as CSV, "
        "and give other arrays to tfrl.Episodes(observations, actions, ...)."
    )


def _read_minari(source: Any, max_bytes: int) -> tuple[dict[str, Any], Notes]:
    fields, spaces = minari.read(source, max_bytes)
    return fields | {"spaces": spaces}, Notes()


def _starts_as_pickle(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(1) == b"\x80"
