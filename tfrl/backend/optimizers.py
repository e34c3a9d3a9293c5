"""What an agent needs of any Keras optimizer, also of those that wrap others."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import keras
from keras import ops

from tfrl import backend
from tfrl.backend import Tensor
from tfrl.backend.private import is_decayed, moving_averages, optimized_variables
from tfrl.core import InputError

_SMALL = 2**14


def chosen(given: Any, learning_rate: float) -> Any:
    """Returns the optimizer that an argument of `compile` stands for."""
    if given is None:
        return keras.optimizers.Adam(learning_rate, epsilon=1e-5)
    if isinstance(given, str):
        given = keras.optimizers.get(given)
        set_learning_rate(given, learning_rate)
    if not isinstance(given, keras.optimizers.Optimizer):
        raise InputError(f"optimizer is {given!r}, but must be one Keras optimizer, or the name of one.")
    return given


def innermost(optimizer: Any) -> list[Any]:
    """Returns the optimizers that take the steps, and that have the learning rates and the averages."""
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        return innermost(optimizer.inner_optimizer)
    if hasattr(optimizer, "optimizers"):
        return [inner for each in optimizer.optimizers for inner in innermost(each)]
    return [optimizer]


def apply_gradients(
    optimizer: Any, gradients: list[Tensor], variables: list[keras.Variable], max_norm: float | None
) -> None:
    """Takes the gradients of a loss that the optimizer has scaled."""
    if isinstance(optimizer, keras.optimizers.MultiOptimizer) and len(variables) < len(optimized_variables(optimizer)):
        raise InputError(
            "Keras's MultiOptimizer must step all its variables at once, but some are frozen or left out of this loss. "
            "Thaw those layers and give them an optimizer with a learning rate of 0."
        )
    if max_norm is not None:
        gradients = clip_by_global_norm(gradients, max_norm, scale=optimizer.scale_loss(1.0))
    optimizer.apply(gradients, variables)


def figures(optimizer: Any) -> dict[str, float]:
    """Returns the rate in use, and the lifetime count of steps."""
    return {"learning_rate": learning_rate_of(optimizer), "gradient_steps": max(map(_steps_of, innermost(optimizer)))}


def learning_rate_of(optimizer: Any) -> float:
    """Of several rates it returns the first, which for SAC and TD3 is the policy's."""
    return float(keras.ops.convert_to_numpy(innermost(optimizer)[0].learning_rate))


def set_learning_rate(optimizer: Any, rate: Any) -> None:
    for inner in innermost(optimizer):
        inner.learning_rate = rate


@contextlib.contextmanager
def scaled_rates(optimizer: Any, share: Tensor | None) -> Iterator[None]:
    """Within an update, multiplies the learning rates for as long as the block lasts."""
    rates = [] if share is None else [inner.learning_rate for inner in innermost(optimizer)]
    before = [(rate, keras.ops.copy(rate.value)) for rate in rates if isinstance(rate, keras.Variable)]
    for rate, value in before:
        rate.assign(share * value)
    try:
        yield
    finally:
        for rate, value in before:
            rate.assign(value)


def check_learning_rate_is_free(optimizer: Any) -> None:
    if not all(isinstance(inner.learning_rate, keras.Variable) for inner in innermost(optimizer)):
        raise InputError(
            "The agent's learning_rate cannot apply, since the optimizer has a Keras schedule of its own. "
            "Compile with an optimizer whose learning rate is a number."
        )


def check_backend_runs(optimizer: Any) -> None:
    parts = getattr(optimizer, "parts", {"all": optimizer}).values()
    if not backend.TRACES_TO_TENSORFLOW and any(
        isinstance(each, keras.optimizers.LossScaleOptimizer) for each in parts
    ):
        raise InputError(
            "A LossScaleOptimizer assigns its variables in a way that JAX cannot compile within an update. An agent's "
            "losses are float32 and need no scale, so compile with its inner_optimizer."
        )


def copy_of(optimizer: Any, variables: Sequence[keras.Variable]) -> Any:
    """Returns a new optimizer with the same options, for some of these variables."""
    copy = type(optimizer).from_config(optimizer.get_config())
    exclude_from_decay(copy, variables, undecayed(optimizer, variables))
    return copy


def undecayed(optimizer: Any, variables: Sequence[keras.Variable]) -> list[list[int]]:
    """Returns, for each inner optimizer, the variables that it excludes from weight decay. No config holds them."""
    return [
        [index for index, variable in enumerate(variables) if not is_decayed(inner, variable)]
        for inner in innermost(optimizer)
    ]


def exclude_from_decay(optimizer: Any, variables: Sequence[keras.Variable], excluded: list[list[int]]) -> None:
    """Takes what `undecayed` returned."""
    for inner, indices in zip(innermost(optimizer), excluded, strict=False):
        if indices:
            inner.exclude_from_weight_decay([variables[index] for index in indices])


class Averages:
    """The moving averages of the weights that `use_ema=True` keeps, over one call of `fit`."""

    def __init__(self, optimizer: Any) -> None:
        self._steps_before = {each: _steps_of(each) for each in innermost(optimizer) if each.use_ema and each.built}

    def start(self) -> None:
        """Keras's averages are zeros until the first step, which may come long after the first validation."""
        for optimizer in (each for each in self._steps_before if not _steps_of(each)):
            for average, variable in zip(moving_averages(optimizer), optimized_variables(optimizer), strict=True):
                average.assign(variable.value)

    def finish(self) -> None:
        """Replaces the weights by their averages, as Keras's `fit` does, but only those that have learned."""
        for optimizer, steps in self._steps_before.items():
            if _steps_of(optimizer) != steps:
                optimizer.finalize_variable_values(optimized_variables(optimizer))


def _steps_of(optimizer: Any) -> int:
    return int(keras.ops.convert_to_numpy(optimizer.iterations))


def clip_by_global_norm(gradients: Sequence[Tensor], max_norm: float, *, scale: Tensor = 1.0) -> list[Tensor]:
    """Shrinks all gradients by one factor, so that their joint norm is at most `max_norm` × `scale`."""
    # Small ones are summed as one vector: for them a copy costs less than a kernel each.
    small = [ops.reshape(each, (-1,)) for each in gradients if math.prod(each.shape) <= _SMALL]
    parts = [each for each in gradients if math.prod(each.shape) > _SMALL] + ([ops.concatenate(small)] if small else [])
    # A loss scale grows until the gradients overflow, which their squares would do far sooner.
    norm = ops.sqrt(sum(ops.sum(ops.square(part / scale)) for part in parts))
    factor = max_norm / ops.maximum(norm, max_norm)
    return [gradient * factor for gradient in gradients]
