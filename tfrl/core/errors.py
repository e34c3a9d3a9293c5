"""The errors that tfrl raises, and the checks of arguments that many modules share."""

import difflib
import math
import numbers
from collections.abc import Iterable


class InputError(ValueError):
    """An argument, env or file that tfrl cannot use. The message names the cause and the way out."""


class ExportError(RuntimeError):
    """A policy could not be exported, or the export did not act like it. Nothing was written."""


class ServingError(ConnectionError):
    """A TF Serving endpoint is down, too slow, or refused a request. The message holds the server's own text."""


def missing_extra(who: str, extra: str) -> InputError:
    """Returns the error that tells how to install an optional dependency."""
    return InputError(f"{who} needs tfrl's {extra!r} extra. In tfrl's folder, run: pip install '.[{extra}]'")


def whole_number(name: str, value: object, minimum: int = 1) -> int:
    """Returns `value` as an int. A whole float such as 1e5 counts."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool) and value % 1 == 0:
        number = int(value)  # type: ignore[call-overload]
        if number >= minimum:
            return number
    raise InputError(f"{name} is {value!r}, but must be a whole number of at least {minimum}.")


def real_number(name: str, value: object, maximum: float = math.inf) -> float:
    """Returns `value` as a finite float of at least 0."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and 0 <= number <= maximum:
            return number
    limits = f"from 0 to {maximum}" if math.isfinite(maximum) else "of at least 0"
    raise InputError(f"{name} is {value!r}, but must be a number {limits}.")


def suggest(word: str, known: Iterable[str]) -> str:
    """Returns a sentence that offers the known name nearest to a wrong one, or else all of them."""
    names = sorted(known)
    nearest = difflib.get_close_matches(word, names, n=1, cutoff=0.7)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(names)}."


def check_version(what: str, found: int, newest: int) -> None:
    """Refuses a stored format that a later release wrote."""
    if found > newest:
        raise InputError(f"{what} has format version {found}, but this tfrl reads up to {newest}. Upgrade tfrl.")
