"""Agents that collect a rollout with the current policy, learn from it in minibatches, and throw it away."""

from typing import Any

from tfrl.agents.advantages import with_returns
from tfrl.agents.agent import Agent
from tfrl.agents.learner import Learner
from tfrl.agents.reward_model import RewardModel, copies_for
from tfrl.agents.rollout_algorithm import RolloutAlgorithm
from tfrl.agents.rollout_learner import RolloutLearner
from tfrl.agents.setting_groups import GaussianSettings, PrivilegedSettings
from tfrl.agents.smoothness import Smoothing
from tfrl.backend import Logs, Tensor
from tfrl.backend.batch import Batch
from tfrl.core import InputError, Nest, internal
from tfrl.networks.blueprint import Blueprint
from tfrl.networks.memory import State
from tfrl.networks.normalizers import RewardScaler
from tfrl.policies import Critic, StochasticPolicy
from tfrl.settings import Setting


class OnPolicyAgent(Agent, GaussianSettings, PrivilegedSettings, Smoothing, RolloutAlgorithm):
    """An actor and a critic. An algorithm adds `compute_loss`, and to `prepare` whatever else that needs.

    Attributes:
        critic: The Keras model from observations and any state to values, in the units of the scaled rewards.
        reward_models: The agent's own copies of `reward_model` and `curiosity`, in the order in which they apply.
    """

    reward_models: list[RewardModel]

    value_network = Setting(None, "The critic's torso. None copies `network`.", kind=Blueprint.of, fixed=True)
    share_network = Setting(False, "Puts the policy and the critic on one torso and memory.", fixed=True)
    gae_lambda = Setting(0.95, "Trades the advantages' bias (0) against their variance (1).", minimum=0, maximum=1)
    entropy_weight = Setting(0.0, "The weight of the entropy bonus.", minimum=0, schedule=True)
    value_weight = Setting(0.5, "The weight of the critic's squared error.", minimum=0)

    def build_networks(self) -> None:
        if self.share_network and self.value_network is not None:
            raise InputError("share_network=True leaves the critic no torso of its own. Leave out value_network.")
        if self.share_network and self.privileged:
            raise InputError("share_network=True leaves the critic no torso to read privileged entries. Leave out one.")
        self.policy = StochasticPolicy(self.spaces, gaussian=self.gaussian, **self.policy_options())
        # The policy gradient holds only if the policy that learns is the very function that acted.
        self.engine.in_inference = [self.policy, self.policy.memory]
        self.critic = Critic(
            self.policy, self.env_spaces, self.value_network or self.network, shared=self.share_network
        )
        self.reward_scaler = RewardScaler() if self.normalize_rewards else None
        self.reward_models = copies_for(self.policy, self.reward_model, self.curiosity)

    def prepare(self, rollout: Batch) -> Batch:
        """Computes what is needed once a rollout: the critic's `values`, GAE's `advantages`, and their sum, `returns`.

        It also adds the actions' `log_probs`, from the same pass through the networks.

        Args:
            rollout: `observations`, `actions`, `rewards`, `next_observations`, `terminations` and `truncations`, of
                shape (steps, envs, ...). Rewards are scaled, and actions are samples of `policy.distribution`.
                `state` and `next_state` belong to the two observations, and are None without memory.
                `acted_log_probs` is None unless an older policy took the steps.

        Returns:
            A batch with one row for each step of each env, from which minibatches are drawn.
        """
        batch = rollout.flatten()
        distribution, values = self.assess(batch.observations, batch.state)
        batch = with_returns(rollout, values, self.critic, gamma=self.gamma, decay=self.gae_lambda)
        return batch.replace(log_probs=distribution.log_prob(batch.actions))

    def train_step(self, batch: Batch) -> Logs:
        """One step on `compute_loss`, and on any penalty for `smoothness`."""
        return self.minimize(lambda: self.smoothed(self.compute_loss(batch), batch))

    def assess(self, observations: Nest, state: State) -> tuple[Any, Tensor]:
        """Returns `policy.distribution` and the critic's values, with one pass through what they share."""
        features = self.policy.features(observations, state)
        distribution = self.policy.head.distribution(features, self.policy.legal(observations))
        return distribution, self.critic.values(observations, features)

    @internal
    def state_values(self, observations: Nest, state: Tensor | None) -> Tensor:
        return self.critic(observations, state) * (1.0 if self.reward_scaler is None else self.reward_scaler.scale)

    @internal
    def noise_fields(self) -> dict[str, Any]:
        return self.sensor_noise_fields()

    @internal
    def make_learner(self) -> Learner:
        self.check_smoothing()
        return RolloutLearner(self, self)
