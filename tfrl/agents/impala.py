"""The importance-weighted actor-learner architecture."""

import keras
from keras import ops

from tfrl.agents import shared_settings
from tfrl.agents.a2c import A2C
from tfrl.agents.on_policy import next_values
from tfrl.backend import Logs, Tensor
from tfrl.backend.batch import Batch
from tfrl.ops import v_trace
from tfrl.settings import Setting


@keras.saving.register_keras_serializable("tfrl")
class IMPALA(A2C):
    """The asynchronous actor-critic, with V-trace (Espeholt et al. 2018, arXiv:1802.01561).

    Workers go on collecting while it learns, so their steps come from a slightly older policy. Without workers nothing
    lags, and it is A2C on n-step returns.

    ```python
    agent = tfrl.IMPALA("CartPole-v1", seed=0)
    agent.fit("CartPole-v1", steps=300_000, workers=4)
    ```
    """

    learning_rate = A2C.learning_rate.with_default(5e-4)
    gae_lambda = A2C.gae_lambda.with_default(1.0)
    overlap = shared_settings.overlap
    max_ratio = Setting(1.0, "Clips the importance ratio of each step's own error: V-trace's rho.", above=0)
    max_trace_ratio = Setting(1.0, "Clips the ratios that pass later errors back: V-trace's c.", above=0)

    cost_limit = None  # It is no setting here, since V-trace would have to correct the costs' advantages too.

    corrects_for_lag = True

    def prepare(self, rollout: Batch) -> Batch:
        """Adds V-trace's `returns` and `advantages`, and the importance `ratios` π(a | s) / μ(a | s)."""
        batch, shape = rollout.flatten(), rollout.rewards.shape
        distribution, values = self.assess(batch.observations, batch.state)
        by_step, ratios = ops.reshape(values, shape), ops.ones_like(values)
        if batch.acted_log_probs is not None:
            ratios = ops.exp(distribution.log_prob(batch.actions) - batch.acted_log_probs)
        returns, advantages = v_trace(
            rollout.rewards,
            by_step,
            next_values(rollout, by_step, self.critic),
            rollout.terminations,
            rollout.truncations,
            weights=ops.reshape(ops.minimum(ratios, self.max_ratio), shape),
            traces=ops.reshape(self.gae_lambda * ops.minimum(ratios, self.max_trace_ratio), shape),
            gamma=self.gamma,
        )
        returns, advantages = ops.reshape(returns, (-1,)), ops.reshape(advantages, (-1,))
        return batch.replace(values=values, returns=returns, advantages=advantages, ratios=ratios)

    def compute_loss(self, batch: Batch) -> tuple[Tensor, Logs]:
        """Returns A2C's loss on V-trace's returns and advantages."""
        loss, logs = super().compute_loss(batch)
        return loss, {**logs, "ratio_error": ops.abs(batch.ratios - 1)}

    def train_step(self, batch: Batch) -> Logs:
        """Takes one gradient step for the policy and the critic together, with any penalty for `smoothness`."""
        return self.minimize(lambda: self.smoothed(self.compute_loss(batch), batch))
