"""Measuring files, and writing them so that a failure leaves what was there before."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yields a temporary path with the same name. If the block ends well, what it wrote takes the place of `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".tfrl-", dir=path.parent) as folder:
        yield Path(folder, path.name)
        for written in Path(folder).iterdir():  # Sharded weights are several files.
            written.replace(path.parent / written.name)


def size_of(path: Path) -> int:
    """The bytes of a file, or of all the files in a folder."""
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())
