"""Finding out what kind of export a path holds."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfrl.errors import InputError
from tfrl.runtime import litert
from tfrl.runtime.actor import Actor
from tfrl.runtime.exported import ExportedActor


def load(
    path_or_url: str | os.PathLike[str],
    *,
    seed: int | None = None,
    num_threads: int | None = None,
    delegates: Sequence[Any] | None = None,
) -> Actor:
    """Returns an actor for an exported policy.

    Args:
        path_or_url: A `.tflite` file, a SavedModel, or a folder of numbered SavedModels, whose newest is used.
        seed: Seeds the noise of `deterministic=False`.
        num_threads: LiteRT's threads, for a `.tflite` file.
        delegates: LiteRT's delegates, from `ai_edge_litert.interpreter.load_delegate`, for a `.tflite` file.
    """
    path = Path(path_or_url).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist. Give a .tflite file or a SavedModel folder.")
    if path.suffix == ".keras":
        raise InputError(f"{path} is a saved agent, not an export. Open it with tfrl.load.")
    if path.is_file():
        return ExportedActor(litert.read_signatures(path, num_threads, delegates), str(path), seed)

    if not is_saved_model(path):
        if not (version := newest_version(path)):
            raise InputError(f"{path} holds no SavedModel and no numbered versions. Give the path that export printed.")
        path /= str(version)
    from tfrl.runtime import saved_model

    return ExportedActor(saved_model.read_signatures(path), str(path), seed)


def is_saved_model(folder: Path) -> bool:
    return (folder / "saved_model.pb").exists()


def newest_version(folder: Path) -> int:
    """Returns the highest version in a folder that has TF Serving's layout, or 0 if there is none."""
    return max((int(entry.name) for entry in folder.glob("*") if entry.name.isdecimal()), default=0)
