"""Proximal policy optimisation."""

import keras
from keras import ops

from tfrl.agents import shared_settings
from tfrl.agents.on_policy import OnPolicyAgent
from tfrl.backend import Logs, Tensor, optimizers
from tfrl.backend.batch import Batch
from tfrl.core import internal
from tfrl.core.cases import Case
from tfrl.ops import approximate_kl, clipped_surrogate, standardize
from tfrl.settings import Setting

_RATE_LIMITS = 1e-5, 1e-2
_MOST_IMPORTANCE = 2.0


@keras.saving.register_keras_serializable("tfrl")
class PPO(OnPolicyAgent):
    """Proximal policy optimisation with a clipped objective (Schulman et al. 2017, arXiv:1707.06347).

    ```python
    agent = tfrl.PPO("CartPole-v1", seed=0)
    agent.fit("CartPole-v1", steps=100_000)
    agent.export("cartpole.tflite")
    ```
    """

    learning_rate = (
        OnPolicyAgent.learning_rate.with_default(6e-4, atari=3e-4)
        .where(Case.MEMORY, 3e-4)
        .where(Case.BOXES, 1e-3)
        .where(Case.FINE_TUNING, 3e-4)  # A narrow Gaussian follows a new critic's errors too fast at a higher rate.
        .where(Case.CHOICES, 2e-3)
    )
    batch_size = OnPolicyAgent.batch_size.with_default(64, atari=256).where(Case.CHOICES, 256).where(Case.BOXES, 128)
    passes = OnPolicyAgent.passes.with_default(10, atari=3)
    gae_lambda = OnPolicyAgent.gae_lambda.with_default(0.95, atari=0.9)
    entropy_weight = OnPolicyAgent.entropy_weight.with_default(0.0, atari=0.01).where(Case.CHOICES, 0.01)
    overlap = shared_settings.overlap
    clip_range = Setting(0.2, "How far an action's probability ratio may move from 1.", minimum=0, schedule=True)
    target_kl = Setting(None, "Ends an update once a minibatch's KL is 1.5 times this.", kind=float, above=0)
    desired_kl = Setting(
        None,
        "Raises or lowers the learning rate after each update, to keep its mean KL near this.",
        kind=float,
        above=0,
    )

    def prepare(self, rollout: Batch) -> Batch:
        """Standardises the advantages, and weights those of an older policy's steps by their importance ratios.

        The objective is then relative to the probabilities that acted, but is clipped around the present ones (Hilton
        et al. 2022, arXiv:2110.00641). Clipping around those that acted would undo a part of the last update.
        """
        batch = super().prepare(rollout)
        advantages = standardize(batch.advantages)
        if batch.acted_log_probs is not None:
            advantages *= ops.minimum(ops.exp(batch.log_probs - batch.acted_log_probs), _MOST_IMPORTANCE)
        return batch.replace(advantages=advantages)

    def compute_loss(self, batch: Batch) -> tuple[Tensor, Logs]:
        """The paper's equation 9, as a loss."""
        distribution, values = self.assess(batch.observations, batch.state)
        log_ratios = distribution.log_prob(batch.actions) - batch.log_probs
        ratios = ops.exp(log_ratios)
        policy_loss = clipped_surrogate(ratios, batch.advantages, self.clip_range)
        value_loss = ops.mean(ops.square(values - batch.returns))
        entropy = ops.mean(distribution.entropy())
        loss = policy_loss + self.value_weight * value_loss - self.entropy_weight * entropy
        return loss, {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "approx_kl": approximate_kl(log_ratios),
            "clip_fraction": ops.abs(ratios - 1) > self.clip_range,
        }

    def train_step(self, batch: Batch) -> Logs:
        """Takes one gradient step for the policy and the critic together, with any penalty for `smoothness`."""
        return self.minimize(lambda: self.smoothed(self.compute_loss(batch), batch))

    @internal
    def ends_update(self, logs: Logs) -> Tensor:
        return self.target_kl is not None and logs["approx_kl"] > 1.5 * self.target_kl

    @internal
    def rate_owner(self) -> str | None:
        return None if self.desired_kl is None else "desired_kl"

    @internal
    def review_logs(self, logs: dict[str, float]) -> dict[str, float]:
        """Moves the rate by a factor of 1.5 when the KL is off by a factor of 2 (Rudin et al. 2022)."""
        kl, (lowest, highest) = logs.get("approx_kl"), _RATE_LIMITS
        if self.desired_kl and kl and not self.desired_kl / 2 <= kl <= 2 * self.desired_kl:
            rate = optimizers.learning_rate_of(self.optimizer) * (1.5 if kl < self.desired_kl else 1 / 1.5)
            optimizers.set_learning_rate(self.optimizer, min(max(rate, lowest), highest))
        return logs
