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
_MAY_CHANGE = {"run", "out", "steps", "epochs", "envs", "workers", "asynchronous", "seeds", "jobs", "test_episodes"}
_MAY_CHANGE |= {"export", "quantize"}
"""The options that may differ when a run goes on."""


@contextlib.contextmanager
def claimed(options: argparse.Namespace) -> Iterator[Path]:
    """Yields the locked folder. It stays marked as unfinished if the block fails and leaves a backup to go on from."""
    import filelock

    command = command_of(options)
    unfinished = filter(has_backup, sorted(Path("runs").glob(f"{_stem(options)}-*")))
    for folder in [options.out] if options.out else itertools.chain(unfinished, numbered(options)):
        if not (obstacle := _obstacle(folder, command)):
            made = [each for each in (folder, *folder.parents) if not each.exists()]
            folder.mkdir(parents=True, exist_ok=True)
            try:
                lock = filelock.FileLock(folder / _LOCK).acquire(timeout=0)
                break
            except filelock.Timeout:
                obstacle = "is in use by a run that is still going. Wait for it, or give another --out."
    else:
        raise InputError(f"{folder} {obstacle}")
    try:
        with lock:
            try:
                write_json(folder / _COMMAND, command)
                yield folder
                (folder / _COMMAND).unlink()
            finally:
                if not has_backup(folder):
                    (folder / _COMMAND).unlink(missing_ok=True)
                with contextlib.suppress(OSError):  # Windows refuses, and there filelock deletes it after the release.
                    (folder / _LOCK).unlink()
    except BaseException:
        for each in made:
            with contextlib.suppress(OSError):  # Only a command that was refused leaves it empty.
                each.rmdir()
        raise


def numbered(options: argparse.Namespace, suffix: str = "") -> Iterator[Path]:
    """Yields the default folders of a command, such as runs/ppo-CartPole-v1-1, without end."""
    return (Path("runs", f"{_stem(options)}{suffix}-{number}") for number in itertools.count(1))


def _stem(options: argparse.Namespace) -> str:
    return re.sub(r"[^\w.-]+", "-", f"{options.algorithm}-{options.env or options.demonstrations}")


def command_of(options: argparse.Namespace) -> dict[str, Any]:
    """Returns the options that must stay the same when a run goes on, as JSON holds them."""
    kept = {name: value for name, value in vars(options).items() if name not in _MAY_CHANGE}
    return json.loads(json.dumps(kept, default=str))


def changed_options(earlier: dict[str, Any], command: dict[str, Any]) -> list[str]:
    """Returns the names of the options that both commands have, with different values."""
    return [name for name, value in command.items() if earlier.get(name, value) != value]


def write_json(path: Path, content: dict[str, Any]) -> None:
    with staged(path) as draft:
        draft.write_text(json.dumps(content, indent=1), "utf-8")


def _obstacle(folder: Path, command: dict[str, Any]) -> str | None:
    """Returns why a command cannot have a folder, or None if it can."""
    if has_backup(folder) and (folder / _COMMAND).exists():
        earlier = json.loads((folder / _COMMAND).read_text("utf-8"))
        for name in changed_options(earlier, command):
            return (
                f"holds an unfinished run whose {name} was {earlier[name]!r}. "
                "Run that command again to go on with it, give another --out, or delete the folder."
            )
        return None
    paths = [folder / name for name in (AGENT, TFLITE, SAVED_MODEL, HISTORY, CURVE)]
    if any(path.exists() and path.stat().st_size for path in paths):  # A failure may leave an empty history.
        return "already holds a run. Give another --out, or delete that folder."
    return None


def is_finished(folder: Path) -> bool:
    return (folder / TFLITE).exists() and not (folder / _COMMAND).exists()


def has_backup(folder: Path) -> bool:
    return (folder / BACKUP / "backup.json").exists()
