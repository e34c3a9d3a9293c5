"""Using the Ray that the user has connected to, or else one that talks to nothing beyond this machine."""

import contextlib
import logging
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any
from unittest import mock

from tfrl.errors import missing_extra

_OBJECT_STORE_BYTES = 2**30
_LOOPBACK_ONLY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
"""Despite its name the second works everywhere. Without it Ray listens on the address that has a route to 8.8.8.8."""


@contextlib.contextmanager
def connected(workers: int) -> Iterator[Any]:
    """Yields the `ray` module. A Ray that was started for the block ends with it."""
    try:
        import ray
    except ImportError:
        raise missing_extra("workers", "ray") from None
    if ray.is_initialized():
        yield ray
        return
    with contextlib.ExitStack() as stack:
        stack.callback(ray.shutdown)
        if threading.current_thread() is threading.main_thread():  # Ray leaves a handler of its own behind.
            stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        if "RAY_ADDRESS" in os.environ:
            ray.init(logging_level=logging.ERROR)
        else:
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
        yield ray


@contextlib.contextmanager
def on_loopback() -> Iterator[None]:
    """For starting Ray's processes.

    Even with usage reports and the dashboard off, the dashboard's process starts, and asks three clouds' metadata
    servers where it runs. Ray has no option against that, and nothing else needs that process.
    """
    from ray._private import node, ray_constants

    with (
        mock.patch.dict(os.environ, _LOOPBACK_ONLY),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        mock.patch.object(node.Node, "start_api_server"),
    ):
        yield
