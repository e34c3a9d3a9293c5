"""How much of a cluster each worker asks for."""

import contextlib
import math
import time
import warnings
from typing import Any

_GROWING_SECONDS, _POLL_SECONDS = 300, 0.5
_NODE_GROUP = "ray.io/node-group"
"""The label that Ray's autoscaler and KubeRay give to their nodes."""


def cpus_per_worker(ray: Any, workers: int) -> float:
    """Returns a whole CPU where there are enough, or else an equal part of one. Asking for more would wait for ever."""
    if _cpus(ray) < workers and _may_grow(ray):
        _wait_for_cpus(ray, workers)
    cpus = _cpus(ray)
    return math.floor(1000 / math.ceil(workers / cpus)) / 1000 if cpus else 0


def _cpus(ray: Any) -> int:
    return math.floor(ray.cluster_resources().get("CPU", 0))


def _may_grow(ray: Any) -> bool:
    """A cluster without CPUs is a head whose other nodes have yet to join."""
    return not _cpus(ray) or any(_NODE_GROUP in node.get("Labels", {}) for node in ray.nodes())


def _wait_for_cpus(ray: Any, workers: int) -> None:
    message = f"workers is {workers}, but the Ray cluster has {_cpus(ray)} CPUs so far."
    warnings.warn(f"{message} Waiting up to {_GROWING_SECONDS} s for more nodes.", stacklevel=1)
    deadline = time.monotonic() + _GROWING_SECONDS
    with contextlib.ExitStack() as stack:
        # An autoscaler adds nodes only for what is asked of it, and ignores a group that it cannot place whole.
        for _ in range(workers):
            stack.callback(ray.util.remove_placement_group, ray.util.placement_group([{"CPU": 1}]))
        while _cpus(ray) < workers and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
    if (cpus := _cpus(ray)) < workers:
        warnings.warn(f"The Ray cluster stayed at {cpus} CPUs, so the {workers} workers share its nodes.", stacklevel=1)
