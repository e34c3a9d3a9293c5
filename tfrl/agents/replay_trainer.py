"""Stepping envs for an agent with a replay buffer, during one call of `fit`."""

import math
import warnings
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from tfrl.agents.agent import Agent
from tfrl.agents.replay_algorithm import EPISODE, ReplayAlgorithm
from tfrl.core import InputError, Transitions
from tfrl.envs.source import Source
from tfrl.learners.trainer import EnvTrainer
from tfrl.replay import Replay

USUAL_EPISODE = 64
"""The env steps whose minibatches go into one compiled call, where the number between updates is not known."""


class LearnsFromReplay(Protocol):
    replay: Replay

    @property
    def warmup_left(self) -> int: ...

    def learn(
        self, added: Transitions, steps: int, usual_steps: int, random: np.random.Generator
    ) -> dict[str, float]: ...


class ReplayTrainer(EnvTrainer):
    """An update takes some steps of every env, or whole episodes of one.

    Attributes:
        usual_steps: The env steps for which one compiled call has room.
    """

    def __init__(
        self,
        learner: LearnsFromReplay,
        agent: Agent,
        algorithm: ReplayAlgorithm,
        source: Source,
        info_keys: Sequence[str],
    ) -> None:
        every = algorithm.update_every
        self._by_episode = every == EPISODE
        if self._by_episode and (source.size > 1 or source.origin is None):
            raise InputError(
                f'update_every="{EPISODE}" is for one env, but there are {source.size}. '
                "Give one, without workers, or a number of steps."
            )
        super().__init__(source, info_keys, 1 if self._by_episode else math.ceil(every / source.size))
        self._learner, self._agent, self._algorithm = learner, agent, algorithm
        self.usual_steps = USUAL_EPISODE if self._by_episode else self.steps_per_update

    def plan(self, steps: int) -> None:
        if 0 < steps < (missing := self._learner.warmup_left):
            warnings.warn(
                f"Nothing will be learned in these {steps:,} steps: the replay buffer needs {missing:,} more first. "
                "Train for longer, lower warmup_steps, or use replay.add.",
                stacklevel=1,
            )

    def restart(self) -> None:
        self._random = self._agent.update_generator()
        self.source.restart(self._random)
        self._learner.replay.cut_episodes()
        self._has_blank_policy = self._agent.has_blank_policy()
        self._ahead = 0
        """Steps beyond those asked for so far. Envs that spend steps on resets do not make whole rows."""

    def update(self) -> dict[str, float]:
        warms_up = self._agent.env_steps < self._algorithm.warmup_steps and self._learner.warmup_left > 0
        if (checkpoint := self._algorithm.checkpoint) is None or warms_up:
            return self._learn(self._collect(at_random=warms_up and self._has_blank_policy))
        episodes = []

        def play_episode() -> float:
            episodes.append(self._collect(at_random=False))
            return float(episodes[-1].rewards.sum())

        with checkpoint.learning():
            checkpoint.assess(play_episode, self._algorithm.checkpoint_episodes())
            return self._learn(Transitions.joined(episodes, axis=0))

    def _collect(self, *, at_random: bool) -> Transitions:
        wanted = None if self._by_episode else max(1, self.steps_per_update - self._ahead)
        transitions, envs = self.source.rows(wanted, at_random=at_random)
        self._learner.replay.append(transitions, envs)
        return transitions

    def _learn(self, added: Transitions) -> dict[str, float]:
        steps = len(added.rewards)
        if self._by_episode:
            self.latest_steps = steps
        self._ahead += steps - self.latest_steps
        return self._learner.learn(added, steps, self.usual_steps, self._random)
