"""The folder of a run, a study or a search, in which the same command goes on after an interruption."""

import contextlib
import itertools
import json
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tfrl.core.errors import InputError, check_version
from tfrl.core.files import staged

SETTINGS, _LOCK = "settings.toml", ".lock"


@contextlib.contextmanager
def claimed(
    out: Path | None, name: str, is_unfinished: Callable[[Path], bool], obstacle: Callable[[Path], str | None]
) -> Iterator[Path]:
    """Yields a locked folder: `out`, or else an unfinished or a new one such as runs/NAME-1.

    Args:
        obstacle: Returns why the command cannot have a folder, or None if it can.
    """
    import filelock

    stem = re.sub(r"[^\w.-]+", "-", name)
    unfinished = filter(is_unfinished, sorted(Path("runs").glob(f"{stem}-*")))
    numbered = (Path("runs", f"{stem}-{number}") for number in itertools.count(1))
    for folder in [out] if out else itertools.chain(unfinished, numbered):
        if not (fault := obstacle(folder)):
            made = [each for each in (folder, *folder.parents) if not each.exists()]
            folder.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(filelock.Timeout):
                lock = filelock.FileLock(folder / _LOCK).acquire(timeout=0)
                break
    else:
        fault = f"{fault}. Delete it" if fault else "is in use by a run that is still going. Wait for it"
        raise InputError(f"{folder} {fault}, or give another folder as out (--out).")
    try:
        with lock:
            try:
                yield folder
            finally:
                with contextlib.suppress(OSError):  # Windows refuses, and there filelock deletes it after the release.
                    (folder / _LOCK).unlink()
    finally:
        for each in made:
            with contextlib.suppress(OSError):  # Only a command that was refused leaves it empty.
                each.rmdir()


def changed(earlier: Mapping[str, Any], command: Mapping[str, Any]) -> list[str]:
    """Returns the names of the options that both commands have, with different values."""
    return [name for name, value in command.items() if earlier.get(name, value) != value]


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    with staged(path) as draft:
        draft.write_text(json.dumps(content, indent=1), "utf-8")


def read_json(path: Path, newest: int, convert: Callable[..., Any] = dict) -> Any:
    """Returns what `convert` makes of the entries of a file, besides its `format_version`."""
    try:
        content = json.loads(path.read_text("utf-8-sig"))
        check_version(str(path), content.pop("format_version"), newest)
        return convert(content)
    except InputError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not as tfrl wrote it. Delete its folder, or give another as out.") from error
