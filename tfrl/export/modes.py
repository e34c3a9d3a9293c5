"""The kinds of quantisation, and how closely each must act like the agent."""

from typing import NamedTuple

from tfrl.core import InputError, suggest
from tfrl.evaluation.verifying import MIN_AGREEMENT, TOLERANCES

VALIDATION_EPISODES = 50


class Mode(NamedTuple):
    """A value of `quantize`, with what the check allows it."""

    name: str | None
    tolerance: float
    """How far a continuous action may move, as a share of its range."""
    tie_margin: float
    """Two scores that are within this share of all scores' range are a tie, and either choice agrees."""
    min_agreement: float = MIN_AGREEMENT
    eight_bits: bool = False


MODES: dict[str | None, Mode] = {
    None: Mode(None, TOLERANCES[None], 0.0),
    "float16": Mode("float16", TOLERANCES["float16"], 2e-3),
    **{name: Mode(name, TOLERANCES[name], 2e-2, 0.95, eight_bits=True) for name in ("dynamic", "int8", "full_int8")},
}
NAMES = tuple(name for name in MODES if name)


def mode_named(quantize: object) -> Mode:
    if not isinstance(quantize, str | None) or quantize not in MODES:
        raise InputError(f"quantize is {quantize!r}, which is no mode. {suggest(str(quantize), NAMES)}")
    return MODES[quantize]
