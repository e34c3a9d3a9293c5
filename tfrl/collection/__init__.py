"""Turn env steps into true transitions."""

from tfrl.collection.stepping import Collector, Sampler, random_sampler
from tfrl.collection.transitions import Transitions, transitions_of

__all__ = ["Collector", "Sampler", "Transitions", "random_sampler", "transitions_of"]
