"""Hindsight replay (Andrychowicz et al. 2017, arXiv:1707.01495): steps as if a goal reached later had been the aim."""

from typing import NamedTuple

import numpy as np
import scipy

from tfrl.core import InputError
from tfrl.core.leaf import side_by_side
from tfrl.envs.goals import GoalEntries, GoalRules
from tfrl.replay.buffer import NO_ROW, Replay

_ROWS_AT_ONCE = 4096
_REVIEW_EVERY = 50, 5000
"""The fewest and the most steps between two reviews. Within those, one is due when a tenth of the buffer is new."""
_FEWEST_STEPS, _FEWEST_EPISODES = 3, 10
"""How many steps, and how many episodes, must show something before it is believed."""
_EXCEPTIONS = 0.1
"""The share of steps that may break a rule, as rounding makes them do at the very edge of a goal."""
_TELLING_ERROR = 0.2
_SAMPLE, _WIDTH = 150, 64
_WAY_OUT = (
    "If a wrapper changes the goals, the rewards or the endings, remove it, or give it a compute_reward and a "
    "compute_terminated of its own. Otherwise let the env's step take from those two all that depends on the goal."
)


class Hindsight:
    """Chooses new goals for rows that any sampler has drawn. All that it knows follows from the buffer.

    Attributes:
        rules: The rules of the latest env, which `relabel` needs.
    """

    def __init__(self, replay: Replay, share: float) -> None:
        self._replay, self._share = replay, share
        self.entries = GoalEntries(replay.spaces.observation)
        self.rules: GoalRules | None = None
        self._generation: int | None = None

    def relabel(self, rows: np.ndarray, random: np.random.Generator) -> "Relabelled":
        """Gives a share of the rows a new goal: what the step itself, or a later one of its episode, achieved."""
        assert self.rules is not None
        self._catch_up(self.rules)
        chosen = random.random(rows.shape) < self._share
        episodes, places = self._episodes[rows[chosen]].tolist(), self._places[rows[chosen]]
        later = random.integers(places, np.fromiter(map(len, episodes), int, len(episodes)))
        sources = np.fromiter(map(list.__getitem__, episodes, later.tolist()), int, len(episodes))
        reached = self._replay.observations(sources, after=True, leaves=self.entries.achieved)
        return Relabelled(self._split, chosen, reached)

    def for_statistics(self, observations: list[np.ndarray]) -> list[np.ndarray]:
        """Adds each observation with its achieved goal as the desired one, since the normaliser will get such."""
        swapped = self.entries.with_desired(observations, [observations[index] for index in self.entries.achieved])
        return list(map(np.concatenate, zip(observations, swapped, strict=True)))

    def _catch_up(self, rules: GoalRules) -> None:
        """Notes for each new step the list of its episode's rows, its own place in that, and what its goal earned."""
        replay = self._replay
        if self._generation != replay.generation:
            self._episodes, self._places = np.empty(replay.capacity, object), np.zeros(replay.capacity, int)
            self._split = OutcomeSplit(replay, self.entries, rules, self._episodes)
            self._generation, self._known = replay.generation, 0
        rows = replay.rows_since(self._known)
        earlier = np.where(replay.columns["firsts"][rows], NO_ROW, replay.predecessors(rows))
        for row, before in zip(rows.tolist(), earlier.tolist(), strict=True):
            # An endless episode is cut, or its list would grow for ever.
            goes_on = before != NO_ROW and len(self._episodes[before]) < replay.capacity
            self._episodes[row] = episode = self._episodes[before] if goes_on else []
            self._places[row] = len(episode)
            episode.append(row)
        self._split.note(rows, rules)
        self._known = replay.added


