"""The folder of a run of `tfrl train`: a new one, or that of the same command's unfinished run."""

import argparse
import contextlib
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfrl.core import InputError
from tfrl.core.files import staged

AGENT, TFLITE, SAVED_MODEL = "agent.keras", "policy.tflite", "saved_model"
SETTINGS, HISTORY, CURVE = "settings.toml", "history.csv", "curve.png"
BACKUP, _COMMAND, _LOCK = "backup", "unfinished.json", ".lock"
_MAY_CHANGE = {"run", "out", "steps", "epochs", "envs", "workers", "asynchronous", "seeds", "test_episodes"}
"""The options that may differ when a run goes on."""


@contextlib.contextmanager
def claimed(options: argparse.Namespace) -> Iterator[Path]:
    """Yields the folder, which stays marked as unfinished unless the block ends well."""
    import filelock

    command = command_of(options)
    numbered = (Path("runs", f"{stem(options)}-{number}") for number in itertools.count(1))
    for folder in [options.out] if options.out else itertools.chain(_unfinished(options), numbered):
        if not (obstacle := _obstacle(folder, command)):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                lock = filelock.FileLock(folder / _LOCK).acquire(timeout=0)
                break
            except filelock.Timeout:
                obstacle = "is in use by a run that is still going. Wait for it, or give another --out."
    else:
        raise InputError(f"{folder} {obstacle}")
    with lock:
        with staged(folder / _COMMAND) as draft:
            draft.write_text(json.dumps(command), "utf-8")
        yield folder
        (folder / _COMMAND).unlink()
        (folder / _LOCK).unlink()


def check_free(options: argparse.Namespace) -> None:
    """Refuses a wrong `--out` at once."""
    if obstacle := _obstacle(options.out, command_of(options)):
        raise InputError(f"{options.out} {obstacle}")


def earlier_settings(options: argparse.Namespace) -> Path | None:
    """Returns the file of settings of the run that this command goes on with, if there is one."""
    import filelock

    for folder in _unfinished(options):
        if (folder / SETTINGS).exists() and not _obstacle(folder, command_of(options)):
            with contextlib.suppress(filelock.Timeout), filelock.FileLock(folder / _LOCK, timeout=0):
                return folder / SETTINGS
    return None


def stem(options: argparse.Namespace) -> str:
    return re.sub(r"[^\w.-]+", "-", f"{options.algorithm}-{options.env or options.demonstrations}")


def _unfinished(options: argparse.Namespace) -> list[Path]:
    folders = [options.out] if options.out else sorted(Path("runs").glob(f"{stem(options)}-*"))
    return [folder for folder in folders if has_backup(folder) and (folder / _COMMAND).exists()]


def command_of(options: argparse.Namespace) -> dict[str, Any]:
    kept = {name: value for name, value in vars(options).items() if name not in _MAY_CHANGE}
    return json.loads(json.dumps(kept, default=str))


def _obstacle(folder: Path, command: dict[str, Any]) -> str | None:
    if has_backup(folder) and (folder / _COMMAND).exists():
        earlier = json.loads((folder / _COMMAND).read_text("utf-8"))
        for name in (name for name, value in command.items() if earlier.get(name, value) != value):
            return (
                f"holds an unfinished run whose {name} was {earlier[name]!r}. "
                "Run that command again to go on with it, give another --out, or delete the folder."
            )
        return None
    return "already holds a run. Give another --out, or delete that folder." if _has_results(folder) else None


def is_finished(folder: Path) -> bool:
    return (folder / TFLITE).exists() and not (folder / _COMMAND).exists()


def has_backup(folder: Path) -> bool:
    return (folder / BACKUP / "backup.json").exists()


def _has_results(folder: Path) -> bool:
    """A run that failed before its first epoch leaves an empty history, which does not count."""
    paths = [folder / name for name in (AGENT, TFLITE, SAVED_MODEL, HISTORY, CURVE)]
    return any(path.exists() and path.stat().st_size for path in paths)
