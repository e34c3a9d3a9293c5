"""Keeping the status lines of TensorFlow and LiteRT off the terminal, and out of notebooks."""

import contextlib
import logging
import os
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def library_logs_hidden() -> Iterator[None]:
    """Discards logs and the process's standard error within the block, unless TF_CPP_MIN_LOG_LEVEL is 0.

    That variable alone is not enough: LiteRT ignores it, and so does a TensorFlow that was imported before tfrl.
    Failures still arrive, as exceptions. Keep users' code out of the block, so that its warnings are seen.
    """
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "0":
        yield
        return
    stderr, disabled, handler = os.dup(2), logging.root.manager.disable, logging.NullHandler()
    try:
        logging.disable(logging.ERROR)
        logging.root.addHandler(handler)  # Finding none, absl would configure the program's logging for good.
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
        logging.root.removeHandler(handler)
        logging.disable(disabled)
