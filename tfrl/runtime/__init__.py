"""Act from an exported policy. A `.tflite` file needs only NumPy and LiteRT."""

from tfrl.runtime.actor import Actor, Decision
from tfrl.runtime.loading import load

__all__ = ["Actor", "Decision", "load"]
