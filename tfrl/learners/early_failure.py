"""Noticing that the return rises only because episodes fail sooner."""

import statistics
import warnings
from collections.abc import Sequence
from typing import NamedTuple

from tfrl.envs.scores import Episode

_WINDOW = 50
"""With fewer episodes, chance alone would often halve their mean length."""
_PENALTY = 3
"""A termination is a failure if it costs more than so many ordinary steps."""


class _Window(NamedTuple):
    """The means of some consecutive episodes. `step_reward` leaves out the steps that terminate."""

    episode_return: float
    length: float
    step_reward: float


class EarlyFailureWatch:
    """Warns once if episodes have become far shorter, end in a penalty, and earn more for that alone.

    Where a short episode is the goal, its last step pays no less than the others, or steps can pay as well as cost.
    """

    def __init__(self) -> None:
        self._episodes: list[Episode] = []
        self._longest: _Window | None = None
        self._is_over = False

    def add(self, finished: Sequence[Episode]) -> None:
        if not self._is_over:
            self._episodes += finished
            if len(self._episodes) >= _WINDOW:
                self._judge(self._episodes)
                self._episodes = []

    def _judge(self, episodes: Sequence[Episode]) -> None:
        finals = [each.terminal_reward for each in episodes if each.terminal_reward is not None]
        sums = [each.total_reward - (each.terminal_reward or 0) for each in episodes]
        if sum(total > 0 for total in sums) > 0.05 * len(episodes):
            self._is_over = True
            return
        steps = sum(each.length for each in episodes)
        mean_return = statistics.fmean(each.total_reward for each in episodes)
        now = _Window(mean_return, steps / len(episodes), sum(sums) / max(1, steps - len(finals)))
        before = self._longest = max(self._longest or now, now, key=lambda window: window.length)
        failures = [final for final in finals if final < _PENALTY * min(before.step_reward, now.step_reward)]
        shrinkage = now.length / before.length
        if (
            len(failures) >= 0.9 * len(episodes)
            and now.episode_return > before.episode_return
            and shrinkage <= 0.5
            and now.step_reward <= shrinkage * before.step_reward < 0  # Steps have not become cheaper as fast.
        ):
            self._is_over = True
            warnings.warn(
                f"The return rose from {before.episode_return:.3g} to {now.episode_return:.3g} because episodes fail "
                f"sooner: after {now.length:.0f} steps, down from {before.length:.0f}. A step pays "
                f"{before.step_reward:.3g} and failing {statistics.fmean(failures):.3g}, so it pays to give up. Lower "
                "gamma, make failing cost more, or add a constant to the reward of every step. tfrl check suggests "
                "values.",
                stacklevel=1,
            )
