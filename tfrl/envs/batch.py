"""Several envs that step together, and what one step of them yields."""

import abc
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from tfrl.core import InputError, Spaces
from tfrl.core.costs import CostRule
from tfrl.core.leaf import LARGEST_VALUE, first_unusable_row, with_shape
from tfrl.envs import wrappers
from tfrl.envs.scores import Episode
from tfrl.envs.wrappers import RewardMeter


class Step(NamedTuple):
    """The outcome of one action in each env. Scalars are in lists, which for a few envs are far cheaper than arrays."""

    next_observations: list[np.ndarray]
    """The leaves of what each action led to. At an episode's end that is its final observation."""
    rewards: list[float]
    terminations: list[bool]
    truncations: list[bool]
    """A truncation is never set together with a termination."""
    lives_lost: list[bool]
    """True where the step cost a life in an Atari game."""
    real: list[bool]
    """False where an env spent the step on resetting itself, or an agent was absent. That row is no transition."""

    def carry(self, state: np.ndarray) -> np.ndarray:
        """Returns a memory's state for the next step: zeros for each env in which that starts an episode."""
        goes_on = np.array(self.real) & ~np.logical_or(self.terminations, self.truncations)
        return np.where(goes_on[:, None], state, 0)


class EnvBatch(abc.ABC):
    """Envs behind one interface, whoever resets them: `start` once, then `observe` and `step` in turn.

    An env whose episode has ended is not reset before `observe`, so a robot rests while nobody needs it.

    Attributes:
        members: The env objects, or the one vector env. `first` is the first of them.
        size: The number of rows in each array.
        agents: The names of those in each env. Where there are several, each has a row, and an index `env` is a row's.
        origin: The innermost env object, which tells whether two batches drive the same env.
        true_rewards: The rewards of the latest step, before any wrapper normalised them. Returns are their sums.
        costs: The costs of the latest step, with NaN where an env gave none.
    """

    agents: Sequence[Any] = (None,)
    cost_rule = CostRule()

    def __init__(self, members: Sequence[Any], spaces: Spaces, size: int) -> None:
        self.members, self.first, self.origin = members, members[0], members[0].unwrapped
        self.spaces, self.env_actions, self.size = spaces, spaces.action, size
        self.normalizes_observations = wrappers.normalizes_observations(self.first)
        self._steps = 0
        self.all_real = [True] * size
        self.no_losses = [False] * size

    def adapt_to(self, spaces: Spaces) -> None:
        """Takes and gives leaves as a policy with these spaces does. They must equal the env's, or are refused."""
        spaces.check_env(self.spaces)
        pairs = (self.spaces.observation, spaces.observation), (self.spaces.action, spaces.action)
        if any(own.to_json() != other.to_json() for own, other in pairs):
            self.spaces = self.spaces.laid_out_like(spaces)

    def start(self, seed: int | None, *, seed_every_episode: bool = False) -> None:
        """Abandons all episodes and starts new ones, env `i` from `seed + i`.

        With `seed_every_episode`, its later episodes start from `seed + i + size`, and so on, where the env allows it.
        """
        count, episodes = len(self.members), None if seed_every_episode else 1
        firsts = [] if seed is None else range(seed, seed + count)
        self._seeds = [itertools.islice(itertools.count(first, count), episodes) for first in firsts]
        self._meter = RewardMeter(self.members)
        self._returns = [0.0] * self.size
        self._lengths = [0] * self.size
        self._costs: list[float | None] = [None] * self.size
        self._lives = [0] * self.size
        self._ended: list[int] = []
        self._finished: list[Episode] = []
        self.observations = self._checked(self.reset_all())

    def next_seed(self, member: int) -> int | None:
        """Returns the seed with which one of the `members` starts its next episode, if it has one."""
        return next(self._seeds[member], None) if self._seeds else None

    def observe(self) -> list[np.ndarray]:
        """Returns the leaves of the observations to act on."""
        if self._ended or self.has_ended:
            self.observations = self._checked(self.reset_ended(self._ended, self.observations))
            self._ended = []
        if self.spaces.mask:  # Not in `step`: an episode's final observation may well allow no action.
            self.spaces.mask.check(self.observations, f"After step {self._steps}, env {{}}")
        return self.observations

    def step(self, actions: Sequence[np.ndarray]) -> Step:
        """Takes one action in each env, given as leaves."""
        self._steps += 1
        if self.spaces.action is self.env_actions:
            actions = [leaf.copy() for leaf in actions]  # An env may change its action in place.
        else:
            actions = self.spaces.action.converted(actions, self.env_actions)
        step, self.true_rewards = self._meter.measured(self.step_all, actions)
        self.observations = self._checked(step.next_observations)
        if self.spaces.preprocessing:
            step = step._replace(lives_lost=self._count_lives())
        self._read_costs(step.real)
        for env, reward in enumerate(step.rewards):
            if not step.real[env]:
                continue
            if not abs(reward) < LARGEST_VALUE:
                raise self._unusable(env, "reward", reward)
            self._returns[env] += self.true_rewards[env]
            self._lengths[env] += 1
            if step.terminations[env] or step.truncations[env]:
                step.truncations[env] = not step.terminations[env]
                self._ended.append(env)
                final = self.true_rewards[env] if step.terminations[env] else None
                sums = self._returns[env], self._lengths[env]
                self._finished.append(Episode(env, *sums, self.info_of(env), final, self._costs[env]))
                self._returns[env], self._lengths[env], self._lives[env] = 0.0, 0, 0
                self._costs[env] = None if self._costs[env] is None else 0.0
        return step

    def _read_costs(self, real: list[bool]) -> None:
        rule, self.costs = self.cost_rule, [math.nan] * self.size
        for env, entry in enumerate(self.info_entries(rule.key)):
            if (entry is not None or rule.is_needed) and real[env] and (cost := rule.read(entry)) is not None:
                self.costs[env], self._costs[env] = cost, (self._costs[env] or 0.0) + cost

    @property
    def starts(self) -> list[bool]:
        """For each env, whether its next step is the first of an episode."""
        return [not length for length in self._lengths]

    @property
    def has_ended(self) -> bool:
        """Whether the latest step ended an episode."""
        return bool(self.ended_envs())

    def ended_envs(self) -> list[int]:
        """Returns the envs in which the latest step ended the episode for every agent. These indices are no rows."""
        return self._ended

    def pop_finished(self) -> list[Episode]:
        """Returns the episodes that have ended since the last call."""
        finished, self._finished = self._finished, []
        return finished

    def running(self) -> list[Episode]:
        """Returns the episodes in progress, as far as they have come."""
        return [
            Episode(env, self._returns[env], self._lengths[env], {}, None, self._costs[env]) for env in range(self.size)
        ]

    def release(self) -> None:  # noqa: B027
        """Leaves the envs fit for whoever uses them next."""

    @abc.abstractmethod
    def reset_all(self) -> list[np.ndarray]:
        """Resets every env and returns the leaves of the observations."""

    @abc.abstractmethod
    def reset_ended(self, ended: list[int], observations: list[np.ndarray]) -> list[np.ndarray]:
        """Returns a copy of `observations` in which the `ended` envs have begun a new episode."""

    @abc.abstractmethod
    def step_all(self, actions: Sequence[np.ndarray]) -> Step:
        """Steps every env, with leaves of the env's own action space. The result shares no memory with them."""

    @abc.abstractmethod
    def info_of(self, env: int) -> dict[str, Any]:
        """Returns a copy of the info of this env's latest step."""

    def info_entries(self, key: str) -> list[Any]:
        """Returns one entry of each env's latest info, or None where it has none."""
        return [self.info_of(env).get(key) for env in range(self.size)]

    def label(self, env: int) -> str:
        """Returns what errors call this row."""
        return f"Env {env}"

    def _count_lives(self) -> list[bool]:
        before, self._lives = self._lives, [int(self.info_of(env).get("lives", 0)) for env in range(self.size)]
        return [now < then for now, then in zip(self._lives, before, strict=True)]

    def _checked(self, observations: list[np.ndarray]) -> list[np.ndarray]:
        space = self.spaces.observation
        for leaf, label, array in zip(space.leaves, space.labels, observations, strict=True):
            if (env := first_unusable_row(array)) is not None:
                raise self._unusable(env, label, array[env])
            if (env := leaf.first_stray_row(array)) is not None:
                raise self.malformed(env, label, array[env], f"in its space, {leaf}")
        return observations

    def _unusable(self, env: int, field: str, value: object) -> InputError:
        return InputError(
            f"{self.label(env)} returned NaN, infinity or a number beyond 1e18 in its {field} at step {self._steps}: "
            f"{value}. Fix the env, or wrap it to replace such values."
        )

    def malformed(self, env: int, field: str, value: object, wanted: str) -> InputError:
        """Returns the error for a result of an env that is not what Gymnasium's interface asks for."""
        return InputError(
            f"{self.label(env)} returned {str(value)[:80]} as its {field} at step {self._steps}, "
            f"but that must be {wanted}. Fix the env, or wrap it."
        )

    def scalars(self, field: str, values: Sequence[Any], kind: type) -> list[Any]:
        """Converts one value of each env to `float` or `bool`. Some envs give arrays of one element."""
        scalars = []
        for env, value in enumerate(values):
            try:
                scalars.append(kind(value.item() if isinstance(value, np.ndarray) else value))
            except (TypeError, ValueError):
                raise self.malformed(env, field, value, "one number" if kind is float else "True or False") from None
        return scalars

    def stack(self, observations: Sequence[Any]) -> list[np.ndarray]:
        """Copies observations, one from each of some envs, into the leaves of a batch."""
        return self.copied(self.spaces.observation.columns(observations), len(observations))

    def copied(self, parts: Sequence[Any], rows: int) -> list[np.ndarray]:
        """Copies the leaves of a batch of observations into arrays of the space's dtypes."""
        space, arrays = self.spaces.observation, []
        for leaf, label, part in zip(space.leaves, space.labels, parts, strict=True):
            try:
                arrays.append(with_shape(leaf.as_member(np.array(part)), (rows, *leaf.shape)))
            except (TypeError, ValueError, OverflowError) as error:
                raise InputError(
                    f"At step {self._steps} the env's {label} does not fit its space, {leaf}: {error}. "
                    "gymnasium.utils.env_checker.check_env finds such faults."
                ) from error
        return arrays


