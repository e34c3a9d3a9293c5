"""From the values of a rollout's observations to its advantages and returns."""

from collections.abc import Callable

import keras
from keras import ops

from tfrl.backend import Tensor
from tfrl.backend.batch import Batch
from tfrl.core import Nest
from tfrl.ops import generalized_advantages

ValueFunction = Callable[[Nest, Tensor | None], Tensor]
"""From observations and any state to one value a row."""


def with_returns(rollout: Batch, values: Tensor, value_of: ValueFunction, *, gamma: float, decay: float) -> Batch:
    """Flattens a rollout, and adds `values`, GAE's `advantages` with λ = `decay`, and their sum, `returns`."""
    by_step = ops.reshape(values, rollout.rewards.shape)
    advantages = generalized_advantages(
        rollout.rewards,
        by_step,
        next_values(rollout, by_step, value_of),
        rollout.terminations,
        rollout.truncations,
        gamma=gamma,
        gae_lambda=decay,
    )
    advantages = ops.reshape(advantages, (-1,))
    return rollout.flatten().replace(values=values, advantages=advantages, returns=values + advantages)


def next_values(rollout: Batch, values: Tensor, value_of: ValueFunction) -> Tensor:
    """Returns (steps, envs): the values of the next observations, which mean nothing after a termination.

    Unless an episode was truncated, all but the last step's are among `values` already. Using those saves a pass
    through the network, which for images is worth compiling a second branch.
    """

    def computed() -> Tensor:
        batch = rollout.flatten()
        return ops.reshape(value_of(batch.next_observations, batch.next_state), rollout.rewards.shape)

    def shifted() -> Tensor:
        last = rollout.take(rollout.rewards.shape[0] - 1)
        return ops.concatenate([values[1:], value_of(last.next_observations, last.next_state)[None]])

    has_images = "uint8" in map(ops.dtype, keras.tree.flatten(rollout.observations))
    return ops.cond(ops.any(rollout.truncations[:-1]), computed, shifted) if has_images else computed()
