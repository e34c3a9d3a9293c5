"""Turn env steps into true transitions. `transitions` needs no Gymnasium, so a device can learn from recordings."""

from tfrl.collection.transitions import Transitions, transitions_of

__all__ = ["Transitions", "transitions_of"]
