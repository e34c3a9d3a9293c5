"""Opening the right kind of actor for a path or a URL."""

import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfrl.core import InputError, real_number, whole_number
from tfrl.core.library_logs import library_logs_hidden
from tfrl.runtime import metadata
from tfrl.runtime.actor import Actor
from tfrl.runtime.litert import TFLiteActor
from tfrl.runtime.logbook import DecisionLog, Logbook
from tfrl.runtime.micro import header_actor
from tfrl.runtime.onnx import OnnxActor
from tfrl.runtime.plain_c import CActor
from tfrl.runtime.serving.client import ServingActor
from tfrl.runtime.serving.endpoint import is_url


def load(
    path_or_url: str | os.PathLike[str],
    *,
    seed: int | None = None,
    num_threads: int | None = None,
    delegates: Sequence[Any] | None = None,
    timeout: float = 10.0,
    log: str | os.PathLike[str] | None = None,
) -> Actor:
    """Returns an actor for an exported policy. That of a trainable file can go on learning.

    Args:
        path_or_url: A `.tflite`, `.onnx`, `.c` or `.h` file, a SavedModel, a folder of numbered SavedModels, whose
            newest is used, or a model on TF Serving: `http://host:8501/v1/models/name` or `grpc://host:8500/name`.
            A `.c` file is compiled and run, so load only one that you would run as a program.
        seed: Seeds the noise of `deterministic=False`, and any learning.
        num_threads: The threads of LiteRT or ONNX Runtime, for a `.tflite` or `.onnx` file.
        delegates: LiteRT's delegates, from `ai_edge_litert.interpreter.load_delegate`, for a `.tflite` file.
        timeout: For a URL, the seconds that one call may take, with any retries.
        log: A folder to which `act` and `decide` append each observation and action, the action's probability and the
            model's version, and `reward` the outcome. `tfrl.Episodes.load` reads it. Several actors may share one, and
            a job may take its finished `.steps` and `.decisions` files away at any time.
    """
    seed = None if seed is None else whole_number("seed", seed, minimum=0)
    num_threads = None if num_threads is None else whole_number("num_threads", num_threads)
    if is_url(path_or_url):
        actor: Actor = ServingActor(str(path_or_url), seed, real_number("timeout", timeout))
    else:
        actor = _from_disk(path := Path(path_or_url).expanduser(), seed, num_threads, delegates)
        actor.model_version = _version_of(path)
    if log is not None:
        folder = Path(log).expanduser()
        actor.logbook, actor.decision_log = Logbook(folder, actor.spaces), DecisionLog(folder, actor.spaces)
    return actor


def _version_of(path: Path) -> int:
    name = "" if path.is_file() else saved_model_in(path).name
    return int(name) if name.isdecimal() else checksum(path) or 0


def checksum(path: Path) -> int | None:
    """Returns the CRC-32 of a file or of the weights of a folder's newest SavedModel, or None if there is none."""
    if path.is_file():
        return zlib.crc32(content) if (content := path.read_bytes()) else None
    if not is_saved_model(path) and not _versions(path):
        return None
    return zlib.crc32(b"".join(map(Path.read_bytes, sorted(saved_model_in(path).glob("variables/*")))))


def _from_disk(path: Path, seed: int | None, num_threads: int | None, delegates: Sequence[Any] | None) -> Actor:
    if not path.exists():
        raise FileNotFoundError(
            f"{path} does not exist. Give an exported file, a SavedModel folder, or a URL with http:// or grpc://."
        )
    if path.suffix == ".keras":
        raise InputError(f"{path} is a saved agent. Open it with tfrl.load, or for a device export it to .tflite.")
    if path.is_file():
        match path.suffix.lower():
            case ".c":
                return CActor(path)
            case ".h":
                return header_actor(path)
            case ".onnx":
                return OnnxActor(path.read_bytes(), str(path), num_threads=num_threads)
        return _from_tflite(path, seed, num_threads, delegates)
    folder = saved_model_in(path)
    try:
        with library_logs_hidden(main_thread_only=True):
            from tfrl.runtime.saved_model import SavedModelActor
    except ModuleNotFoundError as error:
        raise InputError(
            f"{path} is a SavedModel, which needs TensorFlow. Install it, or use a .tflite file."
        ) from error
    return SavedModelActor(folder, seed)


def _from_tflite(path: Path, seed: int | None, num_threads: int | None, delegates: Sequence[Any] | None) -> Actor:
    actor = TFLiteActor(model := path.read_bytes(), str(path), seed=seed, num_threads=num_threads, delegates=delegates)
    if metadata.PLAN not in metadata.entries(model):
        return actor
    if delegates:
        raise InputError(f"{path} is trainable, and learns on the CPU alone. Leave out delegates.")
    from tfrl.runtime.learning.actor import TrainableActor, TrainableFile

    return TrainableActor(TrainableFile(model, str(path)), actor.description, seed, num_threads)


def saved_model_in(folder: Path) -> Path:
    """Returns a folder that is a SavedModel, or else its newest numbered version."""
    if is_saved_model(folder):
        return folder
    if not (versions := _versions(folder)):
        raise InputError(f"{folder} holds no SavedModel and no numbered versions. Give the path that export printed.")
    return versions[max(versions)]


def is_saved_model(folder: Path) -> bool:
    return (folder / "saved_model.pb").exists()


def newest_version(folder: Path) -> int:
    """Returns the highest version in a folder that has TF Serving's layout, or 0 if there is none."""
    return max(_versions(folder), default=0)


def _versions(folder: Path) -> dict[int, Path]:
    return {int(entry.name): entry for entry in folder.glob("*") if entry.name.isdecimal()}
