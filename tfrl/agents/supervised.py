"""Agents that learn from demonstrations or a teacher alone."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from tfrl.agents.agent import Agent
from tfrl.agents.dataset_learner import DatasetTrainer
from tfrl.agents.distillation import TaughtLearner
from tfrl.agents.logged_fit import DEFAULT_EPOCHS, LoggedFit
from tfrl.agents.setting_groups import GaussianSettings, PrivilegedSettings
from tfrl.core import InputError, Nest, internal
from tfrl.envs.factory import EnvSource
from tfrl.episodes.episodes import EpisodeSource
from tfrl.evaluation.actors import Controller
from tfrl.learners.demonstrations import Demonstrations
from tfrl.policies import StochasticPolicy
from tfrl.runtime import Actor
from tfrl.settings import Setting


def _or_from_a_teacher(fit: Callable[..., keras.callbacks.History]) -> Callable[..., keras.callbacks.History]:
    """With a teacher the arguments are those of `Agent.fit`, where `epochs` is no longer the second."""

    @functools.wraps(fit)
    def either(agent: "SupervisedAgent", *arguments: Any, teacher: Any = None, **options: Any) -> Any:
        if teacher is None:
            return fit(agent, *arguments, **options)
        with agent.learner.taught_by(teacher):
            return Agent.fit(agent, *arguments, **options)

    return either


class SupervisedAgent(Agent, GaussianSettings, PrivilegedSettings):
    """A minibatch has `observations`, `actions` as samples of `policy.distribution`, and `state`.

    Its `env_steps`, on which schedules run, counts each demonstrated step once for each epoch, and each
    step with a teacher once.
    """

    learning_rate = Agent.learning_rate.with_default(1e-3)
    clip_rewards = end_on_life_loss = gamma = None  # No settings here: it sees no rewards.

    rollout_steps = Setting(
        None, "With a teacher, steps of each env between updates. None makes 2,048 in all.", kind=int, minimum=1
    )
    passes = Setting(10, "With a teacher, how many times each step is learned from.", minimum=1)

    learner: TaughtLearner

    def build_networks(self) -> None:
        self.policy = StochasticPolicy(self.spaces, gaussian=self.gaussian, **self.policy_options())

    @_or_from_a_teacher
    def fit(
        self,
        episodes: EpisodeSource,
        epochs: int = DEFAULT_EPOCHS,
        *,
        teacher: Actor | Controller | None = None,
        initial_epoch: int = 0,
        validation_split: float = 0.0,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        validation_env: EnvSource | None = None,
        validation_episodes: int = 10,
        validation_freq: int = 1,
        info_keys: Sequence[str] = (),
        max_episode_steps: int | None = None,
        verbose: int | str = "auto",
        **unknown: Any,
    ) -> keras.callbacks.History:
        """Trains on demonstrations. The keywords that are not listed here are as for other agents.

        Args:
            episodes: A `tfrl.Episodes`, the path of one, or a data frame.
            epochs: How many times each step is learned from. To a callback an epoch is one batch.
            teacher: Makes the call `fit(env, steps, teacher=...)`, with the keywords of other agents. This agent then
                plays, and learns what the teacher would have done at each step (DAgger, Ross et al. 2011). A teacher is
                an agent, an export, or any object with `act(observation)` and `reset()`.
            validation_split: The share of the episodes, the last ones, that is held out for `val_loss` and
                `val_accuracy`. Of one long run, it is the last steps.
        """
        self._logged_fit().refuse(unknown)
        validation = validation_env, validation_episodes, validation_freq, info_keys, max_episode_steps
        return self._logged_fit().fit(episodes, epochs, initial_epoch, validation_split, callbacks, validation, verbose)

    def update(self, episodes: EpisodeSource) -> dict[str, float]:
        """One epoch on these demonstrations. Returns the logs."""
        return self._logged_fit().update(episodes)

    def _logged_fit(self) -> LoggedFit:
        return LoggedFit(
            self,
            self.spaces,
            lambda episodes: DatasetTrainer(self.learner, self, Demonstrations(episodes, self.spaces)),
            lambda episodes: functools.partial(self.learner.assess, Demonstrations(episodes, self.spaces)),
        )

    def value(self, observations: Nest, state: np.ndarray | None = None) -> np.ndarray:
        raise InputError(f"{type(self).__name__} learns no values. Start tfrl.PPO from it with policy=agent.policy.")

    @internal
    def needs_rewards(self) -> bool:
        return False

    @internal
    def make_learner(self) -> TaughtLearner:
        return TaughtLearner(self)
