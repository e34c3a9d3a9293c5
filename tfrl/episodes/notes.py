"""What a reader has found out about its episodes, besides their fields."""

from typing import NamedTuple, Self

import numpy as np

from tfrl.core import Nest, Space
from tfrl.episodes.words import Words


class Origin(NamedTuple):
    """Where in a table the observations stood. `columns` has a list of names in the place of each leaf."""

    source: str
    rows: np.ndarray
    columns: Nest


class Notes(NamedTuple):
    guessed_words: bool = False
    """The order of the action words is merely alphabetical."""
    unasked_rewards: bool = False
    """The rewards are from a column that the caller did not name."""
    origin: Origin | None = None
    observation_words: Words | None = None
    columns: list[str] | None = None
    """The names of a table's observations and actions, in the order in which they were taken."""
    checked_against: Space | None = None
    """The observation space about whose bounds any warning has been given."""
    roles: dict[str, list[str]] | None = None
    """The columns or arrays that had each role, and under "unread" the others."""
    other_rows: int = 0
    """How many rows were no steps: final observations, padding, or rows with empty cells."""

    def with_roles(self, names: list[str], roles: dict[str, list[str]], other_rows: int) -> Self:
        read = {name for each in roles.values() for name in each}
        roles = roles | {"unread": [name or '""' for name in names if name not in read]}
        return self._replace(roles={role: each for role, each in roles.items() if each}, other_rows=other_rows)
