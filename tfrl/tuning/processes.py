"""Running each trial in a new process, here or on Ray. That frees what TensorFlow compiled, and contains a crash."""

import contextlib
import functools
import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import cloudpickle

from tfrl.core import InputError, machine
from tfrl.envs import ray_cluster
from tfrl.envs.factory import processes

Submit = Callable[[bytes, float], Future]
"""Starts a `packed` function with a timeout in seconds. The function takes its process's start, and returns JSON."""

_PROGRAM = "from tfrl.tuning.processes import serve; serve()"
_ONE_CORE = machine.ONE_THREAD | {"CUDA_VISIBLE_DEVICES": "-1", "JAX_PLATFORMS": "cpu"}
_POLL_SECONDS, _LOG_BYTES = 0.05, 2000


def packed(function: object) -> bytes:
    try:
        return cloudpickle.dumps(function)
    except Exception as error:  # Each thing that cannot be pickled fails with a class of its own.
        raise InputError(
            "The env, the algorithm or a setting cannot be sent to a trial's process, because it uses something such "
            f"as a lock, an open file or a connection. Let it make all that it needs itself. The cause: {error}"
        ) from error


@contextlib.contextmanager
def opened(workers: int | None) -> Iterator[tuple[Submit, int]]:
    """Yields what starts a trial, and how many may run at once. Those that still run end with the block."""
    if not ray_cluster.is_chosen():
        count, stop = processes("workers", workers or machine.room()), threading.Event()
        with ThreadPoolExecutor(count) as threads:
            try:
                yield functools.partial(threads.submit, functools.partial(run, stop=stop)), count
            finally:
                stop.set()
        return
    with ray_cluster.connected(workers or machine.room()) as ray, contextlib.ExitStack() as stack:
        count = workers or max(1, ray_cluster.cpus_of(ray))
        remote = ray.remote(num_cpus=ray_cluster.cpus_per_worker(ray, count), max_retries=0)(run)

        def submit(function: bytes, timeout: float) -> Future:
            reference = remote.remote(function, timeout)
            stack.callback(ray.cancel, reference, force=True)
            return reference.future()

        yield submit, count


def run(function: bytes, timeout: float, stop: threading.Event | None = None) -> Any:
    """Returns the function's result from a new process, or a dict with the `error` that ended it."""
    deadline, stop = time.monotonic() + timeout, stop or threading.Event()
    environment = os.environ | _ONE_CORE | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    with tempfile.TemporaryFile() as result, tempfile.TemporaryFile() as log:
        streams: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": result, "stderr": log}
        command = [sys.executable, "-P", "-c", _PROGRAM]
        with subprocess.Popen(command, env=environment, start_new_session=True, **streams) as process:
            try:
                assert process.stdin
                with contextlib.suppress(BrokenPipeError):
                    pickle.dump(function, process.stdin)
                    process.stdin.flush()
                while (status := process.poll()) is None and time.monotonic() < deadline:
                    if stop.wait(_POLL_SECONDS):
                        break
            finally:
                _kill(process.pid)
        result.seek(0)
        with contextlib.suppress(ValueError):
            return json.load(result)
        log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_BYTES))
        last = "".join(log.read().decode(errors="replace").strip().splitlines()[-1:])
    cause = f"It was stopped after {timeout:.0f} s." if status is None else f"Its process ended with status {status}."
    return {"error": f"{cause} {last}".strip()}


def serve() -> None:
    """Is the program of a trial's process. What the env prints goes to the log, and not into the result."""
    started, function = time.monotonic(), pickle.load(sys.stdin.buffer)
    result = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    pid = os.getpid()
    if sys.platform == "win32":
        threading.Thread(target=_end_with_parent, args=[pid], daemon=True).start()
    elif not os.fork():  # Ray kills a worker's own children outright, so a thread could not end the envs' processes.
        _end_with_parent(pid)
    try:
        text = json.dumps(cloudpickle.loads(function)(started), allow_nan=False)
    except Exception as error:
        text = json.dumps({"error": f"{type(error).__name__}: {error}"})
    with result:
        result.write(text)
    _kill(pid)  # Unloading TensorFlow would take a second.


def _end_with_parent(pid: int) -> None:
    os.read(0, 1)  # The pipe closes when the parent ends, even if that was killed.
    _kill(pid)


def _kill(pid: int) -> None:
    """Ends a trial's process, and where the system has groups of processes also those that its envs started."""
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            os.kill(pid, signal.SIGTERM)
        else:
            os.killpg(pid, signal.SIGKILL)
