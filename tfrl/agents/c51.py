"""Categorical deep Q-networks."""

import keras
from keras import ops

from tfrl.agents.support import move_atoms, return_size
from tfrl.agents.value_based import ValueAgent
from tfrl.backend import Logs, Tensor
from tfrl.backend.batch import Batch
from tfrl.core import InputError, internal
from tfrl.ops import project_onto_support
from tfrl.policies.value_policy import WIDEST
from tfrl.settings import Setting

MOST_CLIPPED = 0.3
"""The share of the targets' mass beyond the support at which a support that was given is refused."""
_SETTLING_STEPS = 200
"""Before so many gradient steps, the mass near the ends is only what the network started with."""
_MEAN_WEIGHT = 100.0
"""The weight of the mean's squared error, which has the cross-entropy's optimum. That loss alone is slow to tell apart
values that share an atom, and spends a recurrent cell on ruling out atoms before it has learned what to remember."""


@keras.saving.register_keras_serializable("tfrl")
class C51(ValueAgent):
    """Q-learning on the whole distribution of the return (Bellemare et al. 2017, arXiv:1707.06887).

    ```python
    agent = tfrl.C51("CartPole-v1", seed=0)
    agent.fit("CartPole-v1", steps=200_000)
    agent.policy.value_distribution([[0.0, 0.0, 0.1, 0.0]]).stddev() * agent.value_unit
    ```
    """

    learning_rate = ValueAgent.learning_rate.with_default(1e-3, atari=2.5e-4)
    priority_exponent = ValueAgent.priority_exponent.with_default(0.5)
    atoms = Setting(51, "The number of evenly spaced returns in the value distribution.", minimum=2, fixed=True)
    v_min = Setting(
        None,
        "The lowest return in the value distribution. None finds the support.",
        kind=float,
        fixed=True,
        atari=-10.0,
    )
    v_max = Setting(
        None,
        "The highest return in the value distribution. None finds the support.",
        kind=float,
        fixed=True,
        atari=10.0,
    )

    logs_of_values = "q_value", "q_target"

    def build_networks(self) -> None:
        low, high = -WIDEST if self.v_min is None else self.v_min, WIDEST if self.v_max is None else self.v_max
        if low >= high:
            raise InputError(f"v_min is {low} and v_max is {high}, but v_min must be the lower.")
        super().build_networks(outputs=self.atoms, support=(low, high))

    def compute_loss(self, batch: Batch) -> tuple[Tensor, Logs]:
        """The paper's algorithm 1: the cross-entropy from the projected distribution of r + γ Z'(s', a').

        With a support that it has found itself, it adds the squared error of the mean.
        """
        support = self.policy.support
        next_probs = ops.softmax(self.next_outputs(batch))
        returns = batch.rewards[:, None] + batch.discounts[:, None] * support
        targets = project_onto_support(returns, next_probs, support)
        predicted = self.taken_outputs(batch)
        losses = -ops.sum(targets * ops.log_softmax(predicted), axis=-1)
        beyond = ops.abs(returns - ops.clip(returns, support[0], support[-1])) > 1e-5 * (support[-1] - support[0])
        values, loss = ops.sum(ops.softmax(predicted) * support, axis=-1), batch.weighted_mean(losses)
        if self.follows_reward_size():
            errors = (values - ops.sum(targets * support, axis=-1)) / WIDEST
            loss += _MEAN_WEIGHT * batch.weighted_mean(ops.square(errors))
        return loss, {
            "q_value": values,
            "q_target": ops.sum(next_probs * returns, axis=-1),
            "td_error": losses,
            "clipped_targets": ops.sum(ops.where(beyond, next_probs, 0.0), axis=-1),
        }

    def train_step(self, batch: Batch) -> Logs:
        """Takes one gradient step, moves the target weights, and widens a support that the targets' means have left.

        At the top, one target is enough. At the bottom it takes the batch's mean, since a bad action that is clipped
        there is still the worst, while a support that held it would be too coarse for the good ones.
        """
        logs = self.minimize(lambda: self.compute_loss(batch))
        self.update_targets(batch)
        if "q_target" in logs:
            self.reward_unit.make_room(ops.maximum(ops.max(logs["q_target"]), -ops.mean(logs["q_target"])) / WIDEST)
        return logs

    @internal
    def follows_reward_size(self) -> bool:
        return self.reward_scale is None and self.v_min is None and self.v_max is None

    @internal
    def reward_size(self, batch: Batch) -> Tensor:
        return return_size(batch, self.gamma) / WIDEST

    @internal
    def rescale_values(self, factor: Tensor) -> None:
        variables = self.with_target_copies(self.value_weights())
        self.when(ops.not_equal(factor, 1), lambda: move_atoms(variables, self.atoms, factor))

    @internal
    def review_logs(self, logs: dict[str, float]) -> dict[str, float]:
        """Clipped rewards, as in Atari games, already say that the true returns are not the aim."""
        clipped, support = logs.get("clipped_targets", 0), self.policy.support
        is_too_narrow = clipped > MOST_CLIPPED and not (self.follows_reward_size() or self.clip_rewards)
        if is_too_narrow and int(self.optimizer.iterations.numpy()) > _SETTLING_STEPS:
            raise InputError(
                f"{clipped:.0%} of C51's targets lie beyond its support, [{support[0]:g}, {support[-1]:g}], so its "
                "values would be wrong. Make it without v_min, v_max and reward_scale, and it finds its own."
            )
        return super().review_logs(logs)
