"""Agents that collect a rollout with the current policy, learn from it in minibatches, and throw it away."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tfrl.backend import Logs, Tensor
from tfrl.collection import Transitions
from tfrl.collection.source import Source
from tfrl.errors import InputError
from tfrl.networks.blueprint import Blueprint
from tfrl.networks.memory import Sequences
from tfrl.networks.normalizers import RewardScaler
from tfrl.ops.returns import generalized_advantages, running_returns
from tfrl.policies import Critic
from tfrl.rewards import RewardModel
from tfrl.rewards.model import as_reward_model
from tfrl.spaces import Nest
from tfrl.training.batch import Batch
from tfrl.training.learner import Learner
from tfrl.training.minibatches import Minibatches
from tfrl.training.rollouts import CallerRollouts, RolloutLearner
from tfrl.training.settings import Setting
from tfrl.training.stochastic import StochasticAgent
from tfrl.training.updating import means


class OnPolicyAgent(StochasticAgent):
    """An actor and a critic. An algorithm adds `compute_loss`, and to `prepare` whatever else that needs.

    Attributes:
        critic: The Keras model from observations and any state to values, in the units of the scaled rewards.
        reward_models: The agent's own copies of `reward_model` and `curiosity`, in the order in which they apply.
    """

    value_network = Setting(None, "The critic's torso. None copies `network`.", kind=Blueprint.of, fixed=True)
    share_network = Setting(False, "Puts the policy and the critic on one torso and memory.", fixed=True)
    reward_model = Setting(None, "A `tfrl.RewardModel` that replaces the rewards.", kind=as_reward_model, fixed=True)
    curiosity = Setting(None, "A `tfrl.ICM` that adds to them.", kind=as_reward_model, fixed=True)
    normalize_rewards = Setting(True, "Scales rewards by the running size of the returns, for learning.", fixed=True)
    rollout_steps = Setting(None, "Steps of each env between updates. None makes 2,048 in all.", kind=int, minimum=1)
    passes = Setting(10, "How many times each step is learned from.", minimum=1)
    gae_lambda = Setting(0.95, "Trades the advantages' bias (0) against their variance (1).", minimum=0, maximum=1)
    entropy_weight = Setting(0.0, "The weight of the entropy bonus.", minimum=0, schedule=True)
    value_weight = Setting(0.5, "The weight of the critic's squared error.", minimum=0)

    _learns_from_older_policies = False

    def build_networks(self) -> None:
        if self.share_network and self.value_network is not None:
            raise InputError("share_network=True leaves the critic no torso of its own. Leave out value_network.")
        super().build_networks()
        self.critic = Critic(
            self.policy, self.value_network or self.network, self.activation, shared=self.share_network
        )
        self.reward_scaler = RewardScaler() if self.normalize_rewards else None
        self.reward_models = [
            blueprint.make(lambda model: model._attach(self.policy), "must build its networks for the env's spaces")
            for blueprint in (self.reward_model, self.curiosity)
            if blueprint is not None
        ]

    def prepare(self, rollout: Batch) -> Batch:
        """Computes what is needed once a rollout: the critic's `values`, GAE's `advantages`, and their sum, `returns`.

        Args:
            rollout: `observations`, `actions`, `rewards`, `next_observations`, `terminations` and `truncations`, of
                shape (steps, envs, ...). Rewards are scaled, and actions are samples of `policy.distribution`.
                `state` and `next_state` belong to the two observations, and are None without memory.
                `acted_log_probs` is None unless an older policy took the steps.

        Returns:
            A batch with one row for each step of each env, from which minibatches are drawn.
        """
        batch = rollout.flatten()
        values = self.critic(batch.observations, batch.state)
        next_values = self.critic(batch.next_observations, batch.next_state)
        advantages = generalized_advantages(
            rollout.rewards,
            ops.reshape(values, rollout.rewards.shape),
            ops.reshape(next_values, rollout.rewards.shape),
            rollout.terminations,
            rollout.truncations,
            gamma=self.gamma,
            gae_lambda=self.gae_lambda,
        )
        advantages = ops.reshape(advantages, (-1,))
        return batch.replace(values=values, advantages=advantages, returns=values + advantages)

    def assess(self, observations: Nest, state: Tensor | Sequences | None) -> tuple[Any, Tensor]:
        """Returns `policy.distribution` and the critic's values, with one pass through what they share."""
        features = self.policy.features(observations, state)
        distribution = self.policy.head.distribution(features, self.policy.legal(observations))
        return distribution, self.critic.values(observations, features)

    def _more_fields(self, terminations: np.ndarray, rows: int, random: np.random.Generator) -> dict[str, Any]:
        """Returns arrays from the host to add to a rollout with these terminations, whose first `rows` count."""
        return {}

    def _should_stop(self, logs: Logs) -> Tensor:
        """Whether to skip the rest of a rollout's minibatches, after one that gave these logs."""
        return False

    def _values(self, observations: Nest, state: Tensor | None) -> Tensor:
        return self.critic(observations, state) * (1.0 if self.reward_scaler is None else self.reward_scaler.scale)

    def _learner(self, source: Source, info_keys: Sequence[str]) -> Learner:
        return RolloutLearner(self, source, info_keys)

    def _learn_from_caller(self, transitions: Transitions, steps: int) -> dict[str, float]:
        return self._inference.get("caller", lambda: CallerRollouts(self)).learn(transitions, steps)

    def _log_probs_under(
        self, weights: list[Tensor], inputs: list[Tensor], samples: list[Tensor]
    ) -> tuple[Logs, Tensor]:
        with keras.StatelessScope(list(zip(self.policy.variables, weights, strict=True))):
            return {}, self.policy.distribution(*self.policy._split(inputs)[:2]).log_prob(
                self.spaces.action.unflatten(samples)
            )

    def _excess_surprise(self, inputs: list[Tensor], samples: list[Tensor]) -> tuple[Logs, Tensor]:
        distribution = self.policy.distribution(*self.policy._split(inputs)[:2])
        return {}, -distribution.log_prob(self.spaces.action.unflatten(samples)) - distribution.entropy()

    def _learn(
        self,
        arrays: dict[str, Any],
        fresh: list[Tensor],
        carried_returns: Tensor,
        moments: list[Tensor],
        drawn: Minibatches,
    ) -> tuple[Logs, Tensor]:
        """The whole of one update, which is one compiled call."""
        observations, actions = self.spaces.observation.unflatten, self.spaces.action.unflatten
        rollout = Batch(**arrays).replace(
            observations=observations(arrays["observations"]),
            actions=actions(arrays["actions"]),
            next_observations=observations(arrays["next_observations"]),
            state=next(iter(arrays["state"]), None),
            next_state=next(iter(arrays["next_state"]), None),
            acted_log_probs=next(iter(arrays["acted_log_probs"]), None),
        )
        logs: Logs = {}
        for model in self.reward_models:
            rollout = rollout.replace(rewards=self._run_reward_model(model, rollout, drawn, logs))
        if self.reward_scaler is not None:
            ends = ops.logical_or(rollout.terminations, rollout.truncations)
            returns, carried_returns = running_returns(rollout.rewards, ends, carried_returns, gamma=self.gamma)
            self.reward_scaler.observe(returns)
            rollout = rollout.replace(rewards=self.reward_scaler(rollout.rewards))
        batch = self.prepare(rollout)
        _check_rows(batch, math.prod(rollout.rewards.shape))

        def step(index: Tensor) -> Logs:
            return self.train_step(self._minibatch(batch, drawn.at(index), fresh))

        logs |= self._repeat(step, drawn.per_pass * self.passes, drawn.rows.shape[0], until=self._should_stop)
        # Last, so that learning sees the observations exactly as the policy that acted on them did.
        self.policy.encoder.update(moments)
        return logs, carried_returns

    def _run_reward_model(self, model: RewardModel, rollout: Batch, drawn: Minibatches, logs: Logs) -> Tensor:
        """Returns the model's rewards, lets it learn from the rollout afterwards, and adds to the logs."""
        batch, space = rollout.flatten(), self.spaces.action
        batch = batch.replace(actions=space.unflatten(self.policy.head.to_actions(space.flatten(batch.actions))))
        result = model.compute_rewards(batch)
        rewards, figures = result if isinstance(result, tuple) else (result, {})
        if tuple(rewards.shape) != tuple(batch.rewards.shape):
            raise InputError(
                f"{type(model).__name__}.compute_rewards returned shape {tuple(rewards.shape)}, but must return one "
                f"reward for each step: {tuple(batch.rewards.shape)}."
            )
        logs |= means(figures)
        if model._learns and model.trainable_variables:

            def step(index: Tensor) -> Logs:
                minibatch = batch.take(ops.reshape(drawn.at(index % (drawn.per_pass * self.passes)), (-1,)))
                return self._minimize(lambda: model.compute_loss(minibatch), model.trainable_variables, model.optimizer)

            most = drawn.rows.shape[0] // self.passes * model.passes
            learned = self._repeat(step, drawn.per_pass * model.passes, most)
            logs |= {name: value for name, value in learned.items() if name != "loss"}
        return ops.reshape(ops.cast(rewards, "float32"), rollout.rewards.shape)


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