def with_rows(arrays: Sequence[np.ndarray], indices: list[int], rows: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Returns copies of a batch's leaves in which some rows are replaced."""
    copies = [array.copy() for array in arrays]
    for copy, replacement in zip(copies, rows, strict=True):
        copy[indices] = replacement
    return copies


class PlainEnvs(EnvBatch):
    """Ordinary envs, stepped in turn. `SyncVectorEnv` would spend longer on infos than small envs on physics."""

    def __init__(self, envs: Sequence[gym.Env], spaces: Spaces, limit: int | None) -> None:
        super().__init__(envs, spaces, len(envs))
        for env in envs[1:]:
            spaces.check_env(Spaces(env.observation_space, env.action_space))
        self.envs = [gym.wrappers.TimeLimit(env, limit) if limit else env for env in envs]

    def reset_all(self) -> list[np.ndarray]:
        return self._reset(range(self.size))

    def reset_ended(self, ended: list[int], observations: list[np.ndarray]) -> list[np.ndarray]:
        return with_rows(observations, ended, self._reset(ended))

    def _reset(self, indices: Sequence[int]) -> list[np.ndarray]:
        results = [self.envs[env].reset(seed=self.next_seed(env)) for env in indices]
        for env, result in zip(indices, results, strict=True):
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise self.malformed(env, "result of reset", result, "an observation and an info")
        return self.stack([observation for observation, _ in results])

    def step_all(self, actions: Sequence[np.ndarray]) -> Step:
        results = [env.step(action) for env, action in zip(self.envs, self.env_actions.rows(actions), strict=True)]
        if len(results[0]) != 5:
            raise InputError(
                f"The env's step returned {len(results[0])} values, but Gymnasium's returns five: observation, reward, "
                "terminated, truncated and info. Split the old `done` into the two flags."
            )
        observations, rewards, terminations, truncations, self._infos = zip(*results, strict=True)
        numbers = self.scalars("reward", rewards, float)
        flags = self.scalars("terminated", terminations, bool), self.scalars("truncated", truncations, bool)
        return Step(self.stack(observations), numbers, flags[0], flags[1], self.no_losses, self.all_real)

    def info_entries(self, key: str) -> list[Any]:
        return [info.get(key) if hasattr(info, "get") else None for info in self._infos]

    def info_of(self, env: int) -> dict[str, Any]:
        try:
            return dict(self._infos[env])
        except (TypeError, ValueError):
            raise self.malformed(env, "info", self._infos[env], "a dict, which may be empty") from None
