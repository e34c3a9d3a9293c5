"""The `.npz` file of episodes: one array for each leaf of each field."""

import contextlib
import itertools
import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import tfrl
from tfrl.core import InputError, Nest, Spaces, check_version
from tfrl.core.files import staged
from tfrl.core.nests import map_nest, paths_of
from tfrl.core.text import is_text
from tfrl.episodes import npz_foreign
from tfrl.episodes.limits import check_size, pickle_error
from tfrl.episodes.notes import Notes
from tfrl.episodes.words import Numbering

FORMAT_VERSION = 3
FIELDS: tuple[str, ...] = "observations", "actions", "rewards", "terminations", "truncations", "final_observations"
FIELDS += "log_probs", "model_versions", "unmarked_ends", "ids", "costs"


def write(path: Path, fields: dict[str, Nest], numbering: Numbering, notes: Notes) -> None:
    """Writes the fields, with a JSON description of their nesting, their spaces, their words and their columns."""
    check_path(path)
    keys = {name: paths_of(field, name) for name, field in fields.items()}
    arrays: dict[str, Any] = {}

    def keep(key: str, array: np.ndarray) -> str:
        key = re.sub(r"[\\\0]", "_", key)  # A zip file cannot have these in a name.
        key = next(name for name in (key + "_" * count for count in itertools.count()) if name not in arrays)
        arrays[key] = array.astype(str) if is_text(array) else array
        return key

    layout = {name: _to_json(map_nest(keep, keys[name], field)) for name, field in fields.items()}
    about = {
        "tfrl": tfrl.__version__,
        "layout": layout,
        "spaces": numbering.spaces and numbering.spaces.to_json(),
        "action_words": numbering.words,
        "guessed_words": numbering.guessed,
        "observation_words": notes.observation_words,
        "columns": notes.columns,
    }
    with staged(path) as draft, draft.open("wb") as file:
        np.savez_compressed(file, **arrays, format_version=FORMAT_VERSION, description=json.dumps(about))


def check_path(path: Path) -> None:
    if path.suffix.lower() != ".npz" or path.is_dir():
        raise InputError(f"Cannot save episodes as {path}. Give the name of a file that ends in .npz.")


def is_own(path: Path) -> bool:
    """Whether tfrl wrote a file. `read` reports any fault."""
    with contextlib.suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as file:
        return "format_version.npy" in file.namelist()
    return False


def spaces_in(path: Path) -> Spaces | None:
    """Returns those of a file that tfrl recorded, without reading its steps. `read` reports any fault."""
    with contextlib.suppress(Exception), np.load(path, allow_pickle=False) as file:
        return Spaces.from_json(json.loads(str(file["description"]))["spaces"])
    return None


def read(path: Path, max_bytes: int, options: dict[str, Any]) -> tuple[dict[str, Any], Notes]:
    """Returns the arguments of `Episodes`."""
    with opened(path, max_bytes, pickle_error(str(path))) as file:
        if "format_version" not in file:
            return npz_foreign.read(file, str(path), options)
        check_version(str(path), int(file["format_version"]), FORMAT_VERSION)
        description = json.loads(str(file["description"]))
        keys = {name: _from_json(description["layout"][name]) for name in FIELDS if name in description["layout"]}
        spaces = description["spaces"] and Spaces.from_json(description["spaces"])
        fields = map_nest(file.__getitem__, keys) | {
            "spaces": spaces,
            "action_words": description.get("action_words") or None,
        }
        names = {name: description.get(name) for name in ("observation_words", "columns")}
        return fields, Notes(description.get("guessed_words", False), **names)


@contextlib.contextmanager
def opened(path: Path, max_bytes: int, if_pickled: InputError) -> Iterator[np.lib.npyio.NpzFile]:
    """Yields any `.npz` file, and turns what goes wrong in reading it into an error that names it."""
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is truncated, or is not an .npz file. Copy or save it again.")
    try:
        with np.load(path, allow_pickle=False) as file:
            check_size(str(path), sum(entry.file_size for entry in file.zip.infolist()), max_bytes)
            yield file
    except InputError:
        raise
    except (EOFError, LookupError, MemoryError, TypeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        if "allow_pickle" in str(error):
            raise if_pickled from None
        raise InputError(f"{path} is damaged. Copy or save it again. NumPy said: {error}") from error


def _to_json(keys: Nest) -> Any:
    if isinstance(keys, dict):  # As lists, since a JSON object has no integer keys.
        return {"keys": list(keys), "parts": list(map(_to_json, keys.values()))}
    return list(map(_to_json, keys)) if isinstance(keys, tuple) else keys


def _from_json(layout: Any) -> Nest:
    if isinstance(layout, dict):
        return dict(zip(layout["keys"], map(_from_json, layout["parts"]), strict=True))
    return tuple(map(_from_json, layout)) if isinstance(layout, list) else layout
