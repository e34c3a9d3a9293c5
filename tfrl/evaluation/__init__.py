"""Score any actor on an env."""

from tfrl.evaluation.playing import evaluate

__all__ = ["evaluate"]
