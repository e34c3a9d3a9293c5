"""Taking one minibatch within a compiled update."""

from keras import ops

from tfrl import backend
from tfrl.backend import Tensor
from tfrl.backend.batch import Batch
from tfrl.learners.minibatches import Minibatches
from tfrl.learners.sequences import Sequences


def take_minibatch(batch: Batch, minibatches: Minibatches, index: Tensor, fresh: Tensor | None) -> Batch:
    """With `fresh`, which marks the rows that begin an episode, the minibatch's state is unrolled."""
    # With a slice in place of this gather, XLA would compile anew whenever an input of the index has changed.
    rows = backend.take(minibatches.rows, index, axis=0)
    minibatch = batch.take(ops.reshape(rows, (-1,)))
    if fresh is None:
        return minibatch
    stored = ops.reshape(minibatch.state, (*rows.shape, -1))
    return minibatch.replace(state=Sequences(stored, backend.take(fresh, rows, axis=0)))
