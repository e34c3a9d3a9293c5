"""From a policy to a SavedModel or a TFLite file that has been seen to act like it."""

from tfrl.export.exporting import export

__all__ = ["export"]
