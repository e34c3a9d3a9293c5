"""Implicit Q-learning."""

import keras
from keras import ops

from tfrl.agents.offline import OfflineAgent
from tfrl.backend import Logs, Tensor
from tfrl.backend.batch import Batch
from tfrl.policies.critics import Critic
from tfrl.policies.distributions import cloning_log_prob
from tfrl.settings import Setting

_SMALLEST_SPREAD = 1e-8


@keras.saving.register_keras_serializable("tfrl")
class IQL(OfflineAgent):
    """Implicit Q-learning (Kostrikov et al. 2021, arXiv:2110.06169), which improves on a log without an env.

    It values only the actions that were logged, and copies those more closely that turned out better. Advantages count
    in their own deviations, so that one `advantage_weight` suits rewards of any size.

    ```python
    agent = tfrl.IQL("expert.npz", seed=0, network=(64, 64))
    agent.fit("expert.npz", epochs=3)
    ```

    Attributes:
        baseline: The Keras model from observations and any state to V, in the units of the critic.
    """

    expectile = Setting(0.7, "At 0.5, V is the logged actions' mean value, and near 1 their best.", above=0, maximum=1)
    advantage_weight = Setting(1.0, "How strongly better actions are preferred. 0 is behaviour cloning.", minimum=0)
    max_weight = Setting(100.0, "The most that one step counts in the policy's loss.", minimum=1)

    def build_networks(self) -> None:
        super().build_networks()
        network = self.value_network or self.network
        self.baseline = Critic(
            self.policy, self.env_spaces, network, memory=self.memory, initializer="glorot_uniform", name="baseline"
        )

    def prepare(self, batch: Batch) -> Batch:
        """Adds the critic's `targets` to a minibatch. They are computed without gradients."""
        next_values = self.baseline(batch.next_observations, batch.next_state)
        return batch.replace(targets=batch.rewards + batch.discounts * next_values)

    def compute_loss(self, batch: Batch) -> tuple[Tensor, Logs]:
        """The sum of three losses, each of which trains one network.

        V takes an expectile of the target Q, Q learns r + γ V(s'), and the policy the logged actions, each weighted by
        the exponential of its advantage.
        """
        with self.target.applied():
            logged_values = ops.min(self.critic(batch.observations, batch.actions, batch.state), axis=0)
        advantages = ops.stop_gradient(logged_values) - self.baseline(batch.observations, batch.state)
        value_loss = ops.mean(ops.where(advantages > 0, self.expectile, 1 - self.expectile) * ops.square(advantages))

        errors = self.critic(batch.observations, batch.actions, batch.state) - batch.targets
        critic_loss = ops.mean(ops.square(errors))

        advantages = ops.stop_gradient(advantages)
        exponents = self.advantage_weight * advantages * ops.rsqrt(ops.mean(ops.square(advantages)) + _SMALLEST_SPREAD)
        weights = ops.exp(ops.minimum(exponents, ops.log(self.max_weight)))
        distribution = self.policy.distribution(batch.observations, batch.state)
        policy_loss = -ops.mean(weights * cloning_log_prob(distribution, batch.actions))

        logs = {"value_loss": value_loss, "critic_loss": critic_loss, "policy_loss": policy_loss}
        return value_loss + critic_loss + policy_loss, {**logs, "entropy": distribution.entropy()}

    def train_step(self, batch: Batch) -> Logs:
        """The paper's algorithm 1: one gradient step for V, Q and the policy, and then the target weights."""
        batch = self.prepare(batch)
        logs = self.minimize(lambda: self.smoothed(self.compute_loss(batch), batch))
        self.update_targets(batch)
        return logs
