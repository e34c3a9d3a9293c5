"""The experience that off-policy agents keep, and the ways to draw from it."""

from tfrl.replay.buffer import Replay

__all__ = ["Replay"]
