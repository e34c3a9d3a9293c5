"""What is refused before it is read."""

from tfrl.core import InputError

MAX_BYTES = 8 * 2**30


def check_size(source: str, size: int, max_bytes: int, advice: str = "") -> None:
    if size > max_bytes:
        raise InputError(
            f"{source} takes {size:,} bytes unpacked, over the limit of {max_bytes:,}. "
            f"If that fits in memory, open it with tfrl.Episodes.load(path, max_bytes=...).{advice}"
        )


def pickle_error(source: str) -> InputError:
    return InputError(
        f"{source} holds pickled Python objects, which could run code and are never read. If you trust it, unpickle it "
        "yourself, and convert it with tfrl.Episodes(observations, actions, ...).save('episodes.npz')."
    )
