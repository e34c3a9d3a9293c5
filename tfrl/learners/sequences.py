"""What a feed gives a network with memory in place of a state."""

from typing import Any, NamedTuple

from tfrl.core import Nest


class History(NamedTuple):
    """The steps that led up to some rows. It is given in place of their state, which each network then works out.

    The steps are consecutive: all sequences' first, then their second, and so on. No gradient flows back into them.
    """

    observations: Nest
    """One row a step."""
    stored: Any
    """(steps, sequences, size): the policy's state when it took each step."""
    fresh: Any
    """(steps, sequences): where the step before is of another episode. There, and at the first step, `stored` holds."""
    rows: Any
    """For each state that is wanted, the step that it follows."""


class Sequences(NamedTuple):
    """Stands for the state of rows that are consecutive steps, laid out as in a `History`. Gradients flow through."""

    stored: Any
    fresh: Any
    burn_in: History | None = None
    """The steps before the first, from which each sequence gets its first state in place of the stored one."""
