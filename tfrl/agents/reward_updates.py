"""Running a reward model inside an agent's compiled update."""

from collections.abc import Callable

from keras import ops

from tfrl.agents.reward_model import RewardModel
from tfrl.backend import Logs, Tensor
from tfrl.backend.batch import Batch
from tfrl.backend.engine import Engine, mean_logs
from tfrl.core import InputError


def rewards_of(model: RewardModel, batch: Batch) -> tuple[Tensor, Logs]:
    """Returns the model's reward for each row, and the means of its logs."""
    result = model.compute_rewards(batch)
    rewards, logs = result if isinstance(result, tuple) else (result, {})
    if tuple(rewards.shape) != tuple(batch.rewards.shape):
        raise InputError(
            f"{type(model).__name__}.compute_rewards returned shape {tuple(rewards.shape)}, but must return one "
            f"reward for each step: {tuple(batch.rewards.shape)}."
        )
    return ops.cast(rewards, "float32"), mean_logs(logs)


def train(model: RewardModel, engine: Engine, minibatch: Callable[[Tensor], Batch], count: Tensor, most: int) -> Logs:
    """Makes the model's `passes` over `count` minibatches, if it has a loss. `most` bounds that count."""
    if type(model).compute_loss is RewardModel.compute_loss or not model.trainable_variables:
        return {}

    def step(index: Tensor) -> Logs:
        batch = minibatch(index)
        return engine.minimize(lambda: model.compute_loss(batch), model.trainable_variables, model.optimizer)

    logs, _ = engine.repeat(step, count * model.passes, most * model.passes)
    return {name: value for name, value in logs.items() if name != "loss"}
