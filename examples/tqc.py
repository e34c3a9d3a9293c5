"""A new algorithm for continuous control, from outside the package: TQC (Kuznetsov et al. 2020, arXiv:2005.04269).

The class holds its settings and its three losses. The squashed Gaussian policy, the critics and their target weights,
replay, memory, priorities, `fit`, callbacks, saving and export come from `tfrl.ContinuousAgent`.
"""

import math

import keras
import numpy as np
from keras import ops

import tfrl


@keras.saving.register_keras_serializable("examples")
class TQC(tfrl.ContinuousAgent):
    """SAC whose critics learn quantiles of the return. Dropping the highest ones keeps the values from growing."""

    quantiles = tfrl.Setting(25, "How many quantiles each critic learns.", minimum=1, fixed=True)
    dropped = tfrl.Setting(2, "How many of the highest quantiles the target drops for each critic.", minimum=0)

    def build_networks(self):
        super().build_networks(outputs=self.quantiles)
        self.log_temperature = self.add_weight(shape=(), initializer="zeros")

    def optimizer_parts(self):
        return super().optimizer_parts() | {"temperature": [self.log_temperature]}

    def compute_loss(self, batch):
        """The paper's equation 13: each critic's quantiles against the lowest of all the target critics' quantiles."""
        actions, log_probs, _ = self.policy.propose(batch.next_observations, batch.next_noise, batch.next_state)
        with self.target.applied():
            pooled = ops.concatenate(ops.unstack(self.critic(batch.next_observations, actions, batch.next_state)), -1)
        kept = ops.sort(pooled, axis=-1)[:, : self.critics * (self.quantiles - self.dropped)]
        soft = kept - ops.exp(self.log_temperature) * log_probs[:, None]
        targets = ops.stop_gradient(batch.rewards[:, None] + batch.discounts[:, None] * soft)

        quantiles = self.critic(batch.observations, batch.actions, batch.state)
        errors = targets[None, :, None, :] - quantiles[..., None]  # (critics, batch, quantiles, targets)
        levels = (np.arange(self.quantiles, dtype="float32")[:, None] + 0.5) / self.quantiles
        losses = ops.mean(ops.where(errors < 0, 1 - levels, levels) * tfrl.ops.huber(errors, 1.0), axis=(0, 2, 3))
        return batch.weighted_mean(losses), {"q_value": quantiles, "td_error": losses}

    def compute_policy_loss(self, batch):
        """The policy climbs the mean of all quantiles, so the truncation applies only once."""
        actions, log_probs, _ = self.policy.propose(batch.observations, batch.noise, batch.state)
        values = ops.mean(self.critic(batch.observations, actions, batch.state), axis=(0, 2))
        return ops.mean(ops.exp(self.log_temperature) * log_probs - values), {"entropy": -ops.mean(log_probs)}

    def train_step(self, batch):
        """The critics and the policy, and then the temperature, which aims at an entropy of −1 a dimension."""
        logs = super().train_step(batch)
        dimensions = sum(math.prod(noise.shape[1:]) for noise in keras.tree.flatten(batch.noise))
        self.minimize(lambda: self.log_temperature * (logs["entropy"] + dimensions), [self.log_temperature])
        return logs


if __name__ == "__main__":
    env = "Pendulum-v1"
    agent = TQC(env, seed=0, network=(64, 64), batch_size=128, update_every=32)
    agent.fit(env, steps=15_000)
    actor = tfrl.runtime.load(agent.export("tqc.tflite"))
    print(f"Mean return of the .tflite file: {tfrl.evaluate(actor, env, 100, seed=0)['episode_return']:.1f}")
