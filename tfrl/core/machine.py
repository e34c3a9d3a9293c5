"""How many runs this machine has room for side by side."""

import contextlib
import math
import os
from pathlib import Path

_THREADS = "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NPROC"
ONE_THREAD = dict.fromkeys(_THREADS, "1")
"""The environment variables that keep a process to one core."""
_RUN_BYTES = 2**30


def room() -> int:
    """Returns how many runs the cores and the free memory allow. A container may have a quota of the cores."""
    import psutil

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return max(1, min(cores, psutil.virtual_memory().available // _RUN_BYTES))
