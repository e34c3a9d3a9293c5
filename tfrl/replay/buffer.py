"""A ring of steps, each linked to the next of its episode."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.collection import Transitions, transitions_of
from tfrl.episodes import Episodes
from tfrl.episodes.episodes import EpisodeSource, as_episodes
from tfrl.errors import InputError
from tfrl.replay.memory import check_fits
from tfrl.replay.stores import store_for
from tfrl.spaces import Spaces

Outcomes = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From rewards, terminations and lost lives to the rewards and terminations that are learned from."""
_NO_STEP = -1
_CALLER = "caller"
_SCALARS = {"rewards": "float64", "terminations": "bool", "truncations": "bool", "lives_lost": "bool"}


class Jumps(NamedTuple):
    """Up to n steps taken as one: the return is `rewards` + `discounts` × the value of `next_observations`."""

    observations: list[Any]
    actions: list[Any]
    rewards: Any
    discounts: Any
    next_observations: list[Any]


class Replay:
    """The latest `capacity` steps, in the env's own dtypes and units. `len` counts them."""

    def __init__(self, spaces: Spaces, capacity: int, on_add: Callable[[Transitions], None] | None = None) -> None:
        self.capacity = capacity
        self._spaces, self._on_add = spaces, on_add
        self.clear()

    def __len__(self) -> int:
        return min(self._added, self.capacity)

    def __repr__(self) -> str:
        return f"Replay({len(self):,} of {self.capacity:,} steps)"

    def clear(self) -> None:
        """Forgets every step, and gives the memory back."""
        self._added = 0
        self._has_rewards = False
        """Whether any reward but 0 has been added."""
        self._lifetime = object()
        """Steps are numbered from 0 again in each."""
        self._observations = list(map(store_for, self._spaces.observation.leaves))
        self._actions: list[np.ndarray] = []
        self._scalars: dict[str, np.ndarray] = {}
        self._successors = np.empty(0, int)
        self._open: dict[Hashable, int] = {}
        """For each source whose episode goes on, the lifetime number of its latest step."""

    def add(self, episodes: EpisodeSource) -> None:
        """Adds recorded steps. If they start where the last ones that were added stopped, that episode goes on."""
        self._add_from_caller(transitions := transitions_of(as_episodes(episodes, self._spaces), self._spaces))
        if self._on_add:
            self._on_add(transitions)

    def to_episodes(self) -> Episodes:
        """Returns every step, episodes end to end and oldest first. Unfinished ones end in a truncation."""
        if not len(self):
            raise InputError("The replay buffer is empty, and is not saved with an agent. Train, or add episodes.")
        observation, action = self._spaces.observation, self._spaces.action
        check_fits(
            "Unpacking a replay buffer", len(self), observation.nbytes, "That holds {} steps: lower replay_size."
        )
        successors = self._successors[: len(self)]
        by_age = np.arange(self._added - len(self), self._added) % self.capacity
        order, following = [], successors.tolist()
        for row in by_age[~np.isin(by_age, successors)].tolist():
            while row != _NO_STEP:
                order.append(row)
                row = following[row]
        rows = np.array(order)
        ends, terminations = successors[rows] == _NO_STEP, self._scalars["terminations"][rows]
        return Episodes(
            observation.unflatten(self._read(rows, after=False)),
            action.unflatten(leaf[rows] for leaf in self._actions),
            self._scalars["rewards"][rows],
            terminations,
            ends & ~terminations,
            observation.unflatten(self._read(rows[ends], after=True)),
            spaces=self._spaces,
        )

    def _check_fits(self, first: Transitions | None = None) -> None:
        """Whether images are stacks shows only in the first steps. Without any, this hopes that they are."""
        if self._added:
            return
        unknown = [None] * len(self._observations)
        sides = (unknown, unknown) if first is None else (first.observations, first.next_observations)
        size = sum(store.bytes_per_step(*pair) for store, *pair in zip(self._observations, *sides, strict=True))
        size += self._spaces.action.nbytes
        size += sum(np.dtype(dtype).itemsize for dtype in [*_SCALARS.values(), "intp"])
        check_fits("A replay buffer", self.capacity, size, "Set replay_size well below {}.")

    def _add_from_caller(self, transitions: Transitions) -> None:
        if self._is_kept(latest := self._open.get(_CALLER, _NO_STEP)):
            stopped_at = self._read(np.array([latest % self.capacity]), after=True)
            if not all(map(np.array_equal, stopped_at, (leaf[:1] for leaf in transitions.observations))):
                del self._open[_CALLER]
        self._add(transitions, [_CALLER] * len(transitions.rewards))

    def _rewards(self) -> np.ndarray:
        return self._scalars["rewards"][: len(self)]

    def _cut_episodes(self) -> None:
        """Says that the next steps of every source belong to new episodes."""
        self._open.clear()

    def _add(self, transitions: Transitions, sources: Sequence[Hashable]) -> None:
        """Adds steps in their order. Those of one source follow on from each other until their episode ends."""
        if len(sources) > self.capacity:
            self._cut_episodes()
            transitions, sources = transitions.map(lambda array: array[-self.capacity :]), sources[-self.capacity :]
        if not self._added:
            self._allocate(transitions)
        self._has_rewards = self._has_rewards or bool(transitions.rewards.any())
        first, self._added = self._added, self._added + len(sources)
        rows = np.arange(first, self._added) % self.capacity
        for store, *pair in zip(
            self._observations, transitions.observations, transitions.next_observations, strict=True
        ):
            store.write(rows, *pair)
        for kept, leaf in zip(self._actions, transitions.actions, strict=True):
            kept[rows] = leaf
        for name, kept in self._scalars.items():
            kept[rows] = getattr(transitions, name)
        self._successors[rows] = _NO_STEP
        ends = (transitions.terminations | transitions.truncations).tolist()
        for number, (source, ended) in enumerate(zip(sources, ends, strict=True), first):
            if self._is_kept(before := self._open.pop(source, _NO_STEP)):
                self._successors[before % self.capacity] = number % self.capacity
            if not ended:
                self._open[source] = number

    def _sample(self, rows: np.ndarray, *, n_step: int, gamma: float, outcomes: Outcomes) -> Jumps:
        """Jumps from these rows. One stops early at the end of its episode, or at the newest step of it."""

        def step(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            rewards, ended = outcomes(
                *(self._scalars[name][rows] for name in ("rewards", "terminations", "lives_lost"))
            )
            return rewards, gamma * ~ended

        last = rows
        returns, discounts = step(rows)
        for _ in range(n_step - 1):
            following = self._successors[last]
            goes_on = (following != _NO_STEP) & (discounts > 0)
            last = np.where(goes_on, following, last)
            rewards, factors = step(last)
            returns = np.where(goes_on, returns + discounts * rewards, returns)
            discounts = np.where(goes_on, discounts * factors, discounts)
        observation, action = self._spaces.observation, self._spaces.action
        return Jumps(
            observation.as_tensors(self._read(rows, after=False)),
            action.as_tensors([leaf[rows] for leaf in self._actions]),
            returns.astype("float32"),
            discounts.astype("float32"),
            observation.as_tensors(self._read(last, after=True)),
        )

    def _dump(self, first: int, stop: int) -> dict[str, np.ndarray]:
        """Returns the steps with these lifetime numbers, each with how far back the one before it is, or 0."""
        rows = np.arange(first, stop) % self.capacity
        successors = self._successors[: len(self)]
        earlier = np.flatnonzero((successors != _NO_STEP) & ((successors - first) % self.capacity < len(rows)))
        gaps = np.zeros(len(rows), "int64")
        gaps[(successors[earlier] - first) % self.capacity] = (successors[earlier] - earlier) % self.capacity
        arrays = {"gaps": gaps, **{name: kept[rows] for name, kept in self._plain_arrays().items()}}
        for index, store in enumerate(self._observations):
            arrays |= {f"observations_{index}_{name}": array for name, array in store.dump(rows).items()}
        return arrays

    def _restore(self, first: int, stop: int, arrays: dict[str, np.ndarray]) -> None:
        """Takes what `_dump` gave, oldest first."""
        if not self._added:
            self._allocate(None)
            self._successors[:] = _NO_STEP
        self._added, numbers = stop, np.arange(first, stop)
        rows, earlier = numbers % self.capacity, numbers - arrays["gaps"]
        for name, kept in self._plain_arrays().items():
            kept[rows] = arrays[name]
        for index, store in enumerate(self._observations):
            prefix = f"observations_{index}_"
            store.restore(rows, {name.removeprefix(prefix): array for name, array in arrays.items()})
        self._successors[rows] = _NO_STEP
        linked = (earlier < numbers) & (earlier >= stop - self.capacity)
        self._successors[earlier[linked] % self.capacity] = rows[linked]

    def _plain_arrays(self) -> dict[str, np.ndarray]:
        return self._scalars | {f"actions_{index}": leaf for index, leaf in enumerate(self._actions)}

    def _allocate(self, first: Transitions | None) -> None:
        self._check_fits(first)
        for store in self._observations:
            store.allocate(self.capacity)
        self._actions = [np.empty((self.capacity, *leaf.shape), leaf.dtype) for leaf in self._spaces.action.leaves]
        self._scalars = {name: np.empty(self.capacity, dtype) for name, dtype in _SCALARS.items()}
        self._successors = np.empty(self.capacity, int)

    def _is_kept(self, number: int) -> bool:
        return number >= self._added - len(self)

    def _read(self, rows: np.ndarray, *, after: bool) -> list[np.ndarray]:
        return [store.read(rows, after=after) for store in self._observations]
