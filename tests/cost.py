"""Runs a command, and prints the time and the memory that it took with all its processes: `python -m tests.cost ...`"""

import contextlib
import os
import subprocess
import sys
import time

import psutil


def bytes_in_use():
    """Returns the memory of this process's descendants, in which a page that several of them share counts once."""
    total = 0
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):  # It has ended in the meantime.
            memory = process.memory_full_info()
            total += getattr(memory, "pss", memory.uss)  # Only Linux divides the shared pages.
    return total


def main(command):
    start, peak = time.monotonic(), 0
    with subprocess.Popen(command) as process:
        while process.returncode is None:
            peak = max(peak, bytes_in_use())
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(timeout=5)
    minutes, times = (time.monotonic() - start) / 60, os.times()
    print(
        f"{'Failed' if process.returncode else 'Passed'} after {minutes:.1f} minutes, with "
        f"{(times.children_user + times.children_system) / 60:.1f} minutes of processor time "
        f"and at most {peak / 1e9:.1f} GB."
    )
    return process.returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
