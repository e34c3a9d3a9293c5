"""Training the seeds of a study side by side, each in a process of its own."""

import argparse
import io
import multiprocessing
import os
import shutil
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, wait

from tfrl.core import machine

Train = Callable[[argparse.Namespace], None]


def count(options: argparse.Namespace) -> int:
    """Runs take turns where each has several processes, would claim a whole GPU, or has a lone env such as a robot."""
    from tfrl.envs.factory import processes

    if options.jobs is not None:
        return processes("--jobs", options.jobs)
    takes_turns = options.workers or options.asynchronous or options.envs == 1 or shutil.which("nvidia-smi")
    return 1 if takes_turns else machine.room()


def run(train: Train, runs: list[argparse.Namespace], jobs: int) -> None:
    """After an error no further run starts, and those that have begun go on to their end."""
    if min(jobs, len(runs)) <= 1:
        for options in runs:
            train(options)
        return
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        running = {pool.submit(_in_process, train, options) for options in runs[:jobs]}
        waiting = runs[jobs:]
        while running:
            done, running = wait(running, return_when="FIRST_COMPLETED")
            for future in done:
                future.result()
                running |= {pool.submit(_in_process, train, waiting.pop(0))} if waiting else set()


class _Labelled(io.TextIOBase):
    """Passes on whole lines, each after a label."""

    def __init__(self, label: str) -> None:
        self._label, self._rest, self._out = label, "", sys.stdout

    def write(self, text: str) -> int:
        *lines, self._rest = (self._rest + text).split("\n")
        print("".join(f"{self._label}{line}\n" for line in lines), end="", file=self._out, flush=True)
        return len(text)


def _in_process(train: Train, options: argparse.Namespace) -> None:
    os.environ.update(machine.ONE_THREAD | dict(os.environ))
    sys.stdout = _Labelled(f"seed {options.seed}: ")
    threading.Thread(target=_end_with_parent, daemon=True).start()
    train(options)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
