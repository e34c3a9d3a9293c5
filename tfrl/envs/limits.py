"""How many envs and processes tfrl makes at most. More would take minutes, and then all of the memory."""

import os

from tfrl.core import InputError, whole_number

MOST_ENVS, MOST_COMPILED_ENVS, MOST_WORKERS = 2**14, 2**18, 2**12
_PROCESSES_A_CORE = 32


def at_most(name: str, value: object, limit: int, things: str) -> int:
    """Returns `value` as a whole number from 1 to `limit`."""
    if (count := whole_number(name, value)) > limit:
        raise InputError(f"{name} is {count:,}, but tfrl runs at most {limit:,} {things} at once. Give fewer.")
    return count


def processes(name: str, value: object) -> int:
    """Returns how many processes to start on this machine."""
    return at_most(name, value, _PROCESSES_A_CORE * (os.cpu_count() or 1), "processes on this machine")
