"""What is refused before it is read."""

from collections.abc import Iterable

from tfrl.core import InputError

MAX_BYTES = 8 * 2**30


def check_size(source: str, size: int, max_bytes: int, advice: str = "") -> None:
    if size > max_bytes:
        raise InputError(
            f"{source} takes {size:,} bytes unpacked, over the limit of {max_bytes:,}. "
            f"If that fits in memory, open it with tfrl.Episodes.load(path, max_bytes=...).{advice}"
        )


def check_unused(options: Iterable[str], reason: str, *used: str) -> None:
    """Refuses keywords of `Episodes.load` that mean nothing for a source. Words and `one_step` suit any."""
    for name in (name for name in options if name not in ("action_words", "one_step", *used)):
        kind = "an actor's log" if name in ("missing_reward", "rewards") else "a CSV file or another table"
        raise InputError(f"{name} is for {kind}, but {reason}. Leave it out.")


def pickle_error(source: str) -> InputError:
    return InputError(
        f"{source} holds pickled Python objects, which could run code and are never read. If you trust it, unpickle it "
        "yourself, and convert it with tfrl.Episodes(observations, actions, ...).save('episodes.npz')."
    )
