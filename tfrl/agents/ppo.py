"""Proximal policy optimisation."""

import keras
from keras import ops

from tfrl.backend import Logs, Tensor
from tfrl.ops import approximate_kl, clipped_surrogate, generalized_advantages, standardize
from tfrl.training import Batch, OnPolicyAgent, Setting


@keras.saving.register_keras_serializable("tfrl")
class PPO(OnPolicyAgent):
    """Proximal policy optimisation with a clipped objective (Schulman et al. 2017, arXiv:1707.06347).

    ```python
    agent = tfrl.PPO("CartPole-v1", seed=0)
    agent.fit("CartPole-v1", steps=100_000)
    agent.export("cartpole.tflite")
    ```
    """

    gae_lambda = Setting(0.95, "Trades the advantages' bias (0) against their variance (1).", minimum=0, maximum=1)
    clip_range = Setting(0.2, "How far an action's probability ratio may move from 1.", minimum=0, schedule=True)
    entropy_weight = Setting(0.0, "The weight of the entropy bonus.", minimum=0, schedule=True)
    value_weight = Setting(0.5, "The weight of the critic's squared error.", minimum=0)
    target_kl = Setting(None, "Ends an update once a minibatch's KL is 1.5 times this.", kind=float, above=0)

    def prepare(self, rollout: Batch) -> Batch:
        """Adds `log_probs` and `values` under the policy that acted, standardised `advantages`, and `returns`."""
        batch = rollout.flatten()
        values, next_values = self.critic(batch.observations), self.critic(batch.next_observations)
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
        return batch.replace(
            log_probs=self.policy.distribution(batch.observations).log_prob(batch.actions),
            values=values,
            advantages=standardize(advantages),
            returns=values + advantages,
        )

    def compute_loss(self, batch: Batch) -> tuple[Tensor, Logs]:
        """The paper's equation 9, as a loss."""
        distribution = self.policy.distribution(batch.observations)
        log_ratios = distribution.log_prob(batch.actions) - batch.log_probs
        ratios = ops.exp(log_ratios)
        policy_loss = clipped_surrogate(ratios, batch.advantages, self.clip_range)
        value_loss = ops.mean(ops.square(self.critic(batch.observations) - batch.returns))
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
        """One gradient step on a minibatch."""
        return self.minimize(lambda: self.compute_loss(batch))

    def _should_stop(self, logs: Logs) -> Tensor:
        return self.target_kl is not None and logs["approx_kl"] > 1.5 * self.target_kl
