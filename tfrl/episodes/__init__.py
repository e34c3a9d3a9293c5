"""Hold, save and read recorded steps."""

from tfrl.episodes.episodes import Episodes

__all__ = ["Episodes"]
