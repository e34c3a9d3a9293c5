"""Judging an actor from a log alone, in NumPy."""

from tfrl.estimation.estimating import estimate

__all__ = ["estimate"]
