"""Agents that improve on a log with rewards, and never step an env."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from tfrl.agents.agent import Agent
from tfrl.agents.logged_fit import DEFAULT_EPOCHS, LoggedFit
from tfrl.agents.offline_learner import OfflineLearner, OfflineTrainer
from tfrl.agents.replay_algorithm import ReplayAlgorithm
from tfrl.agents.setting_groups import GaussianSettings, PrivilegedSettings
from tfrl.agents.smoothness import Smoothing
from tfrl.backend import Logs, Tensor
from tfrl.backend.batch import Batch
from tfrl.core import Nest, internal
from tfrl.envs.factory import EnvSource
from tfrl.episodes import Episodes
from tfrl.episodes.episodes import EpisodeSource
from tfrl.evaluation.estimator import check_can_estimate, estimate
from tfrl.networks.blueprint import Blueprint
from tfrl.networks.normalizers import ValueUnits
from tfrl.policies import ActionCritic, StochasticPolicy, Target
from tfrl.settings import Setting


class OfflineAgent(Agent, GaussianSettings, PrivilegedSettings, Smoothing):
    """A minibatch is as for `tfrl.ContinuousAgent`, without the noise, and with rewards in the critic's units.

    Its `env_steps`, on which schedules run, counts the steps in all minibatches.
    """

    activation = Agent.activation.with_default("relu")
    network = Agent.network.with_default((128, 128))
    sequence_length = Agent.sequence_length.with_default(16)
    learning_rate = Agent.learning_rate.with_default(1e-3)
    max_grad_norm = Agent.max_grad_norm.with_default(None)
    batch_size = Agent.batch_size.with_default(256)
    clip_rewards = end_on_life_loss = None  # No settings here: a log knows no lives, and any scale of reward does.
    value_network = Setting(None, "Each critic's torso. None copies `network`.", kind=Blueprint.of, fixed=True)
    critics = Setting(2, "How many critics there are. The lowest value counts.", minimum=1, fixed=True)
    tau = Setting(0.02, "The rate at which the target weights follow, in each step.", above=0, maximum=1)
    burn_in = ReplayAlgorithm.burn_in.with_default(8)
    min_minibatches = Setting(200, "The fewest gradient steps in an epoch. A short log is repeated.", minimum=1)

    learner: OfflineLearner

    def build_networks(self) -> None:
        self.policy = StochasticPolicy(self.spaces, gaussian=self.gaussian, **self.policy_options())
        network = self.value_network or self.network
        self.critic = ActionCritic(self.policy, self.env_spaces, network, self.critics, memory=self.memory)
        self.target, self.value_units = Target(self.critic), ValueUnits()

    def prepare(self, batch: Batch) -> Batch:
        """Adds to a minibatch what is computed without gradients."""
        return batch

    def train_step(self, batch: Batch) -> Logs:
        """One step on `compute_loss`, and on any penalty for `smoothness`."""
        batch = self.prepare(batch)
        return self.minimize(lambda: self.smoothed(self.compute_loss(batch), batch))

    def fit(  # type: ignore[override]
        self,
        episodes: EpisodeSource,
        epochs: int = DEFAULT_EPOCHS,
        *,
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
        """Trains on a log with rewards. The keywords that are not listed here are as for other agents.

        Args:
            episodes: A `tfrl.Episodes`, the path of one, or a data frame.
            epochs: How many passes over the log. To a callback an epoch is one batch.
            validation_split: The share of the episodes, the last ones, on which `tfrl.estimate` judges the policy. It
                logs `val_estimated_return`, `val_estimated_low`, `val_estimated_high` and `val_logged_return`. Of one
                long run, the last steps are held out.
            max_episode_steps: The horizon of that estimate, and the limit in any `validation_env`.
        """
        logged = self._logged_fit(max_episode_steps)
        logged.refuse(unknown)
        validation = validation_env, validation_episodes, validation_freq, info_keys, max_episode_steps
        return logged.fit(episodes, epochs, initial_epoch, validation_split, callbacks, validation, verbose)

    def update(self, episodes: EpisodeSource) -> dict[str, float]:
        """One epoch on this log. Returns the logs."""
        return self._logged_fit(None).update(episodes)

    def _logged_fit(self, horizon: int | None) -> LoggedFit:
        def scorer(held_out: Episodes) -> Callable[[], dict[str, float]]:
            check_can_estimate(self.spaces, held_out)

            def score() -> dict[str, float]:
                found = estimate(self, held_out, max_episode_steps=horizon)
                names = {"episode_return": "estimated_return", "low": "estimated_low", "high": "estimated_high"}
                return {names.get(key, key): found[key] for key in (*names, "logged_return", "uncovered_share")}

            return score

        return LoggedFit(self, self.env_spaces, lambda episodes: OfflineTrainer(self.learner, self, episodes), scorer)

    @internal
    def state_values(self, observations: Nest, state: Tensor | None) -> Tensor:
        values = self.critic(observations, self.policy.distribution(observations).mode())
        return self.value_units(ops.min(values, axis=0))

    @internal
    def make_learner(self) -> OfflineLearner:
        self.check_smoothing()
        return OfflineLearner(self)
