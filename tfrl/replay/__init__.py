"""The experience that off-policy agents keep."""

from tfrl.replay.buffer import Replay

__all__ = ["Replay"]
