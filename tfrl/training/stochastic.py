"""Agents whose policy is a distribution over any action space."""

from keras import ops

from tfrl import backend
from tfrl.backend import Tensor
from tfrl.distributions.gaussian import as_gaussian
from tfrl.networks.memory import Sequences, as_cell
from tfrl.policies import StochasticPolicy
from tfrl.training.agent import Agent
from tfrl.training.batch import Batch
from tfrl.training.settings import Setting


class StochasticAgent(Agent):
    """Makes the policy, and with memory lays minibatches out as sequences."""

    memory = Setting(None, "A Keras RNN cell, or a list of them, after the torso.", kind=as_cell, fixed=True)
    sequence_length = Setting(32, "With memory, the most steps that gradients flow back through.", minimum=1)
    gaussian = Setting(
        None, "The `tfrl.Gaussian` of Box actions. None is the default one.", kind=as_gaussian, fixed=True
    )

    def build_networks(self) -> None:
        self.policy = StochasticPolicy(
            self.spaces, memory=self.memory, gaussian=self.gaussian, **self._torso_settings()
        )

    @property
    def _unroll_length(self) -> int:
        return self.sequence_length if self.state_size else 1

    def _minibatch(self, batch: Batch, rows: Tensor, fresh: list[Tensor]) -> Batch:
        """Takes rows of shape (length, sequences). With memory, `fresh` holds which of the batch's start an episode."""
        minibatch = batch.take(ops.reshape(rows, (-1,)))
        if not self.state_size:
            return minibatch
        stored = ops.reshape(minibatch.state, (*rows.shape, -1))
        return minibatch.replace(state=Sequences(stored, backend.take(fresh[0], rows, axis=0)))
