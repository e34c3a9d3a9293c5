"""What a reader knows of its episodes, besides their fields."""

from typing import NamedTuple

from tfrl.core import Space
from tfrl.episodes.bounds import Origin
from tfrl.episodes.words import Words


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
