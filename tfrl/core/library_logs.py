"""Keeping the status lines of TensorFlow and LiteRT off the terminal, and out of notebooks."""

import contextlib
import logging
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path


class SharedContext:
    """A change to the whole process, which the first block to enter makes and the last to leave undoes.

    Blocks in different threads can end in any order, so they cannot each put back what they found.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._stack = threading.RLock(), 0, contextlib.ExitStack()

    @contextlib.contextmanager
    def using(self, change: Callable[[], contextlib.AbstractContextManager[object]]) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._stack.enter_context(change())
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._stack.close()


_SILENCE = SharedContext()


@contextlib.contextmanager
def library_logs_hidden(*, main_thread_only: bool = False) -> Iterator[None]:
    """Discards logs and the process's standard error within the block, unless TF_CPP_MIN_LOG_LEVEL is 0.

    That variable alone is not enough: LiteRT ignores it, and so does a TensorFlow that was imported before tfrl.
    Failures still arrive, as exceptions. Keep users' code out of the block, so that its warnings are seen.

    Args:
        main_thread_only: In any other thread, hides nothing. What the rest of the program writes meanwhile would be
            lost too, which is a bad trade where the block prints little.
    """
    in_background = threading.current_thread() is not threading.main_thread()
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "0" or (main_thread_only and in_background):
        yield
        return
    with _SILENCE.using(_silenced):
        yield


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        undo.callback(logging.disable, logging.root.manager.disable)
        logging.disable(max(logging.ERROR, logging.root.manager.disable))
        handler = logging.NullHandler()  # Finding none, absl would configure the program's logging for good.
        undo.callback(logging.root.removeHandler, handler)
        logging.root.addHandler(handler)
        with contextlib.suppress(OSError):  # A daemon may have closed its standard error.
            stderr = os.dup(2)
            undo.callback(os.close, stderr)
            undo.callback(os.dup2, stderr, 2)
            with Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), 2)
        yield
