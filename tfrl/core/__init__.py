"""What every other package needs: spaces as plain data, errors, safe writes and noise. It needs only NumPy."""

from tfrl.core.errors import (
    ExportError,
    InputError,
    ServingError,
    check_version,
    missing_extra,
    real_number,
    suggest,
    whole_number,
)
from tfrl.core.internal import internal
from tfrl.core.leaf import Leaf
from tfrl.core.nests import Nest
from tfrl.core.space import Space
from tfrl.core.spaces import Spaces
from tfrl.core.transitions import Transitions

__all__ = [
    "ExportError",
    "InputError",
    "Leaf",
    "Nest",
    "ServingError",
    "Space",
    "Spaces",
    "Transitions",
    "check_version",
    "internal",
    "missing_extra",
    "real_number",
    "suggest",
    "whole_number",
]
