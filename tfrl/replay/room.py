"""Refusing what would not fit in memory."""

from pathlib import Path

from tfrl.core import InputError

# In a container, psutil reports the host's memory.
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def available_bytes() -> int:
    import psutil  # Not at the top: a device has none, and its small buffer is not checked.

    available = psutil.virtual_memory().available
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdecimal():
        return min(available, int(limit) - psutil.Process().memory_info().rss)
    return available


def check_fits(what: str, steps: int, bytes_per_step: int, advice: str) -> None:
    """`advice` has a `{}` for the number of steps that would fit."""
    if steps * bytes_per_step > (available := available_bytes()):
        raise InputError(
            f"{what} of {steps:,} steps needs {steps * bytes_per_step / 1e9:,.1f} GB of memory, but "
            f"{available / 1e9:,.1f} GB is available. {advice.format(f'{available // bytes_per_step:,}')}"
        )
