"""The cases in which a default differs. They follow from an env's spaces and from other settings, never from a name."""

import enum
from collections.abc import Mapping
from typing import Any

from tfrl.core.spaces import Spaces

_MOST_CHOICES, _MOST_SMALL = 32, 10


class Case(enum.Enum):
    """Each value is the name that docs/settings.md gives to the case."""

    ATARI = "Atari"
    MEMORY = "with memory"
    CHOICES = "choices"
    BOXES = "Boxes"
    MANY_CHOICES = "many choices"
    SMOOTHNESS = "with smoothness"
    NORMALIZED = "normalised"
    NORMALIZED_SMALL = "normalised and small"
    FINE_TUNING = "fine-tuning"
    LIMITED_BOXES = "Boxes with a cost limit"


def cases_of(spaces: Spaces, settings: Mapping[str, Any], *, normalized: bool = False) -> set[Case]:
    """Returns those that hold for an agent that was given these settings, and that has a normalised critic or not."""
    observations, actions = spaces.observation.leaves, spaces.action.leaves
    is_small = sum(leaf.width for leaf in (*observations, *actions)) <= _MOST_SMALL
    is_game, has_memory = spaces.preprocessing is not None, settings.get("memory") is not None
    is_plain = not (is_game or has_memory or any(leaf.image_axes for leaf in observations))
    has_box = any(leaf.kind == "Box" for leaf in actions)
    holding = {
        Case.ATARI: is_game,
        Case.MEMORY: has_memory,
        Case.CHOICES: is_plain and not has_box,
        Case.BOXES: is_plain and has_box,
        Case.MANY_CHOICES: sum(sum(leaf.branches) for leaf in actions) > _MOST_CHOICES,
        Case.SMOOTHNESS: bool(settings.get("smoothness")),
        Case.NORMALIZED: normalized,
        Case.NORMALIZED_SMALL: normalized and is_small,
        Case.FINE_TUNING: bool(settings.get("fine_tuning")),
        Case.LIMITED_BOXES: has_box and settings.get("cost_limit") is not None,
    }
    return {case for case, holds in holding.items() if holds}
