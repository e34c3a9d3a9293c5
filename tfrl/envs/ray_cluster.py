"""Using the Ray that the user has connected to, or else one that talks to nothing beyond this machine."""

import contextlib
import logging
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any

from tfrl.core import missing_extra
from tfrl.core.library_logs import SharedContext
from tfrl.envs.limits import processes

_OBJECT_STORE_BYTES = 2**30
_LOOPBACK_ONLY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
"""Despite its name the second works everywhere. Without it Ray listens on the address that has a route to 8.8.8.8."""
_UV_SETTING = "RAY_ENABLE_UV_RUN_RUNTIME_ENV"
_CONNECTION = SharedContext()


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
        stack.enter_context(_replaced(auto_init_hook, "enable_auto_connect", False))
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            with _without_upload():
                _init(ray, workers)
        yield


def _init(ray: Any, workers: int) -> None:
    address = os.environ.get("RAY_ADDRESS", "").strip()
    if address not in {"", "local"}:  # For any other address, "auto" included, Ray connects or fails.
        ray.init(address, logging_level=logging.ERROR)
        return
    processes("workers", workers)
    with on_loopback():
        ray.init(
            "local",
            num_cpus=workers,
            num_gpus=0,
            resources={"TPU": 0},  # For one that it finds, Ray asks Google's metadata server.
            object_store_memory=_OBJECT_STORE_BYTES,
            include_dashboard=False,
            logging_level=logging.ERROR,
        )


def _without_upload() -> contextlib.AbstractContextManager[None]:
    """Under `uv run`, Ray would upload the working folder and install its project for the workers.

    That is left on only for a user who has asked for it.
    """
    from ray._private import ray_constants

    return contextlib.nullcontext() if _UV_SETTING in os.environ else _replaced(ray_constants, _UV_SETTING, False)


@contextlib.contextmanager
def on_loopback() -> Iterator[None]:
    """For starting Ray's processes.

    Even with usage reports and the dashboard off, the dashboard's process starts, and asks three clouds' metadata
    servers where it runs. Ray has no option against that, and nothing else needs that process.
    """
    from ray._private import node, ray_constants

    with (
        _environment(_LOOPBACK_ONLY),
        _replaced(ray_constants, "ENABLE_RAY_CLUSTER", False),
        _replaced(node.Node, "start_api_server", lambda *arguments, **options: None),
    ):
        yield


@contextlib.contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Fails if Ray has no such attribute, so that a setting which it has renamed is never skipped."""
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextlib.contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
