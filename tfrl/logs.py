"""Keeping the status lines of TensorFlow's and LiteRT's native code off the terminal."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def native_logs_hidden() -> Iterator[None]:
    """Discards the process's standard error within the block, unless TF_CPP_MIN_LOG_LEVEL is 0.

    That variable alone is not enough: LiteRT ignores it, and so does a TensorFlow that was imported before tfrl.
    Failures still arrive, as exceptions. Keep users' code out of the block, so that its warnings are seen.
    """
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "0":
        yield
        return
    stderr = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
