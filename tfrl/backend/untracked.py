"""Holding a value on a layer without making it a part of that layer."""

from typing import Generic, TypeVar

_Value = TypeVar("_Value")


class Untracked(Generic[_Value]):
    """Keras counts and saves every layer and variable in a layer's attributes, lists and dicts, but not in this."""

    def __init__(self, value: _Value) -> None:
        self.value = value
