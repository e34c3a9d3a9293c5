"""Keeping an Atari game from waiting for ever on a policy that does nothing."""

from collections.abc import Sequence
from typing import Any

SERVE_AFTER = 30
STALL_FRAMES = 18_000
"""Five minutes of play."""


class StallGuard:
    """Presses FIRE for a policy that has not done so early in a life, and truncates a game in which nothing happens.

    Args:
        meanings: The names of the actions, or none where those are continuous.
    """

    def __init__(self, meanings: Sequence[str], frames_a_step: int) -> None:
        self._meanings, self._patience = meanings, STALL_FRAMES // frames_a_step
        self.fire = meanings.index("FIRE") if "FIRE" in meanings else None
        self.begin_life(0)

    def begin_life(self, lives: int) -> None:
        self._lives, self._idle, self._must_serve = lives, 0, self.fire is not None

    def action(self, chosen: Any) -> Any:
        """Returns the action to take in place of the policy's."""
        self._idle += 1
        if self._must_serve and self._idle > SERVE_AFTER:
            chosen = self.fire
        self._must_serve = self._must_serve and "FIRE" not in self._meanings[chosen]
        return chosen

    def has_stalled(self, reward: float, lives: int) -> bool:
        """Takes the outcome of that action."""
        if lives < self._lives:
            self.begin_life(lives)
        elif reward:
            self._idle, self._must_serve = 0, False
        self._lives = lives
        return self._idle >= self._patience
