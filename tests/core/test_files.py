"""Whatever tfrl writes is on the disk before it gets its name, on every system."""

import contextlib
import errno
import fcntl
import os
import stat
import sys
import time
from pathlib import Path

import pytest
from gymnasium.spaces import Box, Discrete

import tfrl
from tests.roster import small
from tfrl.core.files import staged


@pytest.fixture
def flushed(monkeypatch):
    """Has each flushed file's number, and the name of each path that is renamed before all of it was flushed."""
    events, replace = [], Path.replace

    def watched(path, target):
        early = [each.name for each in [path, *path.rglob("*")] if each.stat().st_ino not in events]
        events.extend([*early, None])
        return replace(path, target)

    monkeypatch.setattr(os, "fsync", lambda descriptor: events.append(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(Path, "replace", watched)
    return events


@pytest.mark.parametrize("name", ["policy.c", "served"])
def test_an_export_is_flushed_then_renamed_and_then_its_folders_are_flushed(cartpole_agent, name, flushed, tmp_path):
    path = cartpole_agent.export(tmp_path / "new" / name)
    assert [each for each in flushed if isinstance(each, str)] == []
    assert flushed[-2:] == [None, path.parent.stat().st_ino]
    assert {each.stat().st_ino for each in [tmp_path, *tmp_path.rglob("*")]} <= set(flushed)


def test_so_is_every_file_in_a_folder_of_raw_steps(flushed, tmp_path):
    tfrl.Episodes([[0.0], [1.0]], [0, 1]).save_raw(tmp_path, spaces=tfrl.Spaces(Box(0, 1), Discrete(2)))
    assert {each.stat().st_ino for each in tmp_path.rglob("*")} <= set(flushed[: flushed.index(None)])


@pytest.mark.filterwarnings("ignore:Nothing will be learned")
def test_a_backup_is_written_where_only_files_that_are_open_for_writing_can_be_flushed(tmp_path, monkeypatch):
    """That is Windows's rule, and some network file systems refuse folders too."""
    flushed = set()

    def fsync(descriptor):
        if stat.S_ISDIR((found := os.fstat(descriptor)).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, "Bad file descriptor")
        flushed.add(found.st_ino)

    monkeypatch.setattr(os, "fsync", fsync)
    agent = small("dqn", "CartPole-v1", prioritized=True, warmup_steps=1000)
    agent.fit("CartPole-v1", 64, epochs=1, callbacks=[tfrl.callbacks.Backup(tmp_path, keep=True)], verbose=0)
    kept = [path for path in tmp_path.iterdir() if path.suffix != ".lock"]
    assert {path.name.partition("-")[0] for path in kept} == {"agent", "backup.json", "priorities", "replay"}
    assert {path.stat().st_ino for path in kept} <= flushed


def test_a_file_that_cannot_be_flushed_does_not_replace_the_older_one(tmp_path, monkeypatch):
    def fsync(descriptor):
        raise OSError(errno.EIO, "Input/output error")

    (path := tmp_path / "a").write_text("older")
    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match="Input/output"), staged(path) as draft:
        draft.write_text("newer")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["older"]


def test_on_macos_the_drives_cache_is_flushed_too_where_the_file_system_can(tmp_path, monkeypatch):
    asked = []

    def control(descriptor, command):
        asked.append((os.fstat(descriptor).st_ino, command))
        raise OSError(errno.ENOTSUP, "Operation not supported")

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(sys, "platform", "darwin")
    with staged(path := tmp_path / "a") as draft:
        draft.write_text("whole")
    assert asked == [(path.stat().st_ino, 51), (tmp_path.stat().st_ino, 51)]


@pytest.mark.parametrize(("open_for", "left"), [(0.5, "newer"), (60, "older")])
def test_on_windows_a_rename_waits_a_little_for_a_reader(open_for, left, tmp_path, monkeypatch):
    pauses, replace = [], Path.replace

    def unless_open(draft, path):
        if sum(pauses) < open_for:
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(draft, path)

    (path := tmp_path / "a").write_text("older")
    monkeypatch.setattr(Path, "replace", unless_open)
    monkeypatch.setattr(time, "sleep", pauses.append)
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(PermissionError) if left == "older" else contextlib.nullcontext(), staged(path) as draft:
        draft.write_text("newer")
    assert [each.read_text() for each in tmp_path.iterdir()] == [left]
    assert sum(pauses) < 2
