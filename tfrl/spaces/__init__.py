"""Observation and action spaces as plain data, so that a device needs no Gymnasium."""

from tfrl.spaces.leaf import Leaf
from tfrl.spaces.pair import Spaces
from tfrl.spaces.space import Nest, Space

__all__ = ["Leaf", "Nest", "Space", "Spaces"]
