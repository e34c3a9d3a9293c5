"""Categorical deep Q-networks."""

import warnings

import keras
from keras import ops

from tfrl.errors import InputError
from tfrl.internal import internal
from tfrl.ops import project_onto_support
from tfrl.training import Batch, Logs, Setting, Tensor, ValueAgent

MOST_CLIPPED = 0.3
"""The share of the targets' mass beyond the support at which a warning comes."""


@keras.saving.register_keras_serializable("tfrl")
class C51(ValueAgent):
    """Q-learning on the whole distribution of the return (Bellemare et al. 2017, arXiv:1707.06887).

    ```python
    agent = tfrl.C51("CartPole-v1", seed=0)
    agent.fit("CartPole-v1", steps=200_000)
    agent.policy.value_distribution([[0.0, 0.0, 0.1, 0.0]]).stddev()
    ```
    """

    learning_rate = ValueAgent.learning_rate.with_default(1e-3, atari=2.5e-4)
    priority_exponent = ValueAgent.priority_exponent.with_default(0.5)
    atoms = Setting(51, "The number of evenly spaced returns in the value distribution.", minimum=2, fixed=True)
    v_min = Setting(-100.0, "The lowest return in the value distribution.", fixed=True, atari=-10.0)
    v_max = Setting(100.0, "The highest return in the value distribution.", fixed=True, atari=10.0)

    _warned = False

    def build_networks(self) -> None:  # type: ignore[override]
        if self.v_min >= self.v_max:
            raise InputError(f"v_min is {self.v_min} and v_max is {self.v_max}, but v_min must be the lower.")
        super().build_networks(outputs=self.atoms, support=(self.v_min, self.v_max))

    def compute_loss(self, batch: Batch) -> tuple[Tensor, Logs]:
        """The paper's algorithm 1: the cross-entropy from the projected distribution of r + γ Z'(s', a')."""
        support = self.policy.support
        next_probs = ops.softmax(self.next_outputs(batch))
        returns = batch.rewards[:, None] + batch.discounts[:, None] * support
        targets = project_onto_support(returns, next_probs, support)
        predicted = self.taken_outputs(batch)
        losses = -ops.sum(targets * ops.log_softmax(predicted), axis=-1)
        beyond = ops.abs(returns - ops.clip(returns, self.v_min, self.v_max)) > 1e-5 * (self.v_max - self.v_min)
        clipped = ops.sum(ops.where(beyond, next_probs, 0.0), axis=-1)
        return batch.weighted_mean(losses), {
            "q_value": ops.sum(ops.softmax(predicted) * support, axis=-1),
            "td_error": losses,
            "clipped_targets": clipped,
        }

    @internal
    def review_logs(self, logs: dict[str, float]) -> dict[str, float]:
        if logs.get("clipped_targets", 0) > MOST_CLIPPED and not self._warned:
            self._warned = True
            warnings.warn(
                f"{logs['clipped_targets']:.0%} of C51's targets lie beyond its support, [{self.v_min:g}, "
                f"{self.v_max:g}], and pile up at an end. Widen v_min and v_max to hold the discounted returns.",
                stacklevel=1,
            )
        return super().review_logs(logs)
