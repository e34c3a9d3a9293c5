"""The files of a backup. `backup.json` names the others and is replaced last, so the folder is always one whole."""

import ast
import contextlib
import json
import uuid
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from tfrl.agents.agent import Agent
from tfrl.agents.weights import take_layout
from tfrl.core import InputError, check_version
from tfrl.core.files import clear_stale_drafts, staged
from tfrl.core.migrations import absent_settings, earlier_class_defaults
from tfrl.replay import journal
from tfrl.schedules import Linear, Schedule

FORMAT_VERSION = 3
MANIFEST, _LOCK, _WEIGHTS = "backup.json", "backup.lock", "agent-*.weights.h5"
_PRIORITIES = "priorities-*.npz"
_LATER_PARTS = dict.fromkeys(["memory", "reward_model", "curiosity"], "None")
"""An agent with a replay buffer had none of these in a backup of version 1."""
_UNSAVED = "learning_rate", "seed_generator_state"
"""Variables that `load_weights` does not bring back."""


class BackupFolder:
    """Held by one run at a time, until `close`."""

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
                "format_version": FORMAT_VERSION,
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
            _delete_but(self._path, self._named())

    def read(self, check: Callable[[dict[str, Any]], None] = lambda run: None) -> dict[str, Any] | None:
        """Restores the agent and returns what was beside it, or None if there is no backup. `check` sees that first."""
        agent, file = self._agent, self._path / MANIFEST
        if not file.exists():
            return None
        try:
            manifest = json.loads(file.read_text("utf-8"))
            check_version(str(file), manifest["format_version"], FORMAT_VERSION)
            self._check_same_run(manifest)
            check(manifest["run"])
            if self._journal:
                self._journal.restore(manifest["replay"])
            if self._priorities and manifest.get("priorities"):
                with np.load(self._path / Path(manifest["priorities"]).name, allow_pickle=False) as arrays:
                    self._priorities.restore(dict(arrays))
            agent.load_weights(self._path / Path(manifest["weights"]).name)
            for variable, value in zip(self._unsaved(), manifest["variables"], strict=True):
                variable.assign(np.array(value, variable.dtype))
            self._earlier = earlier = _earlier_defaults(self._agent, manifest)
            # The weights file has already turned off a normaliser that they were learned without.
            declared = agent.setting_values.declared
            movable = {name: _read(value) for name, value in earlier.items() if not declared[name].fixed}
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
        """They keep changing, so unlike the steps they are written whole each time. Returns the file's name."""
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
        for name in "frame_stacks", "columns", "env_options":  # Earlier releases did not record these.
            spaces.pop(name, None)
        return {"algorithm": type(agent).__name__, "spaces": json.dumps(spaces), **settings}

    def _check_same_run(self, manifest: dict[str, Any]) -> None:
        ours, theirs = self._identity(), {**_LATER_PARTS, **manifest["identity"], "seed": str(manifest["seed"])}
        for name in _earlier_defaults(self._agent, manifest):
            del ours[name]
        if not self._agent.setting_values.seed_was_drawn:
            ours["seed"] = str(self._agent.seed)
        if self._agent.env_steps < (began_at := manifest["run"]["began_at"]):
            raise InputError(
                f"{self._path} holds the backup of a later call of fit, which began at step {began_at:,}. "
                "Give each call its own folder, with keep=True so that finished ones are not repeated."
            )
        for name in (name for name in ours if ours[name] != theirs.get(name, ours[name])):
            raise InputError(
                f"{self._path} holds the backup of another run: its {name} is {theirs[name][:200]}, not "
                f"{ours[name][:200]}. Give another folder, or delete that one."
            )

    def _unsaved(self) -> list[Any]:
        return [variable for variable in self._agent.engine.state() if variable.name in _UNSAVED]

    def _named(self) -> set[str]:
        """The files of the backup that is on disk, wherever a write was cut short."""
        file = self._path / MANIFEST
        return _files_of(json.loads(file.read_text("utf-8"))) if file.exists() else set()


def take_earlier_layout(path: Path, agent: Agent) -> None:
    """Gives an agent the networks that its call made when the run in this folder began. `read` reports any fault."""
    with contextlib.suppress(KeyError, OSError, TypeError, ValueError):
        manifest = json.loads((path / MANIFEST).read_text("utf-8"))
        take_layout(agent, _earlier_defaults(agent, manifest), path / Path(manifest["weights"]).name)


def _earlier_defaults(agent: Agent, manifest: dict[str, Any]) -> dict[str, Any]:
    """Returns the settings that the agent leaves at today's defaults, and the run began with earlier ones."""
    version, saved, atari = manifest["format_version"], manifest["identity"], agent.spaces.preprocessing is not None
    changed = earlier_class_defaults(type(agent), version, atari=atari)
    if version == 2 and "learning_rate" in agent.setting_values.chosen:  # A rate that was given did not decay.
        changed["final_decay"] = False
    spelled = {name: _spelled(_read(value)) for name, value in changed.items()}
    earlier = {name: changed[name] for name, text in spelled.items() if saved.get(name, text) == text}
    earlier = absent_settings(version) | manifest.get("earlier_defaults", {}) | earlier
    return {name: value for name, value in earlier.items() if name not in agent.setting_values.chosen}


def _read(earlier: Any) -> Any:
    """The only text among the earlier defaults is a linear schedule."""
    return Linear(*ast.literal_eval(earlier.removeprefix("Linear"))) if isinstance(earlier, str) else earlier


def _spelled(setting: Any) -> str:
    """A schedule may stretch, since the steps of the run may change."""
    return (
        f"{type(setting).__name__}({setting.start}, {setting.end})" if isinstance(setting, Schedule) else repr(setting)
    )


def delete(path: Path) -> None:
    """Deletes a backup, and its folder unless that holds anything else."""
    (path / MANIFEST).unlink(missing_ok=True)
    _delete_but(path, set())
    (path / _LOCK).unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        path.rmdir()


def _delete_but(folder: Path, kept: set[str]) -> None:
    for path in [*folder.glob(_WEIGHTS), *folder.glob(_PRIORITIES), *folder.glob(journal.PATTERN)]:
        if path.name not in kept and len(path.name.split(".")[0].partition("-")[2]) == len(uuid.uuid4().hex):
            path.unlink()
    clear_stale_drafts(folder)


def _files_of(manifest: dict[str, Any]) -> set[str]:
    names = manifest["weights"], manifest.get("priorities"), *(entry[0] for entry in manifest["replay"])
    return set(filter(None, names))
