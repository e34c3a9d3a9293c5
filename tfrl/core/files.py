"""Measuring files, and writing them so that a failure leaves what was there before."""

import contextlib
import errno
import os
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_PREFIX = ".tfrl-"
_PAUSES = 0.01, 0.05, 0.2, 0.5, 1.0
"""Seconds before each further attempt at a rename."""


@contextlib.contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yields a temporary path with the same name. If the block ends well, what it wrote takes the place of `path`."""
    with drafting(path) as draft:
        yield draft
        publish(draft, path)


def publish(draft: Path, path: Path) -> None:
    """Moves a file or a folder from `drafting` to `path`, after whatever else was written beside it.

    All of it is on the disk before any of it has its name, or a power cut could keep the name and lose the content.
    """
    for written in draft.parent.rglob("*"):
        _flush(written)
    for companion in set(draft.parent.iterdir()) - {draft}:
        _rename(companion, path.with_name(companion.name))
    if draft.exists():  # Sharded weights have other names than the one that was asked for.
        _rename(draft, path)
    _flush(path.parent)


def _rename(draft: Path, path: Path) -> None:
    """Waits for a reader or a virus scanner, since Windows neither renames nor replaces a file that is open."""
    for pause in _PAUSES if sys.platform == "win32" else ():
        with contextlib.suppress(PermissionError):
            draft.replace(path)
            return
        time.sleep(pause)
    draft.replace(path)


def _flush(path: Path) -> None:
    """Puts a file on the disk, and a folder too where that can be done. Windows and some file systems refuse it."""
    is_folder = path.is_dir()
    with contextlib.ExitStack() as stack:
        if is_folder:
            stack.enter_context(contextlib.suppress(OSError))
        stack.callback(os.close, descriptor := os.open(path, os.O_RDONLY if is_folder else os.O_RDWR))
        os.fsync(descriptor)
        if sys.platform == "darwin":  # There fsync leaves the data in the drive's own cache.
            import fcntl

            with contextlib.suppress(OSError):
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


@contextlib.contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Yields a path with the same name, in a folder beside `path` that lasts as long as the block."""
    with naming(path), contextlib.ExitStack() as stack:
        missing = [each for each in path.parents if not each.exists()]
        path.parent.mkdir(parents=True, exist_ok=True)
        for each in missing:
            _flush(each.parent)
        clear_stale_drafts(path.parent)
        while True:  # Another writer may take the folder for stale before it is locked.
            # Not mkdtemp: on Windows its files keep their owner-only access when they are moved out.
            (folder := path.parent / f"{_PREFIX}{os.urandom(6).hex()}").mkdir()
            stack.enter_context(_locked(folder, wait=True))
            if folder.exists():
                break
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        yield folder / path.name


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Makes the error of a full disk name the file that the user asked for."""
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise OSError(error.errno, os.strerror(error.errno), str(path)) from error


def clear_stale_drafts(folder: Path) -> None:
    """Deletes what killed writers have left. A living writer holds a lock on its draft."""
    for draft in folder.glob(f"{_PREFIX}*"):
        with _locked(draft, wait=False) as is_stale:
            if is_stale:
                shutil.rmtree(draft, ignore_errors=True)


@contextlib.contextmanager
def _locked(folder: Path, *, wait: bool) -> Iterator[bool]:
    """Yields whether it got the lock. Where the system or the file system has none for folders, nobody does."""
    with contextlib.ExitStack() as stack:
        is_held = False
        if sys.platform != "win32":
            import fcntl  # A device has no filelock, which is one of the packages for training.

            with contextlib.suppress(OSError):
                stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                is_held = True
        yield is_held


def size_of(path: Path) -> int:
    """Returns the bytes of a file, or of all the files in a folder."""
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())
