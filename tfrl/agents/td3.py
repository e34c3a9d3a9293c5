"""Twin delayed deep deterministic policy gradients."""

import keras
from keras import ops

from tfrl.agents.continuous import DeterministicAgent
from tfrl.backend import Logs, Tensor
from tfrl.backend.batch import Batch


@keras.saving.register_keras_serializable("tfrl")
class TD3(DeterministicAgent):
    """TD3 (Fujimoto et al. 2018, arXiv:1802.09477). `critics=1, policy_delay=1, target_noise=0` is DDPG.

    ```python
    agent = tfrl.TD3("Pendulum-v1", seed=0)
    agent.fit("Pendulum-v1", steps=20_000)
    ```
    """

    def compute_loss(self, batch: Batch) -> tuple[Tensor, Logs]:
        """The critics' error against r + γ min Q'(s', π'(s') + noise)."""
        return self.critic_loss(batch, self.next_values(batch))

    def compute_policy_loss(self, batch: Batch) -> Tensor:
        """−Q(s, π(s)), by the first critic."""
        actions = self.policy.distribution(batch.observations, batch.state).mode()
        return -ops.mean(self.critic(batch.observations, actions, batch.state)[0])

    def train_step(self, batch: Batch) -> Logs:
        """The paper's algorithm 1: the critics, and after every `policy_delay` steps the policy and the targets."""
        logs = self.minimize(lambda: self.compute_loss(batch), self.critic.trainable_variables)
        self.when(batch.policy_is_due, lambda: self.train_policy(batch))
        self.update_targets(batch)
        return logs
