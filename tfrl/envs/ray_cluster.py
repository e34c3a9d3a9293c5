"""Connecting to the user's Ray cluster, or starting one that talks to nothing beyond this machine."""

import contextlib
import logging
import math
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from typing import Any

from tfrl.core import missing_extra
from tfrl.core.library_logs import SharedContext
from tfrl.envs.factory import processes

_OBJECT_STORE_BYTES = 2**30
_LOOPBACK_ONLY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
"""Despite its name the second works everywhere. Without it Ray listens on the address that has a route to 8.8.8.8."""
_UV_SETTING = "RAY_ENABLE_UV_RUN_RUNTIME_ENV"
_CONNECTION = SharedContext()
_GROWING_SECONDS, _POLL_SECONDS = 300, 0.5
_NODE_GROUP = "ray.io/node-group"
"""The label that Ray's autoscaler and KubeRay give to their nodes."""


def is_chosen() -> bool:
    """Whether the user has connected to Ray, or has named a cluster."""
    ray = sys.modules.get("ray")
    return bool(os.environ.get("RAY_ADDRESS", "").strip() or (ray and ray.is_initialized()))


@contextlib.contextmanager
def connected(workers: int) -> Iterator[Any]:
    """Yields the `ray` module. A Ray that was started for the block ends with the last block that uses it."""
    try:
        import ray
    except ImportError:
        raise missing_extra("workers", "ray") from None
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # Ray leaves a handler of its own behind.
            stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        stack.enter_context(_CONNECTION.using(lambda: _connection(ray, workers)))
        yield ray


@contextlib.contextmanager
def _connection(ray: Any, workers: int) -> Iterator[None]:
    from ray._private import auto_init_hook

    with contextlib.ExitStack() as stack:
        # If the program shut Ray down meanwhile, the next call would start another, with none of our settings.
        _replace(stack, auto_init_hook, "enable_auto_connect", False)
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            _init(ray, workers)
        yield


def _init(ray: Any, workers: int) -> None:
    from ray._private import ray_constants

    with contextlib.ExitStack() as stack:
        if _UV_SETTING not in os.environ:  # Under `uv run`, Ray would upload the working folder unasked.
            _replace(stack, ray_constants, _UV_SETTING, False)
        address = os.environ.get("RAY_ADDRESS", "").strip()
        if address not in {"", "local"}:  # For any other address, "auto" included, Ray connects or fails.
            ray.init(address, logging_level=logging.ERROR)
            return
        processes("workers", workers)
        stack.enter_context(on_loopback())
        ray.init(
            "local",
            num_cpus=workers,
            num_gpus=0,
            resources={"TPU": 0},  # For one that it finds, Ray asks Google's metadata server.
            object_store_memory=_OBJECT_STORE_BYTES,
            include_dashboard=False,
            logging_level=logging.ERROR,
        )


@contextlib.contextmanager
def on_loopback() -> Iterator[None]:
    """Keeps the processes that Ray starts within the block from talking to anything beyond this machine.

    Even with usage reports and the dashboard off, the dashboard's process starts, and asks three clouds' metadata
    servers where it runs. Ray has no option against that, and nothing else needs that process.
    """
    from ray._private import node, ray_constants

    with contextlib.ExitStack() as stack:
        stack.callback(os.environ.update, {name: os.environ[name] for name in _LOOPBACK_ONLY if name in os.environ})
        for name, value in _LOOPBACK_ONLY.items():
            stack.callback(os.environ.pop, name, None)
            os.environ[name] = value
        _replace(stack, ray_constants, "ENABLE_RAY_CLUSTER", False)
        _replace(stack, node.Node, "start_api_server", lambda *arguments, **options: None)
        yield


def _replace(stack: contextlib.ExitStack, owner: object, name: str, value: object) -> None:
    """Sets an attribute until the stack closes. One that Ray has renamed is an error, and so is never skipped."""
    stack.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)


def cpus_per_worker(ray: Any, workers: int) -> float:
    """Returns what a worker asks for: a CPU, or where they are too few a part of one. More would wait for ever."""
    if cpus_of(ray) < workers and _may_grow(ray):
        _wait_for_cpus(ray, workers)
    cpus = cpus_of(ray)
    return math.floor(1000 / math.ceil(workers / cpus)) / 1000 if cpus else 0


def cpus_of(ray: Any) -> int:
    return math.floor(ray.cluster_resources().get("CPU", 0))


def _may_grow(ray: Any) -> bool:
    """Whether more nodes may come: from an autoscaler, or to a head without CPUs of its own."""
    return not cpus_of(ray) or any(_NODE_GROUP in node.get("Labels", {}) for node in ray.nodes())


def _wait_for_cpus(ray: Any, workers: int) -> None:
    message = f"workers is {workers}, but the Ray cluster has {cpus_of(ray)} CPUs so far."
    warnings.warn(f"{message} Waiting up to {_GROWING_SECONDS} s for more nodes.", stacklevel=1)
    deadline = time.monotonic() + _GROWING_SECONDS
    with contextlib.ExitStack() as stack:
        # An autoscaler adds nodes only for what is asked of it, and ignores a group that it cannot place whole.
        for _ in range(workers):
            stack.callback(ray.util.remove_placement_group, ray.util.placement_group([{"CPU": 1}]))
        while cpus_of(ray) < workers and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
    if (cpus := cpus_of(ray)) < workers:
        warnings.warn(f"The Ray cluster stayed at {cpus} CPUs, so the {workers} workers share its nodes.", stacklevel=1)
