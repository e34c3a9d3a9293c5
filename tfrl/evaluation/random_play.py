"""Playing an env at random, to see what it pays and how its episodes end."""

import time
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from tfrl.core.noise import draw_actions
from tfrl.envs.batch import EnvBatch
from tfrl.envs.scores import Episode
from tfrl.envs.wrappers import all_layers

LONG = 1000
"""So many steps without an end, or without a change of reward, are worth a warning."""
OPENING_STEPS = 200
_HABIT = 0.85
"""The share of the steps on which lopsided play takes its favourite action."""


class RandomPlay:
    """Random legal steps from a seed, until either budget is spent, and what came of them.

    Attributes:
        opening: The observations and rewards of the first steps.
        lowest: For each leaf of the observation, the least value of each element. `highest` has the greatest.
        informative: Which steps paid other than the commonest reward, or ended a run of rewards that are not zero.
        finals: The rewards of the steps that terminated. `others` has the rest.
        fixed_length: The number of steps after which every episode was terminated, however it was played, or None.
    """

    def __init__(self, envs: EnvBatch, seed: int, steps: int, seconds: float, *, probing: bool = False) -> None:
        random, spaces = np.random.default_rng(seed).spawn(1)[0], envs.spaces
        self.lowest = [leaf.high.copy() for leaf in spaces.observation.leaves]
        self.highest = [leaf.low.copy() for leaf in spaces.observation.leaves]
        self.opening: list[Any] = []
        self.episodes: list[Episode] = []
        self.calls, outcomes, durations, ends = 0, list[tuple[float, bool]](), [], set[int | None]()
        self.fixed_length: int | None = None
        envs.start(seed)
        for spent in (budget := _budget(steps, seconds)):
            seen = envs.observe()
            actions, start = spaces.action.from_tensors(draw_actions(spaces, seen, random)), time.monotonic()
            step = envs.step(actions)
            durations.append(time.monotonic() - start)
            self.calls += 1
            rows = zip(envs.true_rewards, step.terminations, step.real, strict=True)
            outcomes += [(reward, terminated) for reward, terminated, real in rows if real]
            for index, both in enumerate(map(np.concatenate, zip(seen, step.next_observations, strict=True))):
                self.lowest[index] = np.minimum(self.lowest[index], both.min(axis=0))
                self.highest[index] = np.maximum(self.highest[index], both.max(axis=0))
            if self.calls <= OPENING_STEPS:  # One row is enough, and a vector env may have thousands.
                self.opening.append([*(leaf[0].copy() for leaf in seen), np.array(envs.true_rewards[0])])
            for episode in envs.pop_finished():
                self.episodes.append(episode)
                ends.add(episode.length if episode.length > 1 and episode.terminal_reward is not None else None)
                self.fixed_length = next(iter(ends)) if len(ends) == 1 and len(self.episodes) >= 3 else None
            if probing and self.fixed_length and spent >= 0.5:
                break
        self.rewards, flags = np.reshape(outcomes or [(0.0, False)], (-1, 2)).T
        terminated, self.step_seconds = flags != 0, float(np.median(durations)) / envs.size
        values, counts = np.unique(self.rewards, return_counts=True)
        usual = values[counts.argmax()]
        self.informative = (self.rewards != usual) | (terminated & (usual != 0))
        self.finals, self.others = self.rewards[terminated], self.rewards[~terminated]
        self.longest = max((episode.length for episode in self.episodes), default=0)
        self.truncations = len(self.episodes) - len(self.finals)
        if self.fixed_length and self._play_decides(envs, self.fixed_length, budget, random):
            self.fixed_length = None

    def may_gain_by_ending(self) -> bool:
        """Ending is no way to cheat where it is hard to reach, where steps often pay, or ends pay as a goal does."""
        finals, others = self.finals, self.others
        return 0 < len(others) < 500 * len(finals) and max((others > 0).mean(), (finals > 0).mean()) <= 0.05

    def penalties(self) -> np.ndarray:
        """Returns the rewards of the terminations that paid less than any other step, unless those are rare."""
        found = self.finals[self.finals < self.others.min()]
        return found if len(found) >= len(self.finals) / 4 else found[:0]

    def _play_decides(self, envs: EnvBatch, length: int, budget: Iterator[float], random: np.random.Generator) -> bool:
        """Whether lopsided play lasts longer, or meets the same penalty sooner. Even play may always hit one wall."""
        penalties = set(self.penalties())
        for step, _ in enumerate(budget):
            chooser = np.random.default_rng(step // length) if random.random() < _HABIT else random
            envs.step(envs.spaces.action.from_tensors(draw_actions(envs.spaces, envs.observe(), chooser)))
            failed = any(each.length < length and each.terminal_reward in penalties for each in envs.pop_finished())
            if failed or any(each.length >= length for each in envs.running()):
                return True
        return False


def _budget(steps: int, seconds: float) -> Iterator[float]:
    """Yields the share that is spent before each step. The clock starts after the first, which may compile."""
    yield 0.0
    start = time.monotonic()
    for step in range(1, steps):
        if (elapsed := time.monotonic() - start) >= seconds:
            return
        yield max(step / steps, elapsed / seconds)


def registered_limit(envs: EnvBatch) -> int | None:
    return getattr(envs.first.spec, "max_episode_steps", None)


def has_time_limit(envs: EnvBatch) -> bool:
    is_wrapped = any(isinstance(layer, gym.wrappers.TimeLimit) for layer in all_layers(envs.first))
    return bool(is_wrapped or registered_limit(envs) or envs.spaces.preprocessing)  # ALE has a limit of its own.