class Relabelled(NamedTuple):
    """Reads the buffer with new goals. It takes rows that are shaped like the drawn ones: those, or steps after them.

    What a reward or a termination owes to the old goal is replaced. The rest, such as the cost of a crash, is kept.
    """

    split: "OutcomeSplit"
    chosen: np.ndarray
    """Which of the drawn rows have a new goal."""
    goals: list[np.ndarray]

    def observations(self, rows: np.ndarray, *, after: bool) -> list[np.ndarray]:
        leaves = self.split.replay.observations(rows, after=after)
        for index, goal in zip(self.split.entries.desired, self.goals, strict=True):
            leaves[index][self.chosen] = goal
        return leaves

    def outcomes(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rewards, terminations, lives_lost = self.split.replay.outcomes(rows)
        rewards[self.chosen], terminations[self.chosen] = self.split.replaced(rows[self.chosen], self.goals)
        return rewards, terminations, lives_lost


class OutcomeSplit:
    """Splits the reward and the termination of each step into what the rules give for its goal, and the rest.

    Replaying each step under its own goal also shows whether the rules fit the env.

    Args:
        episodes: For each row, an object that the steps of one episode share.
    """

    def __init__(self, replay: Replay, entries: GoalEntries, rules: GoalRules, episodes: np.ndarray) -> None:
        self.replay, self.entries, self._episodes = replay, entries, episodes
        # Where a step moves the goal, some envs pay for the one before it and some for the one after. Both are kept.
        self._rewards, self._ends = np.zeros((2, replay.capacity)), np.zeros((2, replay.capacity), bool)
        self._rules, self._due = rules, 0

    def note(self, rows: np.ndarray, rules: GoalRules) -> None:
        """Takes the rows of new steps. They are judged now, since the env's rules may change as it is trained on."""
        if rules is not self._rules:
            self._rules, self._due = rules, 0
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            part = rows[start : start + _ROWS_AT_ONCE]
            achieved, before, after = self._achieved(part), self._desired(part, 0), self._desired(part, 1)
            self._rewards[:, part] = rules.rewards(achieved, after)
            self._ends[:, part] = rules.terminations(achieved, after)
            moved = (side_by_side(before) != side_by_side(after)).any(axis=1)
            pair = [leaf[moved] for leaf in achieved], [leaf[moved] for leaf in before]
            self._rewards[0, part[moved]], self._ends[0, part[moved]] = rules.rewards(*pair), rules.terminations(*pair)
        if self.replay.added >= self._due:
            self._review()
            self._due = self.replay.added + int(np.clip(len(self.replay) / 10, *_REVIEW_EVERY))

    def replaced(self, rows: np.ndarray, goals: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rewards and the terminations that these steps would have had for other goals."""
        achieved, (other_rewards, other_ends) = self._achieved(rows), self._rest(rows)
        rewards = self._rules.rewards(achieved, goals)
        ends = self._rules.terminations(achieved, goals) | (rewards >= self._ending_reward)
        return other_rewards + rewards, other_ends | ends

    def _rest(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (rewards, terminations, _), own = self.replay.outcomes(rows), self._rewards[self._side, rows]
        return rewards - own, terminations & ~self._ends[self._side, rows] & (own < self._ending_reward)

    def _review(self) -> None:
        """Works out from the whole buffer what the rules leave open, and refuses rules that the steps contradict."""
        rows = np.arange(len(self.replay))
        rewards, terminations, _ = self.replay.outcomes(rows)
        before, after = (_oddness(rewards - own[rows]).sum() for own in self._rewards)
        self._side = int(after <= before)
        own, ends = self._rewards[self._side, rows], self._ends[self._side, rows]
        if (wrong := (ends & ~terminations).sum()) >= max(_FEWEST_STEPS, _EXCEPTIONS * ends.sum()):
            raise InputError(
                "hindsight=True needs a step to get its own ending back for its own goal, but the env's "
                f"compute_terminated ends {wrong:,} steps at which the episode went on. {_WAY_OUT}"
            )
        self._ending_reward = _ending_reward(own[~ends], terminations[~ends])
        (other_rewards, other_ends), rounding = self._rest(rows), 1e-4 * abs(own).max()
        for name, rest, among, tolerance in [
            ("reward", other_rewards, rows, rounding),
            ("reward", other_rewards, rows[~terminations], rounding),  # The cost of crashes could hide a mismatch.
            ("ending", 1.0 * other_ends, rows[other_ends | ~terminations], 0),
        ]:
            if len(among) and np.ptp(rest[among]) > tolerance and self._follows_the_goal(rest, among, tolerance):
                raise InputError(
                    f"hindsight=True needs a step to get its own {name} back for its own goal, but the env's "
                    f"{name}s depend on the goal in another way than its rules say. {_WAY_OUT}"
                )

    def _follows_the_goal(self, rest: np.ndarray, among: np.ndarray, tolerance: float) -> bool:
        """Whether what the rules leave over is guessed far better with a step's goal than without it.

        A cost of effort or a crash is not. Each step is guessed from the most similar one that had another goal.
        """
        random, replay = np.random.default_rng(0), self.replay
        order, own = random.permutation(among), self._rewards[self._side]
        rare = (order[np.argsort(-_oddness(each[order]), kind="stable")[:_SAMPLE]] for each in (rest, own))
        rows = random.permutation(np.unique([*order[: 2 * _SAMPLE], *np.hstack(list(rare))]))
        achieved, desired = self._achieved(rows), self._desired(rows, self._side)
        goals = np.unique(side_by_side(desired), axis=0, return_inverse=True)[1]
        barred = np.where(goals[:, None] == goals, np.inf, 1e-9 * random.random((len(rows), len(rows))))

        def errors(leaves: list[np.ndarray]) -> np.ndarray:
            features = side_by_side(leaves)[:, :_WIDTH]
            features = features / np.maximum(features.std(axis=0), 1e-12)
            nearest = (scipy.spatial.distance.cdist(features, features) + barred).argmin(axis=1)
            gaps = abs(rest[rows] - rest[rows[nearest]])
            return gaps * (gaps > tolerance)

        def nearness(goals: list[np.ndarray]) -> list[list[np.ndarray]]:
            distances = np.linalg.norm(side_by_side(achieved) - side_by_side(goals), axis=1)
            measures = distances, self._rules.rewards(achieved, goals)
            return [[measure, *others] for measure in measures for others in ([], actions, actions + achieved)]

        actions, seen = replay.actions(rows), replay.observations(rows, after=True)
        state = [leaf for index, leaf in enumerate(seen) if index not in self.entries.desired]
        # Another step's goal tells as much as its own wherever the goals are all close together.
        blind = [actions, achieved, actions + achieved, state, *nearness([np.roll(leaf, 1, 0) for leaf in desired])]
        without, within = (min(map(errors, each), key=np.sum) for each in (blind, nearness(desired)))
        episodes = {(id(self._episodes[rows[index]]), goals[index]) for index in np.flatnonzero(without)}
        return len(episodes) >= _FEWEST_EPISODES and within.sum() < _TELLING_ERROR * without.sum()

    def _achieved(self, rows: np.ndarray) -> list[np.ndarray]:
        return self.replay.observations(rows, after=True, leaves=self.entries.achieved)

    def _desired(self, rows: np.ndarray, side: int) -> list[np.ndarray]:
        return self.replay.observations(rows, after=bool(side), leaves=self.entries.desired)


def _oddness(values: np.ndarray) -> np.ndarray:
    return abs(values - np.median(values))


def _ending_reward(rewards: np.ndarray, terminations: np.ndarray) -> float:
    """Returns the reward from which on steps have ended their episodes, or infinity if the steps show none."""
    levels, indices = np.unique(-rewards, return_inverse=True)
    evidence = np.bincount(indices, np.where(terminations, 1, 1 - 1 / _EXCEPTIONS)).cumsum()
    return -levels[evidence.argmax()] if evidence.max(initial=0) >= _FEWEST_STEPS else np.inf
