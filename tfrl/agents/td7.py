"""TD3 with learned embeddings, prioritised replay and checkpoints."""

from typing import Any

import keras
from keras import ops

from tfrl.agents.continuous import DeterministicAgent
from tfrl.agents.off_policy import EPISODE
from tfrl.backend import Logs, Tensor
from tfrl.backend.batch import Batch
from tfrl.backend.variables import copy_weights, learnable_variables
from tfrl.core import InputError, internal
from tfrl.learners.replay import ReplayLearner
from tfrl.ops import huber
from tfrl.policies import DeterministicPolicy, Policy
from tfrl.policies.embeddings import EmbeddedCritic, EmbeddedPolicy, Embeddings
from tfrl.policies.target import PolicyCheckpoint
from tfrl.settings import Setting


@keras.saving.register_keras_serializable("tfrl")
class TD7(DeterministicAgent):
    """TD7 (Fujimoto et al. 2023, arXiv:2306.02451), which learns from fewer env steps than SAC, with more arithmetic.

    It learns embeddings z = f(s) and g(z, a) by predicting the next z. The policy and the critics read a frozen copy
    of those, and their targets a still older one.

    ```python
    agent = tfrl.TD7("Pendulum-v1", seed=0, network=(64, 64))
    agent.fit("Pendulum-v1", steps=20_000)
    ```
    """

    critic: EmbeddedCritic

    learning_rate = DeterministicAgent.learning_rate.with_default(3e-4)
    target_update_every = DeterministicAgent.target_update_every.with_default(250)
    tau = DeterministicAgent.tau.with_default(1.0)
    prioritized = DeterministicAgent.prioritized.with_default(True)
    priority_exponent = DeterministicAgent.priority_exponent.with_default(0.4)
    priority_floor = DeterministicAgent.priority_floor.with_default(1.0)
    importance_exponent = DeterministicAgent.importance_exponent.with_default(0.0)
    checkpoints = Setting(False, "Keeps for acting the policy whose worst training return was highest.", fixed=True)
    thorough_from = Setting(750_000, "The env step from which a checkpoint takes 20 episodes, not one.", minimum=0)
    policy_embedding = Setting(
        True, "Whether the policy reads the embedding too. A `policy=` of another algorithm does not.", fixed=True
    )

    def build_networks(self) -> None:
        super().build_networks()
        self.embeddings = Embeddings(self.policy)
        bounds = {"shape": (2,), "initializer": "zeros", "dtype": "float32", "trainable": False, "autocast": False}
        self.target_range, self.seen_range = self.add_weight(**bounds), self.add_weight(**bounds)
        self.checkpoint = PolicyCheckpoint(self.policy) if self.checkpoints else None
        self.reset_targets()

    def compute_embedding_loss(self, batch: Batch) -> Tensor:
        """The squared error of g(f(s), a) against f(s')."""
        _, predicted = self.embeddings.both(batch.observations, self.spaces.action.flatten(batch.actions))
        return ops.mean(ops.square(predicted - ops.stop_gradient(self.embeddings.state(batch.successors))))

    def compute_loss(self, batch: Batch) -> tuple[Tensor, Logs]:
        """The critics' Huber loss against TD3's target, with Q' clipped to the range of earlier targets."""
        next_values = ops.clip(self.next_values(batch), self.target_range[0], self.target_range[1])
        targets = ops.stop_gradient(batch.rewards + batch.discounts * next_values)
        values = self.critic(batch.observations, batch.actions, batch.state)
        loss = batch.weighted_mean(ops.sum(huber(values - targets, 1.0), axis=0))
        return loss, {"q_value": values, "q_target": targets, "td_error": ops.max(ops.abs(values - targets), axis=0)}

    def compute_policy_loss(self, batch: Batch) -> Tensor:
        """−Q(s, π(s)), by the mean of the critics."""
        actions = self.policy.distribution(batch.observations, batch.state).mode()
        return -ops.mean(self.critic(batch.observations, actions, batch.state))

    def train_step(self, batch: Batch) -> Logs:
        """The paper's algorithm 1: the embeddings, the critics, the delayed policy, and then the targets."""
        embedded = self.minimize(lambda: self.compute_embedding_loss(batch), self.embeddings.trainable_variables)
        logs = self.minimize(lambda: self.compute_loss(batch), self.critic.trainable_variables)
        self.when(batch.policy_is_due, lambda: self.train_policy(batch))
        seen = ops.concatenate([self.seen_range.value, logs["q_target"]])
        self.seen_range.assign(ops.stack([ops.min(seen), ops.max(seen)]))
        self.update_targets(batch)
        return {**logs, "embedding_loss": embedded["loss"]}

    def optimizer_parts(self) -> dict[str, list[keras.Variable]]:
        return super().optimizer_parts() | {"embeddings": learnable_variables(self.embeddings)}

    @internal
    def reset_targets(self) -> None:
        """Learning starts from the policy's embedding, which may have come from another agent."""
        if isinstance(self.policy, EmbeddedPolicy):
            copy_weights(self.policy.embedding, self.embeddings.of_state)
        copy_weights(self.embeddings, self.critic.embeddings)
        super().reset_targets()

    @internal
    def move_targets(self, due: Tensor | None) -> None:
        """The targets take the frozen embeddings, and only then do those take the learned ones."""

        def move() -> None:
            super(TD7, self).move_targets(None)
            # No anchor would hold a fine-tuned policy whose embedding changed under it.
            if isinstance(self.policy, EmbeddedPolicy) and not self.fine_tuning:
                copy_weights(self.embeddings.of_state, self.policy.embedding)
            copy_weights(self.embeddings, self.critic.embeddings)
            self.target_range.assign(self.seen_range.value)

        move() if due is None else self.when(due, move)

    @internal
    def value_weights(self) -> list[keras.Variable]:
        return [*super().value_weights(), self.target_range, self.seen_range]

    @internal
    def needs_successors(self) -> bool:
        return True

    @internal
    def checkpoint_episodes(self) -> int:
        return 20 if self.env_steps >= self.thorough_from else 1

    @classmethod
    @internal
    def settings_from(cls, policy: Policy) -> dict[str, Any]:
        return super().settings_from(policy) | {"policy_embedding": isinstance(policy, EmbeddedPolicy)}

    @internal
    def make_policy(self) -> DeterministicPolicy:
        kind = EmbeddedPolicy if self.policy_embedding else DeterministicPolicy
        return kind(self.spaces, exploration_noise=self.exploration_noise, squash=self.squash, **self.policy_options())

    @internal
    def make_critic(self, *arguments: Any, **options: Any) -> EmbeddedCritic:
        return EmbeddedCritic(*arguments, **options)

    @internal
    def make_learner(self) -> ReplayLearner:
        if self.checkpoints and self.update_every != EPISODE:
            raise InputError(f'checkpoints=True judges a policy by whole episodes. Give update_every="{EPISODE}" too.')
        if self.checkpoints and self.cost_model:
            raise InputError(
                "checkpoints=True keeps the policy with the best returns, even if it is over cost_limit. Leave it out, "
                "and keep the best policy within the limit with tfrl.callbacks.ExportBest."
            )
        return super().make_learner()
