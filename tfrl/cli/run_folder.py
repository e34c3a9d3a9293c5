"""The folder of a run of `tfrl train`: a new one, or that of the same command's unfinished run."""

import argparse
import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfrl.core import folders

AGENT, TFLITE, SAVED_MODEL = "agent.keras", "policy.tflite", "saved_model"
HISTORY, CURVE, BACKUP, STUDY, _COMMAND = "history.csv", "curve.png", "backup", "study.json", "unfinished.json"
_MAY_CHANGE = {"run", "out", "steps", "epochs", "envs", "workers", "asynchronous", "seeds", "jobs", "test_episodes"}
_MAY_CHANGE |= {"export", "quantize", "min_agreement"}
"""The options that may differ when a run goes on."""


@contextlib.contextmanager
def claimed(options: argparse.Namespace) -> Iterator[Path]:
    """Yields the locked folder. It stays marked as unfinished if the block fails and leaves a backup to go on from."""
    command = command_of(options)
    with folders.claimed(options.out, name_of(options), has_backup, lambda each: _obstacle(each, command)) as folder:
        folders.write_json(folder / _COMMAND, command)
        try:
            yield folder
        except BaseException:
            if not has_backup(folder):
                (folder / _COMMAND).unlink()
            raise
        (folder / _COMMAND).unlink()


def name_of(options: argparse.Namespace) -> str:
    return f"{options.algorithm}-{options.env or options.demonstrations}"


def command_of(options: argparse.Namespace) -> dict[str, Any]:
    """Returns the options that must stay the same when a run goes on, as JSON holds them."""
    kept = {name: value for name, value in vars(options).items() if name not in _MAY_CHANGE}
    return json.loads(json.dumps(kept, default=str))


def _obstacle(folder: Path, command: dict[str, Any]) -> str | None:
    if has_backup(folder) and (folder / _COMMAND).exists():
        earlier = json.loads((folder / _COMMAND).read_text("utf-8"))
        for name in folders.changed(earlier, command):
            return f"holds an unfinished run whose {name} was {earlier[name]!r}, and only that command goes on with it"
        return None
    if (folder / folders.SETTINGS).exists() and not (folder / HISTORY).exists():  # It is the user's, or a search's.
        return f"already holds a {folders.SETTINGS}, which this run would replace"
    paths = [folder / name for name in (AGENT, TFLITE, SAVED_MODEL, HISTORY, CURVE, STUDY)]
    is_used = any(path.exists() and path.stat().st_size for path in paths)  # A failure may leave an empty history.
    return "already holds a run" if is_used else None


def is_finished(folder: Path) -> bool:
    return (folder / TFLITE).exists() and not (folder / _COMMAND).exists()


def has_backup(folder: Path) -> bool:
    return (folder / BACKUP / "backup.json").exists()
