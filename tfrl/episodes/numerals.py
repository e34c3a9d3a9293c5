"""Numbers as people and spreadsheets write them, with either decimal mark and with separators of thousands."""

import math
import re

TRUTHS = {"true": 1, "false": 0, "yes": 1, "no": 0}
MISSING = re.compile(r"n/?a|[-+]?nan|null|[-+]?inf(inity)?|#.+", re.IGNORECASE)
"""What stands for a value that is not there, a spreadsheet's errors included."""
EITHER_WAY = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")
"""Its mark may be the decimal one, or separate thousands."""
_GAPS = r"[ '\u2019\u00a0\u2009\u202f]|\\xa0|\\x92"  # The last two are escaped bytes of a file that is not UTF-8.
_NUMBERS = {
    decimal: re.compile(
        rf"[-+]?(?=[{decimal}]?\d)(\d*|[1-9]\d{{0,2}}(?P<gap>[{other}]|{_GAPS})(\d{{2,3}}(?P=gap))*\d{{3}})"
        rf"([{decimal}]\d*)?([eE][-+]?\d+)?"
    )
    for decimal, other in (".,", ",.")
}


def to_number(text: str, decimal: str) -> float:
    """Returns NaN for what is no number with this decimal mark."""
    if not (match := _NUMBERS[decimal].fullmatch(text := text.replace("−", "-"))):
        return math.nan
    return float((text.replace(match["gap"], "") if match["gap"] else text).replace(decimal, "."))


def marks_of(text: str) -> list[str]:
    """Returns the decimal marks with which the text is a number."""
    return [decimal for decimal in ".," if not math.isnan(to_number(text, decimal))]
