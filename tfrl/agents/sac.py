"""Soft actor-critic."""

import dataclasses
import math
from typing import Any

import keras
from keras import ops

from tfrl.distributions.gaussian import Gaussian, as_gaussian
from tfrl.internal import internal
from tfrl.policies import Policy, StochasticPolicy
from tfrl.training import Batch, ContinuousAgent, Logs, Setting, Tensor


def _squashed(value: Any, name: str) -> Gaussian:
    return dataclasses.replace(as_gaussian(value, name), squash=True)


@keras.saving.register_keras_serializable("tfrl")
class SAC(ContinuousAgent):
    """Soft actor-critic with a learned temperature (Haarnoja et al. 2018, arXiv:1812.05905).

    ```python
    agent = tfrl.SAC("Pendulum-v1", seed=0)
    agent.fit("Pendulum-v1", steps=20_000)
    ```
    """

    policy: StochasticPolicy

    gaussian = Setting(
        None, "Any `tfrl.Gaussian`, which SAC squashes. None has contextual deviations.", kind=_squashed, fixed=True
    )
    entropy_weight = Setting(None, "The temperature. None learns it, from 1.", kind=float, minimum=0, schedule=True)
    target_entropy = Setting(None, "What a learned temperature aims at. None is −1 a dimension.", kind=float)

    def build_networks(self) -> None:  # type: ignore[override]
        super().build_networks()
        self.log_temperature = self.add_weight(shape=(), initializer="zeros", dtype="float32", autocast=False)

    @property
    def temperature(self) -> Tensor:
        """The weight of the entropy."""
        return ops.exp(self.log_temperature) if self.entropy_weight is None else self.entropy_weight

    def compute_loss(self, batch: Batch) -> tuple[Tensor, Logs]:
        """The critics' error against r + γ (min Q'(s', a') − α log π(a' | s')), where a' is a new sample."""
        actions, log_probs = self.policy.sample_with_log_prob(
            batch.next_observations, batch.next_noise, batch.next_state
        )
        with self.target.applied():
            values = ops.min(self.critic(batch.next_observations, actions, batch.next_state), axis=0)
        return self.critic_loss(batch, values - self.temperature * log_probs)

    def compute_policy_loss(self, batch: Batch) -> tuple[Tensor, Logs]:
        """α log π(a | s) − min Q(s, a), differentiated through the sample a."""
        actions, log_probs = self.policy.sample_with_log_prob(batch.observations, batch.noise, batch.state)
        values = ops.min(self.critic(batch.observations, actions, batch.state), axis=0)
        return ops.mean(self.temperature * log_probs - values), {"entropy": -ops.mean(log_probs)}

    def train_step(self, batch: Batch) -> Logs:
        """The critics, then the policy, then the temperature."""
        logs = super().train_step(batch)
        if self.entropy_weight is None:
            dimensions = sum(math.prod(leaf.shape) for leaf in self.spaces.action.leaves)
            excess = logs["entropy"] - (-dimensions if self.target_entropy is None else self.target_entropy)
            self.minimize(lambda: self.log_temperature * excess, [self.log_temperature])
        return {**logs, "temperature": self.temperature}

    def optimizer_parts(self) -> dict[str, list[keras.Variable]]:
        return super().optimizer_parts() | {"temperature": [self.log_temperature]}

    @internal
    def make_policy(self) -> Policy:
        if self.gaussian is None:
            return super().make_policy()
        return StochasticPolicy(self.spaces, gaussian=self.gaussian, **self.policy_options())
