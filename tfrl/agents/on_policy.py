"""Agents that collect a rollout with the current policy, learn from it in minibatches, and throw it away."""

import math
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from tfrl.agents import limits, shared_settings
from tfrl.agents.agent import Agent
from tfrl.agents.fine_tuning import fine_tuning
from tfrl.agents.limits import CostModel
from tfrl.agents.reward_model import RewardModel, copies_for
from tfrl.agents.smoothness import Smoothing
from tfrl.agents.trainable import TrainableAgent
from tfrl.backend import Logs, Tensor
from tfrl.backend.batch import Batch, take_minibatch
from tfrl.backend.variables import batch_statistics
from tfrl.core import InputError, Nest, internal
from tfrl.core.cases import Case
from tfrl.learners.learner import LearnedOutcomes
from tfrl.learners.rollouts import DEFAULT_ROLLOUT, Minibatches, RolloutArrays, RolloutLearner, RolloutSettings
from tfrl.networks.blueprint import Blueprint
from tfrl.networks.memory import State
from tfrl.networks.normalizers import RewardScaler
from tfrl.ops import explained_variance, generalized_advantages, running_returns
from tfrl.policies import Critic, StochasticPolicy
from tfrl.policies.gaussian import Gaussian
from tfrl.settings import Setting

ValueFunction = Callable[[Nest, Tensor | None], Tensor]
"""From observations and any state to one value a row."""
_SPREAD_KEPT = 0.9
"""The share of the measured spread of the costs' advantages that is left after a usual rollout."""


