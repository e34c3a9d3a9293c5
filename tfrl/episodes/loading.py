"""Choosing the reader for a source of episodes."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.core import InputError, Spaces
from tfrl.episodes import decisions, lerobot, log, minari, npz
from tfrl.episodes.limits import pickle_error
from tfrl.episodes.notes import Notes

TABLE, ARRAYS, SAVED = "a CSV file or another table", "another program's .npz file", "an .npz file of tfrl's"
LOG, LEROBOT, MINARI = "an actor's log", "a LeRobot dataset", "a Minari dataset"
_TAKEN_BY: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(["action_words", "one_step"], (TABLE, ARRAYS, SAVED, LOG, LEROBOT, MINARI)),
    **dict.fromkeys(["observation_columns", "action_columns", "ignored_columns"], (TABLE, ARRAYS, LEROBOT)),
    **dict.fromkeys(["decimal", "observation_words", "time_column", "empty_cells", "id_columns"], (TABLE,)),
    **dict.fromkeys(["missing_reward", "rewards"], (LOG,)),
    "image_size": (LEROBOT,),
}
"""The kinds of source that take a keyword of `Episodes.load`, unless those are tables and other programs' arrays."""
_TABLES = {".csv", ".tsv", ".tab", ".txt", ".log", ".parquet", ".pq"}
_PARQUET_FOLDER = "*.parquet", "*=*/**/*.parquet", "chunk-*/*.parquet"
"""It has parts, partitions such as day=1, or chunks."""
_PICKLES = {".pkl", ".pickle", ".p", ".pt", ".pth", ".joblib"}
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
    return _kind_of(source) == TABLE


def names_episodes(source: Any) -> bool:
    """An env's id is text too. So text counts only with the suffix of a known file, or as a folder with steps."""
    return isinstance(source, os.PathLike) or is_stream(source) or _kind_of(source) is not None


def takes(source: Any, keyword: str) -> bool:
    """Whether a keyword of `Episodes.load` means anything for a source."""
    return _kind_of(source) in _takers(keyword)


def _takers(keyword: str) -> tuple[str, ...]:
    return _TAKEN_BY.get(keyword, (TABLE, ARRAYS))


def _expanded(source: Any) -> Any:
    return Path(source).expanduser() if isinstance(source, str | os.PathLike) else source


def _kind_of(source: Any) -> str | None:
    if not isinstance(path := _expanded(source), Path):
        return TABLE if is_frame(source) else MINARI if hasattr(source, "iterate_episodes") else None
    if (path / "meta" / "info.json").is_file():
        return LEROBOT
    if path.suffix.lower() in _TABLES or any(any(path.glob(pattern)) for pattern in _PARQUET_FOLDER):
        return TABLE
    if path.suffix.lower() == ".npz":
        return SAVED if npz.is_own(path) else ARRAYS
    if log.is_log(path):
        return LOG
    return MINARI if any((path / inner).exists() for inner in _MINARI_FILES) else None


def read(
    source: Any, spaces: Spaces | None, max_bytes: int, options: dict[str, Any], *, check_actions: bool
) -> list[tuple[dict[str, Any], Notes]]:
    """Returns the arguments of one `Episodes`, or of two for a log. `options` has the keywords that the caller set."""
    kind = _checked_kind(source := _expanded(source))
    _check_options(options, kind, str(source) if isinstance(source, Path) else "this")
    if kind == TABLE:
        from tfrl.episodes import table  # Not at the top: pandas takes a second to load, and a device has none.

        return [table.read(source, spaces, max_bytes, options, check_actions)]
    if kind == LOG:
        return _read_log(source, max_bytes, options)
    if kind == LEROBOT:
        return [lerobot.read(source, spaces, max_bytes, options)]
    return [(minari.read(source, max_bytes), Notes()) if kind == MINARI else npz.read(source, max_bytes, options)]


def _checked_kind(source: Any) -> str:
    kind = _kind_of(source)
    if not isinstance(source, Path):
        if kind is None:
            raise InputError(f"The source is a {type(source).__name__}, but must be a path, a frame or {MINARI}.")
        return kind
    if not source.exists() and not _MINARI_ID.fullmatch(source.as_posix()):
        raise FileNotFoundError(f"{source} does not exist. Give an .npz, .csv or .tsv file, or a Minari dataset.")
    if source.suffix.lower() in _PICKLES or (source.is_file() and np.fromfile(source, "S1", 1).tobytes() == b"\x80"):
        raise pickle_error(str(source))
    if kind is None and (source.is_file() or not _MINARI_ID.fullmatch(source.name)):
        raise InputError(
            f"{source} is no .npz, .csv or .tsv file or Minari dataset, nor Parquet or an actor's log, and has no "
            "meta/info.json of LeRobot's. Unpack an archive, save a workbook as CSV, and give other arrays to "
            "tfrl.Episodes(observations, actions, ...)."
        )
    return kind or MINARI


def _check_options(options: dict[str, Any], kind: str, source: str) -> None:
    for name, choices in ("decimal", (".", ",")), ("empty_cells", ("refuse", "skip", "previous")):
        if options.get(name, choices[0]) not in choices:
            raise InputError(f"{name} is {options[name]!r}, but must be {' or '.join(map(repr, choices))}.")
    if "max_gap" in options and "time_column" not in options:
        raise InputError("max_gap is a limit on the time between rows. Give time_column too.")
    if "one_step" in options and (others := [name for name in _ABOUT_ENDS if name in options]):
        raise InputError(f"With one_step, every row is an episode that terminates. Leave out {others[0]}.")
    for name in options:
        if kind not in _takers(name) and not (name == "reward_column" and "rewards" in options):
            raise InputError(f"{name} is for {_takers(name)[0]}, but {source} is {kind}. Leave it out.")


def _read_log(path: Path, max_bytes: int, options: dict[str, Any]) -> list[tuple[dict[str, Any], Notes]]:
    """Reads what `decide` has logged, and what `act` has."""
    log.check_missing_reward(missing_reward := options.get("missing_reward"))
    outcomes = list[str](), np.zeros((0, 3))
    if (source := options.get("rewards")) is not None:
        from tfrl.episodes import table

        if not is_table(source):
            raise InputError(f"rewards is {source!r}, but must be a CSV or Parquet file, or a data frame.")
        outcomes = table.read_rewards(_expanded(source), max_bytes, options)
    found = decisions.read(path, max_bytes, missing_reward, outcomes), log.read(path, max_bytes, missing_reward)
    if not any(found):
        kind = "step with a reward" if missing_reward == "skip" else "whole step"
        raise InputError(f"{path} holds no {kind} yet. Let the actor act first.")
    if found[0] and found[1] and found[1]["rewards"] is None:
        found[1]["rewards"] = np.full(len(found[1]["terminations"]), np.nan)
    return [(fields, Notes(observation_words=fields["spaces"].observation_words)) for fields in found if fields]
