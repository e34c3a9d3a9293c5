"""Deep Q-networks."""

import keras
from keras import ops

from tfrl.agents.value_based import ValueAgent
from tfrl.backend import Logs, Tensor
from tfrl.backend.batch import Batch
from tfrl.core.cases import Case
from tfrl.ops import huber
from tfrl.schedules import Linear
from tfrl.settings import Setting


@keras.saving.register_keras_serializable("tfrl")
class DQN(ValueAgent):
    """Deep Q-learning (Mnih et al. 2015), with double-Q targets, n-step returns and optional dueling heads.

    ```python
    agent = tfrl.DQN("CartPole-v1", seed=0)
    agent.fit("CartPole-v1", steps=100_000)
    agent.policy.q_values([[0.0, 0.0, 0.1, 0.0]]) * agent.value_unit
    ```
    """

    learning_rate = ValueAgent.learning_rate.with_default(2.3e-3, atari=1e-4)
    n_step = ValueAgent.n_step.with_default(5, atari=3)
    epsilon = ValueAgent.epsilon.with_default(Linear(1, 0.15, 10_000), atari=ValueAgent.epsilon.cases[Case.ATARI])
    huber_delta = Setting(
        None,
        "The error beyond which the loss grows linearly. None squares every error.",
        kind=float,
        above=0,
        atari=1.0,
    )

    def compute_loss(self, batch: Batch) -> tuple[Tensor, Logs]:
        """The error of Q(s, a) against r + γ Q'(s', a'), where a' is the best legal action at s'."""
        targets = batch.rewards + batch.discounts * ops.squeeze(self.next_outputs(batch), -1)
        values = ops.squeeze(self.taken_outputs(batch), -1)
        errors = values - targets
        delta = self.huber_delta
        losses = ops.square(errors) / 2 if delta is None else huber(errors, delta / self.reward_unit.value)
        return batch.weighted_mean(losses), {"q_value": values, "td_error": ops.abs(errors)}

    def train_step(self, batch: Batch) -> Logs:
        """The paper's algorithm 1: one gradient step, and a copy of the weights to the target when that is due."""
        logs = self.minimize(lambda: self.compute_loss(batch))
        self.update_targets(batch)
        return logs
