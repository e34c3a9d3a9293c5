"""Writing and reading an agent's Keras files, so that a failure loses nothing."""

import contextlib
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras

from tfrl.core import InputError, check_version
from tfrl.core.files import drafting, staged
from tfrl.core.migrations import absent_settings, earlier_class_defaults

FORMAT_VERSION = 3


def options_of(agent_class: type, config: dict[str, Any]) -> dict[str, Any]:
    """Returns the keywords in a saved agent's config, brought up to today's format."""
    check_version("The saved agent", config["format_version"], FORMAT_VERSION)
    options = keras.saving.deserialize_keras_object(config)
    version = options.pop("format_version")
    return absent_settings(version) | earlier_class_defaults(agent_class, version, atari=False) | options


def save(model: keras.Model, path: Any, overwrite: bool, options: dict[str, Any]) -> None:
    is_zipped = options.get("zipped") is not False
    if is_zipped and not str(path).endswith(".keras"):
        raise InputError(f"The path is {path}, but must end in .keras. For SavedModel and TFLite use export.")
    if not is_zipped:
        _try_the_room(model, path)
    _write(lambda to: keras.Model.save(model, to, overwrite, **options), path, is_zipped and _is_ours(path, overwrite))


def save_weights(model: keras.Model, path: Any, overwrite: bool, options: dict[str, Any]) -> None:
    is_ours = _is_ours(path, overwrite)
    if is_ours and options.get("max_shard_size") is None:
        _write(lambda to: to.write_bytes(_weights_file(model, str(to), **options)), path, True)
    else:
        _try_the_room(model, path)
        _write(lambda to: keras.Model.save_weights(model, to, overwrite, **options), path, is_ours)


@contextlib.contextmanager
def reading_weights(path: Any, differences: Callable[[], str]) -> Iterator[None]:
    """Says why a load has failed."""
    try:
        yield
    except FileNotFoundError:
        raise FileNotFoundError(f"{path} does not exist. Give a file from save_weights or save.") from None
    except Exception as error:  # HDF5 reports damage with errors of many classes.
        raise InputError(
            f"{path} is damaged, or holds the weights of an agent with other spaces or networks. {differences()}"
            f"Keras said: {error}"
        ) from error


def _write(write: Callable[[Any], Any], path: Any, is_staged: bool) -> None:
    """Keras writes in place. It is left to do so only where it must ask first, or write a folder or a remote file."""
    if not is_staged:
        write(path)
        return
    with staged(Path(path).expanduser()) as draft:
        write(draft)


def _try_the_room(model: keras.Model, path: Any) -> None:
    """HDF5 crashes the process when the disk fills up. So before it writes to a disk itself, Python writes as much."""
    if "://" not in str(path):
        with drafting(Path(path).expanduser()) as trial:
            trial.write_bytes(_weights_file(model, "trial.weights.h5"))


def _weights_file(model: keras.Model, name: str, **options: Any) -> bytes:
    keras.Model.save_weights(model, buffer := _NamedBuffer(name), **options)
    return buffer.getvalue()


class _NamedBuffer(io.BytesIO):
    """Keras writes weights into memory, but first checks the suffix of the name."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name

    def __str__(self) -> str:
        return self._name


def _is_ours(path: Any, overwrite: bool) -> bool:
    """Whether it is a local file that may be replaced without asking."""
    return "://" not in str(path) and (overwrite or not Path(path).expanduser().exists())
