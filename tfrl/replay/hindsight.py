"""Hindsight replay (Andrychowicz et al. 2017, arXiv:1707.01495): steps as if a goal reached later had been the aim."""

import numpy as np

from tfrl.envs.goals import GoalEntries, GoalRules
from tfrl.replay.buffer import NO_ROW, Replay
from tfrl.replay.own_goals import OwnGoals


class Hindsight:
    """Chooses new goals for rows that any sampler has drawn. All that it knows follows from the buffer.

    Attributes:
        rules: Those of the latest env, which `relabel` needs.
    """

    def __init__(self, replay: Replay, share: float) -> None:
        self._replay, self._share = replay, share
        self.entries = GoalEntries(replay.spaces.observation)
        self.rules: GoalRules | None = None
        self._generation: int | None = None

    def relabel(self, rows: np.ndarray, random: np.random.Generator) -> "Relabelled":
        """A new goal is what a step of the same episode achieved: this one, or a later one so far."""
        assert self.rules is not None
        self._catch_up(self.rules)
        chosen = random.random(rows.shape) < self._share
        episodes, places = self._episodes[rows[chosen]].tolist(), self._places[rows[chosen]]
        later = random.integers(places, np.fromiter(map(len, episodes), int, len(episodes)))
        sources = np.fromiter(map(list.__getitem__, episodes, later.tolist()), int, len(episodes))
        reached = self._replay.observations(sources, after=True, leaves=self.entries.achieved)
        return Relabelled(self._replay, self.entries, self._own, chosen, reached)

    def for_statistics(self, observations: list[np.ndarray]) -> list[np.ndarray]:
        """Adds each observation with its achieved goal as the desired one, since the normaliser will get such."""
        swapped = self.entries.with_desired(observations, [observations[index] for index in self.entries.achieved])
        return list(map(np.concatenate, zip(observations, swapped, strict=True)))

    def _catch_up(self, rules: GoalRules) -> None:
        """Notes for each new step the list of its episode's rows, its own place in that, and what its goal earned."""
        replay = self._replay
        if self._generation != replay.generation:
            self._episodes, self._places = np.empty(replay.capacity, object), np.zeros(replay.capacity, int)
            self._own = OwnGoals(replay, self.entries, rules, self._episodes)
            self._generation, self._known = replay.generation, 0
        rows = np.arange(max(self._known, replay.added - len(replay)), replay.added) % replay.capacity
        earlier = np.where(replay.columns["firsts"][rows], NO_ROW, replay.predecessors(rows))
        for row, before in zip(rows.tolist(), earlier.tolist(), strict=True):
            # An endless episode is cut, or its list would grow for ever.
            goes_on = before != NO_ROW and len(self._episodes[before]) < replay.capacity
            self._episodes[row] = episode = self._episodes[before] if goes_on else []
            self._places[row] = len(episode)
            episode.append(row)
        self._own.note(rows, rules)
        self._known = replay.added


class Relabelled:
    """Reads the buffer with new goals. It takes rows that are shaped like the drawn ones: those, or steps after them.

    What a reward or a termination owes to the old goal is replaced. The rest, such as the cost of a crash, is kept.
    """

    def __init__(
        self, replay: Replay, entries: GoalEntries, own: OwnGoals, chosen: np.ndarray, goals: list[np.ndarray]
    ) -> None:
        self._replay, self._entries, self._own, self._chosen, self._goals = replay, entries, own, chosen, goals

    def observations(self, rows: np.ndarray, *, after: bool) -> list[np.ndarray]:
        leaves = self._replay.observations(rows, after=after)
        for index, goal in zip(self._entries.desired, self._goals, strict=True):
            leaves[index][self._chosen] = goal
        return leaves

    def outcomes(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rewards, terminations, lives_lost = self._replay.outcomes(rows)
        rewards[self._chosen], terminations[self._chosen] = self._own.replaced(rows[self._chosen], self._goals)
        return rewards, terminations, lives_lost
