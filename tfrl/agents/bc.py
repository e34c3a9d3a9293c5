"""Behaviour cloning."""

import keras
from keras import ops

from tfrl.agents.supervised import SupervisedAgent
from tfrl.backend import Logs, Tensor
from tfrl.backend.batch import Batch
from tfrl.core import internal
from tfrl.learners.dataset import DatasetLearner
from tfrl.learners.forks import warn_of_forks
from tfrl.policies.distributions import agreement, cloning_log_prob


@keras.saving.register_keras_serializable("tfrl")
class BC(SupervisedAgent):
    """Behaviour cloning (Pomerleau 1991): makes likely the actions of demonstrations, or those that a teacher gives.

    ```python
    agent = tfrl.BC("Pendulum-v1", seed=0)
    agent.fit("expert.npz", epochs=50, validation_split=0.2)
    tuned = tfrl.PPO("Pendulum-v1", policy=agent.policy)
    ```
    """

    def compute_loss(self, batch: Batch) -> tuple[Tensor, Logs]:
        """The negative log-likelihood of the actions. For a squashed Gaussian, of their errors after the squash."""
        distribution = self.policy.distribution(batch.observations, batch.state)
        logs = {"entropy": distribution.entropy(), **agreement(self.spaces.action, distribution.mode(), batch.actions)}
        return -ops.mean(cloning_log_prob(distribution, batch.actions)), logs

    def train_step(self, batch: Batch) -> Logs:
        """Takes one gradient step for the policy."""
        return self.minimize(lambda: self.compute_loss(batch))

    @internal
    def make_learner(self) -> DatasetLearner:
        learner = super().make_learner()
        learner.examine = None if self.state_size else warn_of_forks  # A memory may tell two ways apart.
        return learner
