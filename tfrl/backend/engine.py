"""Running code that changes a model's variables as compiled functions, on any backend."""

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tfrl import backend
from tfrl.backend import Logs, Tensor, modes, optimizers
from tfrl.backend.cache import Cache
from tfrl.backend.private import all_layers, child_layers
from tfrl.backend.variables import learnable_variables
from tfrl.core import InputError
from tfrl.settings import Settings

MOST_BYTES_A_CALL = 2**25
"""The limit on the minibatches that the host gathers for one compiled call."""
_RATE_SHARE = "rate share"


def mean_logs(logs: Logs) -> Logs:
    return {name: ops.mean(ops.cast(value, "float32")) for name, value in logs.items()}


class SelfTrainedLayer(keras.layers.Layer):
    """A layer that learns from a loss of its own, with the optimizer in its `optimizer` attribute."""

    optimizer: keras.optimizers.Optimizer


class Engine:
    """Trains one Keras model, with that model's `optimizer`, `run_eagerly` and `jit_compile`.

    Args:
        model: Owns every variable that an update may read or assign.
        settings: Gives `max_grad_norm`, `training_mode` and the schedules, whose values are inputs of each call.

    Attributes:
        jit_choice: What `compile` was given as `jit_compile`.
        in_inference: The parts of the model that stay in inference mode while they learn.
    """

    def __init__(self, model: keras.Model, settings: Settings) -> None:
        self._model, self._settings = model, settings
        self.jit_choice: bool | str = "auto"
        self.in_inference: Sequence[Any] = ()
        self._compiled = Cache()

    def reset(self, jit_choice: bool | str, *, run_eagerly: bool) -> bool | str:
        """Forgets what was compiled, and returns the `jit_compile` that the model should use from now on."""
        self.jit_choice = jit_choice
        self.forget_compiled()
        if jit_choice != "auto":
            return jit_choice
        return not run_eagerly and self.may_use_xla and backend.suits_loop(all_layers(self._model))

    def forget_compiled(self) -> None:
        """Settings that are not schedules are constants of the compiled functions, so a change needs this."""
        self._compiled = Cache()

    @property
    def may_use_xla(self) -> bool:
        return bool(self.jit_choice) and all(layer.supports_jit for layer in all_layers(self._model))

    def minibatches_per_call(self, wanted: int, bytes_each: int) -> int:
        """Returns how many minibatches from the host one compiled call should take."""
        loops = self._compiled.get("loops", lambda: backend.suits_loop(all_layers(self._model)))
        return max(1, min(wanted, MOST_BYTES_A_CALL // bytes_each)) if loops else 1

    def once(self, key: Hashable, function: Callable[[], None]) -> None:
        """Calls a function, unless it has been called under this key since the model was last compiled."""
        self._compiled.get((key, self._model.run_eagerly, self._model.jit_compile), function)

    def run(
        self, update: Callable[..., Any], *arrays: Any, rate_share: float = 1.0
    ) -> tuple[dict[str, float], list[np.ndarray]]:
        """Calls a method as a compiled function, with the schedules at their current values.

        The method takes nests of arrays, and returns a tuple: scalar logs, then any tensors. `rate_share`
        multiplies the learning rate within the call, and leaves the optimizer's own as it is.
        """
        model, scheduled = self._model, self._settings.scheduled()
        if "learning_rate" in scheduled:
            optimizers.set_learning_rate(model.optimizer, scheduled["learning_rate"])
        if self._settings.value("final_decay") is not False:
            scheduled[_RATE_SHARE] = np.array(rate_share, "float32")
        trainable = tuple(variable.trainable for variable in self._compiled.get("state", self.state))
        key = update, model.run_eagerly, model.jit_compile, trainable
        names, function = self._compiled.get(key, lambda: self._compile(update))
        logs, *results = function(scheduled, *arrays)
        return dict(zip(names, logs[1:].tolist(), strict=True)), results

    def standalone(self, update: Callable[..., Any]) -> Callable[..., Any]:
        """Returns what `run` compiles, as a function of `rate_share` and the arrays. Schedules keep their values."""
        if "learning_rate" in (scheduled := self._settings.scheduled()):
            optimizers.set_learning_rate(self._model.optimizer, scheduled["learning_rate"])

        def function(rate_share: Tensor, *tensors: Any) -> Any:
            with optimizers.scaled_rates(self._model.optimizer, rate_share):
                return update(*tensors)

        return function

    def _compile(self, update: Callable[..., Any]) -> tuple[list[str], backend.HostFunction]:
        """Returns the compiled function, and a list that gets the names of its logs when it is traced."""
        names: list[str] = []

        def flat(scheduled: dict[str, Tensor], *tensors: Any) -> list[Tensor]:
            scaling = optimizers.scaled_rates(self._model.optimizer, scheduled.get(_RATE_SHARE))
            with self._settings.standing_in(scheduled), scaling:
                logs, *results = update(*tensors)
            names[:] = logs
            return [ops.stack([0.0, *logs.values()]), *results]  # Each array that a call returns costs time.

        if self._model.run_eagerly:
            return names, backend.eager(flat)
        return names, backend.compiled(flat, self.state(), jit=self._model.jit_compile)

    def repeat(
        self,
        step: Callable[[Tensor], Logs],
        count: Tensor,
        most: int,
        *,
        until: Callable[[Logs], Tensor] = lambda _: False,
        per_row: Callable[[Logs], Tensor] | None = None,
    ) -> tuple[Logs, Tensor | None]:
        """Within an update, runs `step(index)` `count` times, or `until(logs)` is true.

        Args:
            step: Returns logs, with `loss` among them.
            count: At most `most`, which is known when the update compiles.
            per_row: Picks a vector from each step's logs, before those are averaged.

        Returns:
            The means of the logs, and with `per_row` a tensor that has `most` of those vectors.
        """

        def body(index: Tensor) -> tuple[Logs, Tensor, list[Tensor]]:
            logs = step(index)
            if not isinstance(logs, dict) or "loss" not in logs:
                raise InputError("train_step must return a dict of logs with 'loss' in it, as self.minimize does.")
            rows, logs = [] if per_row is None else [ops.cast(per_row(logs), "float32")], mean_logs(logs)
            return logs, ops.convert_to_tensor(until(logs)), rows

        if most == 1:
            logs, _, rows = body(0)
            return logs, rows[0][None] if rows else None
        loop = backend.repeat_eagerly if self._model.run_eagerly else backend.repeat
        logs, rows = loop(body, count, most, self.state())
        return logs, rows[0] if rows else None

    def when(self, condition: Tensor, step: Callable[[], Any]) -> None:
        if not self._model.run_eagerly:
            backend.when(condition, step, self.state())
        elif condition:
            step()

    def minimize(self, loss_fn: Callable[[], Any], variables: list[keras.Variable], optimizer: Any) -> Logs:
        """Differentiates a loss with its regularizers, clips the gradients, and takes one step of the optimizer."""

        def objective() -> tuple[Tensor, Logs]:
            in_training = variables if self._settings.value("training_mode") else ()
            with modes.learning(in_training, self.in_inference) as penalties:
                result = loss_fn()
            loss, logs = result if isinstance(result, tuple) else (result, {})
            if shape := tuple(ops.convert_to_tensor(loss).shape):
                raise InputError(f"The loss has shape {shape}, but must be one number. Take ops.mean of each term.")
            penalties += [each.regularizer(each.value) for each in variables if each.regularizer is not None]
            for penalty in penalties:
                loss = loss + ops.cast(ops.sum(penalty), "float32")
            return optimizer.scale_loss(loss), {"loss": loss, **logs}

        gradients, logs = backend.gradients(objective, variables, self.state())

        def apply(gradients: list[Tensor]) -> None:
            optimizers.apply_gradients(optimizer, gradients, variables, self._settings.value("max_grad_norm"))

        # Where the networks do without XLA, it still turns the optimizer's many passes over the weights into one.
        fuses_optimizer = self.jit_choice == "auto" and not (self._model.jit_compile or self._model.run_eagerly)
        (backend.fused(apply) if fuses_optimizer else apply)(gradients)
        return logs

    def state(self) -> list[keras.Variable]:
        """Returns every variable that an update may read or assign."""
        self.build_optimizers()
        model = self._model
        owners = [model, model.optimizer, *(layer.optimizer for layer in self._self_trained())]
        return [*(variable for owner in owners for variable in owner.variables), *model.metrics_variables]

    def learnable_variables(self) -> list[keras.Variable]:
        """Returns those of the model's own optimizer."""
        apart = {id(variable) for layer in self._self_trained() for variable in learnable_variables(layer)}
        return [variable for variable in learnable_variables(self._model) if id(variable) not in apart]

    def build_optimizers(self) -> None:
        """This is left until it is needed, since a subclass may add layers after the constructor."""
        if not self._model.optimizer.built:
            self._model.optimizer.build(self.learnable_variables())
        for layer in (each for each in self._self_trained() if not each.optimizer.built):
            if unbuilt := [child.name for child in child_layers(layer) if not child.built]:
                raise InputError(f"{type(layer).__name__} has unbuilt layers: {unbuilt}. Build them in build_networks.")
            layer.optimizer.build(learnable_variables(layer))

    def _self_trained(self) -> list[SelfTrainedLayer]:
        return [layer for layer in child_layers(self._model) if isinstance(layer, SelfTrainedLayer)]

    def snapshot(self) -> Callable[[], None]:
        """Returns a function that gives every variable its present value again."""
        values = [(variable, variable.numpy()) for variable in self.state()]

        def restore() -> None:
            for variable, value in values:
                variable.assign(value)

        return restore

    @contextlib.contextmanager
    def changing_nothing(self) -> Iterator[None]:
        """Whatever runs within this leaves the weights and the optimizers as they were."""
        restore = self.snapshot()
        try:
            yield
        finally:
            restore()