class RolloutAgent(Agent):
    """The base of the agents that learn from one rollout at a time, whether or not they have a critic.

    Attributes:
        reward_models: The agent's own copies of `reward_model` and `curiosity`, in the order in which they apply.
    """

    reward_model, curiosity = shared_settings.reward_model, shared_settings.curiosity
    candidates = shared_settings.candidates
    normalize_rewards = Setting(True, "Scales rewards by the running size of the returns, for learning.", fixed=True)
    rollout_steps = Setting(None, "Steps of each env between updates. None makes 2,048 in all.", kind=int, minimum=1)
    passes = Setting(10, "How many times each step is learned from.", minimum=1)

    reward_models: list[RewardModel]
    reward_scaler: RewardScaler | None
    corrects_for_lag = False
    """Whether it can learn from steps that a slightly older policy took."""
    needs_own_samples = True
    """Whether it learns correctly only from actions that its own policy has sampled."""

    def prepare(self, rollout: Batch) -> Batch:
        """Returns a batch with one row for each step of the rollout, and with whatever stays fixed in the passes."""
        raise NotImplementedError

    @internal
    def noise_fields(self) -> dict[str, Any]:
        """Returns the random fields that are added to each step of a rollout, as nests of `NoiseField`."""
        return {}

    @internal
    def weigh_costs(self, rollout: Batch, batch: Batch) -> Batch:
        """Returns the prepared batch with any costs counted against the rewards."""
        return batch

    @internal
    def ends_update(self, logs: Logs) -> Tensor:
        """Whether to skip the rest of a rollout's minibatches, after one that gave these logs."""
        return False

    @internal
    def make_learner(self) -> RolloutLearner:
        return RolloutLearner(TrainableAgent(self, self.learner_settings))

    @internal
    def learner_settings(self) -> RolloutSettings:
        return RolloutSettings(
            LearnedOutcomes(self.clip_rewards, self.end_on_life_loss),
            self.batch_size,
            self.passes,
            self.rollout_steps,
            self.needs_own_samples,
            self.noise_fields(),
            sequence_length=self.sequence_length if self.state_size else 1,
            may_lag=self.corrects_for_lag,
            needs_rewards=self.needs_rewards(),
            needs_costs=self.cost_rule().is_needed,
        )

    @internal
    def train_on_arrays(self, arrays: RolloutArrays) -> tuple[Logs, Tensor]:
        """Scales the rollout's rewards, prepares it, and makes the passes. It also gives the running returns."""
        rollout, minibatches, returns = Batch(**arrays.fields), arrays.minibatches, arrays.returns
        logs: Logs = {}
        for model in self.reward_models:
            rewards, model_logs = self._run_reward_model(model, rollout, minibatches)
            rollout, logs = rollout.replace(rewards=rewards), logs | model_logs
        if (scaler := self.reward_scaler) is not None:
            ends = ops.logical_or(rollout.terminations, rollout.truncations)
            all_returns, returns = running_returns(rollout.rewards, ends, returns * arrays.trust, gamma=self.gamma)
            scaler.observe(all_returns, arrays.trust)
            rollout = rollout.replace(rewards=scaler(rollout.rewards))
        batch = self.prepare(rollout)
        _check_rows(batch, math.prod(rollout.rewards.shape))
        if {"values", "returns"} <= vars(batch).keys():
            logs["explained_variance"] = explained_variance(batch.values, batch.returns)
        batch = self.weigh_costs(rollout, batch)

        def step(index: Tensor) -> Logs:
            return self.train_on_minibatch(take_minibatch(batch, minibatches, index, arrays.fresh))

        count, most = minibatches.per_pass * self.passes, minibatches.rows.shape[0]
        logs |= self.engine.repeat(step, count, most, until=self.ends_update)[0]
        # The statistics change last, so that learning sees the observations as the policy that acted on them did.
        self.add_moments(arrays.moments)
        if self.training_mode and self.policy in self.engine.in_inference and batch_statistics(self.policy.torso):
            self.policy.torso(self.policy.encoder.encode(rollout.flatten().observations), training=True)
        return logs, returns

    def _run_reward_model(self, model: RewardModel, rollout: Batch, minibatches: Minibatches) -> tuple[Tensor, Logs]:
        """Returns the model's rewards and logs. It learns from the rollout after it has rewarded it."""
        batch, space, passes = rollout.flatten(), self.spaces.action, self.passes
        batch = batch.replace(actions=space.unflatten(self.policy.head.to_actions(space.flatten(batch.actions))))
        rewards, logs = model.checked_rewards(batch)

        def minibatch(index: Tensor) -> Batch:
            return take_minibatch(batch, minibatches, index % (minibatches.per_pass * passes), None)

        logs |= model.train_passes(self.engine, minibatch, minibatches.per_pass, minibatches.rows.shape[0] // passes)
        return ops.reshape(rewards, rollout.rewards.shape), logs


class OnPolicyAgent(RolloutAgent, Smoothing):
    """An actor and a critic. An algorithm adds `compute_loss`, and to `prepare` whatever else that needs.

    Attributes:
        critic: The Keras model from observations and any state to values, in the units of the scaled rewards.
        reward_models: The agent's own copies of `reward_model` and `curiosity`, in the order in which they apply.
    """

    gaussian = shared_settings.gaussian.where(Case.LIMITED_BOXES, Gaussian(std_init=0.5))
    privileged = shared_settings.privileged
    cost_limit, cost_key, fine_tuning = limits.cost_limit, limits.cost_key, fine_tuning
    value_network = Setting(None, "The critic's backbone. None copies `network`.", kind=Blueprint.of, fixed=True)
    share_network = Setting(False, "Puts the policy and the critic on one backbone and memory.", fixed=True)
    gae_lambda = Setting(0.95, "Trades the advantages' bias (0) against their variance (1).", minimum=0, maximum=1)
    entropy_weight = Setting(0.0, "The weight of the entropy bonus.", minimum=0, schedule=True)
    value_weight = Setting(0.5, "The weight of the critic's squared error.", minimum=0)

    least_deviation = 0.08  # With less, one gradient step would move the mean by many deviations.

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
        if self.cost_limit is not None:
            critic = Critic(self.policy, self.env_spaces, self.value_network or self.network)
            self.cost_model = CostModel(critic, DEFAULT_ROLLOUT, off_policy=False)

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
    def weigh_costs(self, rollout: Batch, batch: Batch) -> Batch:
        """Makes the advantages (A − m A_cost) / (1 + m), where A_cost is brought to the size of A."""
        if not (costs := self.cost_model):
            return batch
        ends, steps = ops.logical_or(rollout.terminations, rollout.truncations), rollout.flatten()
        costs.unit.observe(running_returns(rollout.costs, ends, 0 * rollout.costs[0], gamma=self.gamma)[0])
        rollout, values = (
            rollout.replace(rewards=costs.unit(rollout.costs)),
            costs.critic(steps.observations, steps.state),
        )
        own = with_returns(rollout, values, costs.critic, gamma=self.gamma, decay=self.gae_lambda)
        centred = own.advantages - ops.mean(own.advantages)
        costs.spread.follow(centred, 1 - _SPREAD_KEPT ** (values.shape[0] / DEFAULT_ROLLOUT))
        advantages = batch.advantages - costs.penalty(centred, ops.std(batch.advantages))
        return batch.replace(advantages=advantages / (1 + costs.multiplier.value), cost_returns=own.returns)

    @internal
    def train_on_minibatch(self, batch: Batch) -> Logs:
        logs = super().train_on_minibatch(batch)
        if (costs := self.cost_model) and isinstance(logs, dict):
            logs |= costs.learn(self.engine, lambda: costs.critic(batch.observations, batch.state), batch.cost_returns)
        return logs

    @internal
    def state_values(self, observations: Nest, state: Tensor | None) -> Tensor:
        return self.critic(observations, state) * (1.0 if self.reward_scaler is None else self.reward_scaler.scale)

    @internal
    def noise_fields(self) -> dict[str, Any]:
        return self.sensor_noise_fields()

    @internal
    def make_learner(self) -> RolloutLearner:
        self.check_smoothing()
        limits.check_limit(self.cost_limit, self.cost_model)
        return super().make_learner()


def with_returns(rollout: Batch, values: Tensor, value_of: ValueFunction, *, gamma: float, decay: float) -> Batch:
    """Flattens a rollout, and adds `values`, GAE's `advantages` with λ = `decay`, and their sum, `returns`."""
    by_step = ops.reshape(values, rollout.rewards.shape)
    advantages = generalized_advantages(
        rollout.rewards,
        by_step,
        next_values(rollout, by_step, value_of),
        rollout.terminations,
        rollout.truncations,
        gamma=gamma,
        gae_lambda=decay,
    )
    advantages = ops.reshape(advantages, (-1,))
    return rollout.flatten().replace(values=values, advantages=advantages, returns=values + advantages)


def next_values(rollout: Batch, values: Tensor, value_of: ValueFunction) -> Tensor:
    """Returns (steps, envs): the values of the next observations, which mean nothing after a termination.

    Unless an episode was truncated, all but the last step's are among `values` already. Using those saves a pass
    through the network, which for images is worth compiling a second branch.
    """

    def computed() -> Tensor:
        batch = rollout.flatten()
        return ops.reshape(value_of(batch.next_observations, batch.next_state), rollout.rewards.shape)

    def shifted() -> Tensor:
        last = rollout.take(rollout.rewards.shape[0] - 1)
        return ops.concatenate([values[1:], value_of(last.next_observations, last.next_state)[None]])

    has_images = "uint8" in map(ops.dtype, keras.tree.flatten(rollout.observations))
    return ops.cond(ops.any(rollout.truncations[:-1]), computed, shifted) if has_images else computed()


def _check_rows(batch: Batch, rows: int) -> None:
    """XLA would quietly clamp the minibatches' indices to a field that is too short."""
    if not isinstance(batch, Batch):
        raise InputError(f"prepare returned a {type(batch).__name__}, but must return a batch. Use batch.replace.")
    for name, field in vars(batch).items():
        for tensor in keras.tree.flatten(field):
            if tensor is not None and tuple(tensor.shape[:1]) != (rows,):
                raise InputError(
                    f"prepare returned {name} of shape {tuple(tensor.shape)}, but every field needs {rows} rows, "
                    "one for each step of each env. rollout.flatten() merges those two axes."
                )
