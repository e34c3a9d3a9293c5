"""Compiles a step, repeats it, differentiates, clips and applies. It knows nothing of envs or agents."""

from tfrl.engine.cache import Cache
from tfrl.engine.engine import Engine, mean_logs
from tfrl.engine.self_trained import SelfTrainedLayer

__all__ = ["Cache", "Engine", "SelfTrainedLayer", "mean_logs"]
