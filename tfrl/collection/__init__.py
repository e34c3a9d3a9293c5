"""Turn env steps into true transitions."""

from tfrl.collection.rollout import Rollout, Sampler, collect

__all__ = ["Rollout", "Sampler", "collect"]
