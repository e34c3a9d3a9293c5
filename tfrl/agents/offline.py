"""Agents that improve on a log with rewards, and never step an env."""

import warnings
from collections.abc import Callable

from keras import ops

from tfrl.agents import shared_settings
from tfrl.agents.agent import Agent
from tfrl.agents.episode_agent import EpisodeAgent
from tfrl.agents.smoothness import Smoothing
from tfrl.agents.trainable import TrainableAgent
from tfrl.backend import Logs, Tensor
from tfrl.backend.batch import Batch
from tfrl.core import Leaf, Nest, internal
from tfrl.episodes import Episodes
from tfrl.episodes.episodes import EpisodeSource
from tfrl.evaluation.estimator import check_can_estimate, estimate
from tfrl.evaluation.fitted_q import can_compare
from tfrl.learners.learner import LearnedOutcomes
from tfrl.learners.offline import OfflineArrays, OfflineLearner, OfflineSettings
from tfrl.learners.replay_feed import ReplayFeed
from tfrl.networks.normalizers import ValueUnits
from tfrl.policies import ActionCritic, StochasticPolicy, Target
from tfrl.policies.critics import CandidateCritic
from tfrl.settings import Setting


class OfflineAgent(EpisodeAgent, Smoothing):
    """A minibatch is as for `tfrl.ContinuousAgent`, without the noise, and with rewards in the critic's units.

    Its `env_steps`, on which schedules run, counts the steps in all minibatches.
    """

    activation = Agent.activation.with_default("relu")
    network = Agent.network.with_default((128, 128))
    sequence_length = Agent.sequence_length.with_default(16)
    max_grad_norm = Agent.max_grad_norm.with_default(None)
    batch_size = Agent.batch_size.with_default(256)
    value_network, critics = shared_settings.value_network, shared_settings.critics
    tau = Setting(0.02, "The rate at which the target weights follow, in each step.", above=0, maximum=1)
    burn_in = shared_settings.burn_in
    min_minibatches = Setting(200, "The fewest gradient steps in an epoch. A short log is repeated.", minimum=1)

    def build_networks(self) -> None:
        self.policy = StochasticPolicy(self.spaces, gaussian=self.gaussian, **self.policy_options())
        network = self.value_network or self.network
        kind = ActionCritic if self.candidates is None else CandidateCritic
        self.critic = kind(self.policy, self.env_spaces, network, self.critics, memory=self.memory)
        self.target, self.value_units = Target(self.critic), ValueUnits()

    @internal
    def train_on_arrays(self, arrays: OfflineArrays) -> tuple[Logs]:
        batches = Batch(**arrays.fields)

        def step(index: Tensor) -> Logs:
            batch = batches.take(index)
            samples = self.policy.head.samples_of(batch.actions)
            rewards = self.value_units.learned_rewards(batch.rewards, batch.discounts)
            return self.train_on_minibatch(batch.replace(actions=samples, rewards=rewards, targets_are_due=None))

        return (self.engine.repeat(step, arrays.minibatches, batches.rewards.shape[0])[0],)

    @internal
    def read_episodes(self, source: EpisodeSource) -> Episodes:
        episodes = super().read_episodes(source)
        action = self.spaces.action.structure
        if episodes.terminations.all() and isinstance(action, Leaf) and action.kind == "Discrete":
            warnings.warn(
                "Each episode of this log is one decision. tfrl.Bandit, or `tfrl train bandit`, learns those far "
                f"better than {type(self).__name__}.",
                stacklevel=1,
            )
        return episodes

    held_out_figure = "estimated_return"

    @internal
    def usual_split(self, episodes: Episodes) -> float:
        return super().usual_split(episodes) if can_compare(self.spaces) else 0

    @internal
    def held_out_scorer(self, held_out: Episodes, horizon: int | None) -> Callable[[], dict[str, float]]:
        check_can_estimate(self.spaces, held_out)

        def score() -> dict[str, float]:
            found = estimate(self, held_out, max_episode_steps=horizon)
            names = {"episode_return": "estimated_return", "low": "estimated_low", "high": "estimated_high"}
            return {names.get(key, key): found[key] for key in (*names, "logged_return", "uncovered_share")}

        return score

    @internal
    def state_values(self, observations: Nest, state: Tensor | None) -> Tensor:
        values = self.critic(observations, self.policy.distribution(observations).mode())
        return self.value_units(ops.min(values, axis=0))

    @internal
    def make_learner(self) -> OfflineLearner:
        self.check_smoothing()
        return OfflineLearner(TrainableAgent(self, self._learner_settings), self.value_units.adapt)

    def _learner_settings(self) -> OfflineSettings:
        sequences = (self.sequence_length, self.burn_in) if self.state_size else None
        feed = ReplayFeed(LearnedOutcomes(), self.batch_size, 1, self.gamma, sequences)
        return OfflineSettings(feed, self.min_minibatches, self.sensor_noise_fields())
