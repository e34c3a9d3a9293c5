"""Behaviour cloning."""

import keras
from keras import ops

from tfrl.training import Batch, Logs, SupervisedAgent, Tensor


@keras.saving.register_keras_serializable("tfrl")
class BC(SupervisedAgent):
    """Behaviour cloning (Pomerleau 1991): makes the demonstrated actions likely, and never steps an env to learn.

    ```python
    agent = tfrl.BC("Pendulum-v1", seed=0)
    agent.fit("expert.npz", epochs=50, validation_split=0.2)
    tuned = tfrl.PPO("Pendulum-v1", policy=agent.policy)
    ```
    """

    def compute_loss(self, batch: Batch) -> tuple[Tensor, Logs]:
        """The negative log-likelihood of the actions."""
        distribution = self.policy.distribution(batch.observations, batch.state)
        return -ops.mean(distribution.log_prob(batch.actions)), {"entropy": distribution.entropy()}
