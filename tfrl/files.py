"""Measuring files, and writing them so that a failure leaves what was there before."""

import contextlib
import errno
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_PREFIX = ".tfrl-"


@contextlib.contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yields a temporary path with the same name. If the block ends well, what it wrote takes the place of `path`."""
    with drafting(path) as draft:
        yield draft
        for written in draft.parent.iterdir():  # Sharded weights are several files.
            _flush(written)
            written.replace(path.parent / written.name)
        _flush(path.parent)


def _flush(path: Path) -> None:
    """Without this, a power cut may keep the new name and lose the content. Windows cannot open a folder."""
    if sys.platform != "win32":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Yields a path with the same name, in a folder beside `path` that lasts as long as the block."""
    with naming(path), contextlib.ExitStack() as stack:
        path.parent.mkdir(parents=True, exist_ok=True)
        clear_stale_drafts(path.parent)
        while True:  # Another writer may take the folder for stale before it is locked.
            folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=path.parent))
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
    """The bytes of a file, or of all the files in a folder."""
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())
