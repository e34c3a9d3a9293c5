"""The data that `prepare`, `compute_loss` and `train_step` pass along."""

import types
from collections.abc import Callable
from typing import Any, Self

import keras

from tfrl import backend
from tfrl.backend import Tensor
from tfrl.core import suggest
from tfrl.learners.rollouts import Minibatches
from tfrl.learners.sequences import Sequences


class Batch(types.SimpleNamespace):
    """Named tensors, or nests of them, with the same leading axes.

    `state`, `next_state` and `weights` are None where they do not apply.
    """

    state: Any = None
    next_state: Any = None
    weights: Tensor | None = None

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"The batch has no field {name!r}. {suggest(name, vars(self))}")

    def replace(self, **fields: Any) -> Self:
        """Returns a batch in which these fields are added or replaced."""
        return type(self)(**vars(self) | fields)

    def map(self, function: Callable[[Tensor], Tensor]) -> Self:
        """Returns a batch in which `function` has been applied to every tensor."""
        return type(self)(**keras.tree.map_structure(function, vars(self), none_is_leaf=False))

    def take(self, rows: Tensor) -> Self:
        """Returns these rows, or with one index that row without its axis."""
        return self.map(lambda tensor: backend.spread(backend.take(tensor, rows, axis=0)))

    def weighted_mean(self, losses: Tensor) -> Tensor:
        """Returns the mean of losses whose last axis is the rows, with the `weights` of any prioritised replay."""
        return keras.ops.mean(losses if self.weights is None else losses * self.weights)

    def flatten(self) -> Self:
        """Returns a rollout's steps and envs merged into one axis."""
        return self.map(lambda tensor: keras.ops.reshape(tensor, (-1, *tensor.shape[2:])))


def take_minibatch(batch: Batch, minibatches: Minibatches, index: Tensor, fresh: Tensor | None) -> Batch:
    """With `fresh`, which marks the rows that begin an episode, the minibatch's state is unrolled."""
    # With a slice in place of this gather, XLA would compile anew whenever an input of the index has changed.
    rows = backend.take(minibatches.rows, index, axis=0)
    minibatch = batch.take(keras.ops.reshape(rows, (-1,)))
    if fresh is None:
        return minibatch
    stored = keras.ops.reshape(minibatch.state, (*rows.shape, -1))
    return minibatch.replace(state=Sequences(stored, backend.take(fresh, rows, axis=0)))
