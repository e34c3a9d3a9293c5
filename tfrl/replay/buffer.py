"""The replay buffer: a ring of steps, kept as named columns."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path

import numpy as np

from tfrl.core import InputError, Spaces, Transitions, internal, migrations
from tfrl.core.outliers import RewardLimit
from tfrl.episodes import Episodes
from tfrl.episodes.episodes import EpisodeSource, as_episodes
from tfrl.episodes.transitions import transitions_of
from tfrl.replay.stores import store_for

NO_ROW = -1
_CALLER = "caller"
_OUTCOMES = {"rewards": "float64", "terminations": "bool", "truncations": "bool", "lives_lost": "bool"}
_LINKS = {"gaps": "int64", "firsts": "bool"}
"""How many steps back the one before it from the same env is, or 0, and whether it begins an episode."""
# In a container, psutil reports the host's memory.
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


class Replay:
    """The latest `capacity` steps, in the env's own dtypes and units. `len` counts them."""

    added: int
    """How many steps there have been since `clear`. The one with the number n is in row n % capacity."""
    generation = 0
    """How often the buffer has been cleared, after which steps are numbered from 0 again."""
    envs = 1
    """From how many envs the latest steps came."""
    columns: dict[str, np.ndarray]
    """Everything but the observations, which `observations` reads."""
    successors: np.ndarray
    """For each row, the row of the same env's next step, which may begin another episode, or `NO_ROW`."""

    def __init__(
        self,
        spaces: Spaces,
        capacity: int,
        *,
        state_size: int = 0,
        on_add: Callable[[Transitions], None] | None = None,
        reward_limit: RewardLimit | None = None,
        has_costs: bool = False,
    ) -> None:
        self._reward_limit = reward_limit or RewardLimit()
        self.spaces, self.capacity, self._on_add = spaces, capacity, on_add
        self._layout = {name: np.dtype(dtype) for name, dtype in (_OUTCOMES | _LINKS).items()}
        for index, leaf in enumerate(spaces.action.leaves):
            self._layout[f"actions_{index}"] = np.dtype((leaf.dtype, leaf.shape))
        self.has_costs = has_costs
        if has_costs:
            self._layout["costs"] = np.dtype("float64")
        if state_size:
            self._layout["states"] = np.dtype(("float32", (state_size,)))
        self.clear()

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def __repr__(self) -> str:
        return f"Replay({len(self):,} of {self.capacity:,} steps)"

    def clear(self) -> None:
        """Forgets every step, and gives the memory back."""
        self.added, self.generation = 0, self.generation + 1
        self.columns, self.successors = {}, np.empty(0, int)
        self._stores = list(map(store_for, self.spaces.observation.leaves))
        self._latest: dict[Hashable, int] = {}
        """For each env, the number of its latest step."""
        self._unfinished: set[Hashable] = set()
        """The envs whose next step goes on with the episode of that one."""

    def add(self, episodes: EpisodeSource) -> None:
        """Adds recorded steps. If they start where the last ones that were added stopped, that episode goes on."""
        transitions = transitions_of(as_episodes(episodes, self.spaces), self.spaces, needs_costs=self.has_costs)
        self.append_recorded(transitions)
        if self._on_add:
            self._on_add(transitions)

    def to_episodes(self) -> Episodes:
        """Returns every step, episodes end to end and oldest first. Unfinished ones end in a truncation."""
        if not len(self):
            raise InputError("The replay buffer is empty, and is not saved with an agent. Train, or add episodes.")
        observation, action = self.spaces.observation, self.spaces.action
        _check_memory(
            "Unpacking a replay buffer", len(self), observation.nbytes, "That holds {} steps: lower replay_size."
        )
        successors = self.next_in_episode(np.arange(len(self)))
        by_age = self.rows_since(0)
        order, following = [], successors.tolist()
        for row in by_age[~np.isin(by_age, successors)].tolist():
            while row != NO_ROW:
                order.append(row)
                row = following[row]
        rows = np.array(order)
        ends, terminations = successors[rows] == NO_ROW, self.columns["terminations"][rows]
        return Episodes(
            observation.unflatten(self.observations(rows, after=False)),
            action.unflatten(self.actions(rows)),
            self.columns["rewards"][rows],
            terminations,
            ends & ~terminations,
            observation.unflatten(self.observations(rows[ends], after=True)),
            spaces=self.spaces,
            action_words=self.spaces.action_words,
            costs=self.columns["costs"][rows] if self.has_costs else None,
        )

    @internal
    def observations(self, rows: np.ndarray, *, after: bool, leaves: Sequence[int] = ()) -> list[np.ndarray]:
        """Returns the leaves of the observations before or after these steps: all, or those with these indices."""
        return [self._stores[index].read(rows, after=after) for index in leaves or range(len(self._stores))]

    @internal
    def outcomes(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the rewards, of which a wild one is clipped, the terminations and the lost lives."""
        rewards = self._reward_limit.clip(self.columns["rewards"][rows])
        return rewards, self.columns["terminations"][rows], self.columns["lives_lost"][rows]

    @internal
    def rows_since(self, number: int) -> np.ndarray:
        """Returns the rows of the steps that are still kept, from the one with this number on, oldest first."""
        return np.arange(max(number, self.added - len(self)), self.added) % self.capacity

    @internal
    def actions(self, rows: np.ndarray) -> list[np.ndarray]:
        return [self.columns[f"actions_{index}"][rows] for index in range(len(self.spaces.action.leaves))]

    @internal
    def next_in_episode(self, rows: np.ndarray) -> np.ndarray:
        """Returns the row of each step's successor, or `NO_ROW` at the last step of its episode so far."""
        following = self.successors[rows]
        return np.where(self.columns["firsts"][following], NO_ROW, following)

    @internal
    def predecessors(self, rows: np.ndarray) -> np.ndarray:
        """Returns the row of the same env's step before each, or `NO_ROW`."""
        gaps, ages = self.columns["gaps"][rows], (self.added - 1 - rows) % self.capacity
        return np.where((gaps > 0) & (ages + gaps < len(self)), (rows - gaps) % self.capacity, NO_ROW)

    @internal
    def check_fits(self, first: Transitions | None = None) -> None:
        """Refuses a buffer too large for the memory. Until `first` steps show otherwise, images count as stacks."""
        if self.added:
            return
        unknown = [None] * len(self._stores)
        sides = (unknown, unknown) if first is None else (first.observations, first.next_observations)
        size = sum(store.bytes_per_step(*pair) for store, *pair in zip(self._stores, *sides, strict=True))
        size += sum(dtype.itemsize for dtype in self._layout.values()) + self.successors.itemsize
        _check_memory("A replay buffer", self.capacity, size, "Set replay_size well below {}.")

    @internal
    def cut_episodes(self) -> None:
        """Says that the next step of every env begins a new episode."""
        self._unfinished.clear()

    @internal
    def append_recorded(self, transitions: Transitions) -> None:
        """Adds steps that the user took, which go on with the user's last episode if they start where it stopped."""
        if _CALLER in self._unfinished and (latest := self._latest[_CALLER]) >= self.added - len(self):
            stopped_at = self.observations(np.array([latest % self.capacity]), after=True)
            sides = map(
                self.spaces.observation.as_tensors, (stopped_at, [leaf[:1] for leaf in transitions.observations])
            )
            if not all(map(np.array_equal, *sides)):
                self._unfinished.remove(_CALLER)
        self.append(transitions, [_CALLER] * len(transitions.rewards))

    @internal
    def append(self, transitions: Transitions, envs: Sequence[Hashable]) -> None:
        """Adds steps in their order. `envs` says which env each came from. Steps without a state get zeros."""
        if len(envs) > self.capacity:
            self.cut_episodes()
            transitions, envs = transitions.map(lambda array: array[-self.capacity :]), envs[-self.capacity :]
        if not self.added:
            self._allocate(transitions)
        self.envs = len(set(envs))
        self._reward_limit.add(transitions.rewards, transitions.terminations, self.envs)
        gaps, firsts = [], []
        ends = (transitions.terminations | transitions.truncations).tolist()
        for number, (env, ended) in enumerate(zip(envs, ends, strict=True), self.added):
            gaps.append(number - self._latest.get(env, number))
            firsts.append(env not in self._unfinished)
            self._latest[env] = number
            (self._unfinished.discard if ended else self._unfinished.add)(env)
        fields = {name: getattr(transitions, name) for name in _OUTCOMES}
        fields |= {f"actions_{index}": leaf for index, leaf in enumerate(transitions.actions)}
        fields |= {"gaps": np.array(gaps), "firsts": firsts, "states": next(iter(transitions.states), 0)}
        fields |= {"costs": transitions.costs[0]} if self.has_costs else {}
        rows = self._write(self.added, self.added + len(envs), fields)
        for store, *pair in zip(self._stores, transitions.observations, transitions.next_observations, strict=True):
            store.write(rows, *pair)

    @internal
    def dump(self, first: int, stop: int) -> dict[str, np.ndarray]:
        """Returns the steps with these numbers as plain arrays."""
        rows = np.arange(first, stop) % self.capacity
        arrays = {name: column[rows] for name, column in self.columns.items()}
        for index, store in enumerate(self._stores):
            arrays |= {f"observations_{index}_{name}": array for name, array in store.dump(rows).items()}
        return arrays

    @internal
    def restore(self, first: int, stop: int, arrays: dict[str, np.ndarray]) -> None:
        """Takes what `dump` gave, oldest first."""
        if not self.added:
            self._allocate(None)
        rows = self._write(first, stop, migrations.replay_arrays(arrays))
        for index, store in enumerate(self._stores):
            prefix = f"observations_{index}_"
            store.restore(rows, {name.removeprefix(prefix): array for name, array in arrays.items()})

    def _write(self, first: int, stop: int, fields: Mapping[str, np.ndarray]) -> np.ndarray:
        """Fills the columns and links the steps. Returns their rows."""
        self.added, numbers = stop, np.arange(first, stop)
        rows, earlier = numbers % self.capacity, numbers - fields["gaps"]
        for name, column in self.columns.items():
            column[rows] = fields[name]
        self.successors[rows] = NO_ROW
        linked = (earlier < numbers) & (earlier >= stop - self.capacity)
        self.successors[earlier[linked] % self.capacity] = rows[linked]
        return rows

    def _allocate(self, first: Transitions | None) -> None:
        self.check_fits(first)
        for store in self._stores:
            store.allocate(self.capacity)
        self.columns = {name: np.zeros(self.capacity, dtype) for name, dtype in self._layout.items()}
        self.successors = np.full(self.capacity, NO_ROW)


def available_bytes() -> int:
    import psutil  # Not at the top: a device has none, and its small buffer is not checked.

    available = psutil.virtual_memory().available
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdecimal():
        return min(available, int(limit) - psutil.Process().memory_info().rss)
    return available


def _check_memory(what: str, steps: int, bytes_per_step: int, advice: str) -> None:
    """Refuses steps that would not fit in memory. `advice` has a `{}` for the number that would."""
    if steps * bytes_per_step > (available := available_bytes()):
        raise InputError(
            f"{what} of {steps:,} steps needs {steps * bytes_per_step / 1e9:,.1f} GB of memory, but "
            f"{available / 1e9:,.1f} GB is available. {advice.format(f'{available // bytes_per_step:,}')}"
        )
