"""The files of a backup. `backup.json` names the others and is replaced last, so the folder is always one whole."""

import contextlib
import json
import uuid
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np

import tfrl
from tfrl.agents.agent import Agent
from tfrl.agents.weights import take_layout
from tfrl.core import InputError, check_version, migrations
from tfrl.core.files import clear_stale_drafts, staged
from tfrl.core.migrations import AGENT_VERSION
from tfrl.replay import journal
from tfrl.schedules import Linear, Schedule

MANIFEST, _LOCK, _WEIGHTS = "backup.json", "backup.lock", "agent-*.weights.h5"
_PRIORITIES = "priorities-*.npz"
_UNSAVED = "learning_rate", "seed_generator_state"
"""Variables that `load_weights` does not bring back."""


class BackupFolder:
    """The folder of an agent's backup, which one run at a time holds until it calls `close`."""

    def __init__(self, path: Path, agent: Agent) -> None:
        path.mkdir(parents=True, exist_ok=True)
        self._path, self._agent = path, agent
        self._earlier: dict[str, Any] = {}
        self._lock = filelock.FileLock(path / _LOCK, timeout=0)
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise InputError(f"Another run is using {path}. Wait for it, or give another folder.") from None
        replay, self._priorities = agent.learner.replay, agent.learner.priorities
        self._journal = None if replay is None else journal.Journal(path, replay)

    def close(self) -> None:
        self._lock.release()

    def write(self, run: dict[str, Any]) -> None:
        """Saves the agent, with `run` beside it."""
        agent, weights = self._agent, _WEIGHTS.replace("*", uuid.uuid4().hex)
        try:
            agent.save_weights(self._path / weights)
            if self._journal:
                self._journal.extend()
            manifest = {
                "format_version": AGENT_VERSION,
                "tfrl": tfrl.__version__,
                "identity": self._identity(),
                "earlier_defaults": self._earlier,
                "seed": agent.seed,
                "weights": weights,
                "replay": self._journal.entries if self._journal else [],
                "priorities": self._write_priorities(),
                "variables": [variable.numpy().tolist() for variable in self._unsaved()],
                "generator": agent.noise_generator.bit_generator.state,
                "run": run,
            }
            with staged(self._path / MANIFEST) as draft:
                draft.write_text(json.dumps(manifest, default=lambda value: np.asarray(value).tolist()), "utf-8")
        except OSError as error:
            raise OSError(
                f"The backup could not be written to {self._path}, and the one before it is intact: {error}"
            ) from error
        finally:
            _delete_unnamed(self._path)

    def read(self, check: Callable[[dict[str, Any]], None] = lambda run: None) -> dict[str, Any] | None:
        """Restores the agent and returns what was beside it, or None if there is no backup. `check` sees that first."""
        agent = self._agent
        try:
            if (manifest := _read_manifest(self._path)) is None:
                return None
            self._check_same_run(manifest)
            check(manifest["run"])
            if self._journal:
                self._journal.restore(manifest["replay"])
            if self._priorities and manifest["priorities"]:
                with np.load(self._path / Path(manifest["priorities"]).name, allow_pickle=False) as arrays:
                    self._priorities.restore(dict(arrays))
            agent.load_weights(self._path / Path(manifest["weights"]).name)
            for variable, value in zip(self._unsaved(), manifest["variables"], strict=True):
                variable.assign(np.array(value, variable.dtype))
            self._earlier, declared = _earlier_defaults(agent, manifest), agent.setting_values.declared
            earlier = migrations.with_schedules(self._earlier, Linear)
            movable = {name: value for name, value in earlier.items() if not declared[name].fixed}
            agent.setting_values.update({"seed": manifest["seed"], **movable})
            if movable:
                agent.engine.forget_compiled()
            agent.noise_generator.bit_generator.state = manifest["generator"]
            return manifest["run"]
        except InputError:
            raise
        except (EOFError, FileNotFoundError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
            raise InputError(
                f"The backup in {self._path} is damaged: {error!r}. Copy it again, or delete it to start afresh."
            ) from error

    def _write_priorities(self) -> str | None:
        """Writes all of any priorities, since unlike the steps they keep changing. Returns the file's name."""
        if self._priorities is None:
            return None
        arrays: dict[str, Any] = self._priorities.dump()
        with staged(self._path / (name := _PRIORITIES.replace("*", uuid.uuid4().hex))) as draft:
            np.savez(draft, **arrays)
        return name

    def _identity(self) -> dict[str, str]:
        agent = self._agent
        settings = {name: _spelled(value) for name, value in agent.setting_values.given.items() if name != "seed"}
        spaces = agent.env_spaces.to_json()
        for name in "frame_stacks", "columns", "env_options":  # These describe the env, which is compared apart.
            spaces.pop(name, None)
        return {"algorithm": type(agent).__name__, "spaces": json.dumps(spaces), **settings}

    def _check_same_run(self, manifest: dict[str, Any]) -> None:
        ours, theirs = self._identity(), manifest["identity"] | {"seed": str(manifest["seed"])}
        for name in _earlier_defaults(self._agent, manifest):
            del ours[name]
        if not self._agent.setting_values.seed_was_drawn:
            ours["seed"] = str(self._agent.seed)
        if self._agent.env_steps < (began_at := manifest["run"]["began_at"]):
            raise InputError(
                f"{self._path} holds the backup of a later call of fit, which began at step {began_at:,}. "
                "Give each call its own folder, with keep=True so that finished ones are not repeated."
            )
        check_same(self._path, ours, theirs)

    def _unsaved(self) -> list[Any]:
        return [variable for variable in self._agent.engine.state() if variable.name in _UNSAVED]


def take_earlier_layout(path: Path, agent: Agent) -> None:
    """Gives an agent the networks that it had when the run in this folder began. `read` reports any fault."""
    with contextlib.suppress(KeyError, OSError, TypeError, ValueError):
        if manifest := _read_manifest(path):
            take_layout(agent, _earlier_defaults(agent, manifest), path / Path(manifest["weights"]).name)


def _read_manifest(path: Path) -> dict[str, Any] | None:
    """Returns the `backup.json` in a folder, in today's format, or None if there is none."""
    if not (file := path / MANIFEST).exists():
        return None
    manifest = json.loads(file.read_text("utf-8"))
    check_version(str(file), manifest["format_version"], AGENT_VERSION)
    return migrations.backup_manifest(manifest)


def _earlier_defaults(agent: Agent, manifest: dict[str, Any]) -> dict[str, Any]:
    atari = agent.spaces.preprocessing is not None
    return migrations.backup_defaults(manifest, type(agent), agent.setting_values.chosen, atari=atari)


def check_same(path: Path, ours: Mapping[str, str], theirs: Mapping[str, str], advice: str = "") -> None:
    """Refuses the backup in a folder if its run differs from ours in anything that both describe."""
    for name, value in ours.items():
        if theirs.get(name, value) != value:
            raise InputError(
                f"{path} holds the backup of another run: its {name} is {theirs[name][:200]}, not {value[:200]}. "
                f"Give another folder, or delete that one.{advice}"
            )


def _spelled(setting: Any) -> str:
    """Returns a setting as text. A schedule's steps are left out, since those of the run may change."""
    return (
        f"{type(setting).__name__}({setting.start}, {setting.end})" if isinstance(setting, Schedule) else repr(setting)
    )


def delete(path: Path) -> None:
    """Deletes a backup, and its folder unless that holds anything else."""
    (path / MANIFEST).unlink(missing_ok=True)
    _delete_unnamed(path)
    with contextlib.suppress(OSError):  # Windows refuses to delete a lock that is held.
        (path / _LOCK).unlink(missing_ok=True)
        path.rmdir()


def _delete_unnamed(folder: Path) -> None:
    """Deletes the files of earlier and unfinished backups, which are those that the manifest on disk does not name."""
    kept = []
    if manifest := _read_manifest(folder):
        kept = [manifest["weights"], manifest["priorities"], *(entry[0] for entry in manifest["replay"])]
    for pattern in _WEIGHTS, _PRIORITIES, journal.PATTERN:
        for path in folder.glob(pattern.replace("*", "[0-9a-f]" * 32)):
            if path.name not in kept:
                path.unlink()
    clear_stale_drafts(folder)
