"""Whether a network runs in training mode.

A part of an agent, such as its policy or its critic, is in training mode while a loss is differentiated for that part's
weights. Everywhere else it is in inference mode: in acting, in exports, in targets, and in another part's loss.
The mode is kept here, so that a `compute_loss` which never mentions it is right all the same.
"""

import contextlib
import contextvars
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import keras

from tfrl.backend import Tensor


class _Loss(NamedTuple):
    variable_ids: frozenset[int]
    in_inference: Sequence[keras.Layer]
    penalties: list[Tensor]


_CURRENT: contextvars.ContextVar[_Loss | None] = contextvars.ContextVar("loss", default=None)


@contextlib.contextmanager
def learning(variables: Sequence[keras.Variable], in_inference: Sequence[keras.Layer] = ()) -> Iterator[list[Tensor]]:
    """Puts the parts that own these variables in training mode, apart from those that must stay `in_inference`.

    Yields a list that collects what those parts' layers add to the loss, such as their activity regularizers.
    """
    loss = _Loss(frozenset(map(id, variables)), in_inference, [])
    token = _CURRENT.set(loss)
    try:
        yield loss.penalties
    finally:
        _CURRENT.reset(token)


def inference() -> contextlib.AbstractContextManager[Any]:
    """Within a loss, puts every part back in inference mode."""
    return learning(()) if is_in_loss() else contextlib.nullcontext()


def is_in_loss() -> bool:
    return _CURRENT.get() is not None


def is_training(part: keras.Layer) -> bool:
    loss = _loss_of(part)
    return loss is not None and part not in loss.in_inference


def run(part: keras.Layer, network: keras.Layer, inputs: Any) -> Tensor:
    """Calls one of a part's networks in that part's mode."""
    if (loss := _loss_of(part)) is None:
        return network(inputs, training=False)
    earlier = _call_losses(network)  # Keras clears these only when the outermost layer that is called owns the network.
    outputs = network(inputs, training=is_training(part))
    loss.penalties.extend(each for each in _call_losses(network) if not any(each is old for old in earlier))
    return outputs


def _call_losses(network: keras.Layer) -> list[Tensor]:
    """Returns the losses that calls have added, without the weights' regularizers, which the engine adds itself."""
    losses = network.losses
    return losses[: len(losses) - sum(weight.regularizer is not None for weight in network.trainable_weights)]


def _loss_of(part: keras.Layer) -> _Loss | None:
    loss = _CURRENT.get()
    return loss if loss and not loss.variable_ids.isdisjoint(map(id, part.trainable_variables)) else None
