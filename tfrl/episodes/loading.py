"""Choosing the reader for a source of episodes."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.core import InputError, Spaces
from tfrl.episodes import decisions, lerobot, log, minari, npz
from tfrl.episodes.limits import check_unused, pickle_error
from tfrl.episodes.notes import Notes

_TABLES = {".csv", ".tsv", ".tab", ".txt", ".log"}
_PARQUET = {".parquet", ".pq"}
_PICKLES = {".pkl", ".pickle", ".p", ".pt", ".pth", ".joblib"}
_NOT_FOR_ARRAYS = {
    "decimal",
    "observation_words",
    "time_column",
    "empty_cells",
    "id_columns",
    "missing_reward",
    "rewards",
}
_ABOUT_ENDS = "episode_column", "termination_column", "truncation_column", "time_limit", "max_gap"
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


def is_stream(source: Any) -> bool:
    """Tells a `tf.data.Dataset` and a Keras `PyDataset`, without importing either."""
    return hasattr(source, "as_numpy_iterator") or (hasattr(source, "on_epoch_end") and hasattr(source, "__getitem__"))


def is_table(source: Any) -> bool:
    is_path = isinstance(source, str | os.PathLike)
    return Path(source).suffix.lower() in _TABLES or _is_parquet(Path(source)) if is_path else is_frame(source)


def _is_parquet(path: Path) -> bool:
    """Tells a Parquet file, or a folder of parts, of chunks or of partitions such as day=1."""
    patterns = "*.parquet", "*=*/**/*.parquet", "chunk-*/*.parquet"
    return path.suffix.lower() in _PARQUET or any(any(path.glob(pattern)) for pattern in patterns)


def names_episodes(source: Any) -> bool:
    """An env's id is text too. So text counts only with the suffix of a known file, or as a folder with steps."""
    if not isinstance(source, str):
        return (
            isinstance(source, os.PathLike)
            or is_frame(source)
            or is_stream(source)
            or hasattr(source, "iterate_episodes")
        )
    path = Path(source).expanduser()
    is_folder = log.is_log(path) or _is_minari_folder(path) or lerobot.is_dataset(path)
    return is_table(path) or path.suffix.lower() == ".npz" or is_folder


def read(
    source: Any, spaces: Spaces | None, max_bytes: int, options: dict[str, Any], *, check_actions: bool
) -> list[tuple[dict[str, Any], Notes]]:
    """Returns the arguments of one `Episodes`, or of two for a log. `options` has the keywords that the caller set."""
    _check_options(options)
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    if path and not path.exists() and not _MINARI_ID.fullmatch(path.as_posix()):
        raise FileNotFoundError(f"{path} does not exist. Give an .npz, .csv or .tsv file, or a Minari dataset.")
    if path and (path.suffix.lower() in _PICKLES or (path.is_file() and _starts_as_pickle(path))):
        raise pickle_error(str(path))
    if path and lerobot.is_dataset(path):
        return [lerobot.read(path, spaces, max_bytes, options)]
    if "image_size" in options:
        raise InputError(f"image_size is for a LeRobot dataset, but {path or 'this'} is none. Leave it out.")
    if is_table(path or source):
        from tfrl.episodes import table  # Not at the top: pandas takes a second to load, and a device has none.

        check_unused(options.keys() & {"missing_reward", "rewards"}, "this is a table")
        return [table.read(path or source, _is_text(path), spaces, max_bytes, options, check_actions)]
    if path and path.suffix.lower() == ".npz":
        check_unused(options.keys() & _NOT_FOR_ARRAYS, f"{path} is none")
        return [npz.read(path, max_bytes, options)]
    if path and log.is_log(path):
        return _read_log(path, max_bytes, options)
    if path and not _is_minari_folder(path) and (path.is_file() or not _MINARI_ID.fullmatch(path.name)):
        raise InputError(
            f"{path} is no .npz, .csv or .tsv file or Minari dataset, nor Parquet or an actor's log, and has no "
            "meta/info.json of LeRobot's. Unpack an archive, save a workbook as CSV, and give other arrays to "
            "tfrl.Episodes(observations, actions, ...)."
        )
    if not path and not hasattr(source, "iterate_episodes"):
        raise InputError(f"The source is a {type(source).__name__}, but must be a path, a frame or a Minari dataset.")
    check_unused(options, f"{source} is none")
    return [(minari.read(path or source, max_bytes), Notes())]


def _is_text(path: Path | None) -> bool:
    return bool(path and path.suffix.lower() in _TABLES)


def _read_log(path: Path, max_bytes: int, options: dict[str, Any]) -> list[tuple[dict[str, Any], Notes]]:
    """Reads what `decide` has logged, and what `act` has."""
    check_unused(options, f"{path} is none", "missing_reward", "rewards", *["reward_column"] * ("rewards" in options))
    log.check_missing_reward(missing_reward := options.get("missing_reward"))
    outcomes = list[str](), np.zeros((0, 3))
    if (source := options.get("rewards")) is not None:
        from tfrl.episodes import table

        file = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
        if not is_table(file or source):
            raise InputError(f"rewards is {source!r}, but must be a CSV or Parquet file, or a data frame.")
        outcomes = table.read_rewards(file or source, _is_text(file), max_bytes, options)
    found = decisions.read(path, max_bytes, missing_reward, outcomes), log.read(path, max_bytes, missing_reward)
    if not any(found):
        kind = "step with a reward" if missing_reward == "skip" else "whole step"
        raise InputError(f"{path} holds no {kind} yet. Let the actor act first.")
    return [(fields, Notes(observation_words=fields["spaces"].observation_words)) for fields in found if fields]


def _check_options(options: dict[str, Any]) -> None:
    for name, choices in ("decimal", (".", ",")), ("empty_cells", ("refuse", "skip", "previous")):
        if options.get(name, choices[0]) not in choices:
            raise InputError(f"{name} is {options[name]!r}, but must be {' or '.join(map(repr, choices))}.")
    if "max_gap" in options and "time_column" not in options:
        raise InputError("max_gap is a limit on the time between rows. Give time_column too.")
    if "one_step" in options and (others := [name for name in _ABOUT_ENDS if name in options]):
        raise InputError(f"With one_step, every row is an episode that terminates. Leave out {others[0]}.")


def _is_minari_folder(path: Path) -> bool:
    return any((path / inner).exists() for inner in _MINARI_FILES)


def _starts_as_pickle(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(1) == b"\x80"
