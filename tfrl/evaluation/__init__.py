"""Score, record and verify any actor."""

from tfrl.evaluation.evaluating import evaluate
from tfrl.evaluation.recording import record
from tfrl.evaluation.verifying import verify

__all__ = ["evaluate", "record", "verify"]
