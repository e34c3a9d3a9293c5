"""Turn env steps into true transitions."""

from tfrl.collection.stepping import Sampler, collect, collect_all, random_sampler
from tfrl.collection.transitions import Transitions, transitions_of

__all__ = ["Sampler", "Transitions", "collect", "collect_all", "random_sampler", "transitions_of"]
