"""An agent's optimizer, and its compiled updates."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from tfrl import backend
from tfrl.backend import Logs, Tensor
from tfrl.errors import InputError
from tfrl.networks.variables import learnable_variables
from tfrl.rewards import RewardModel
from tfrl.training import optimizers
from tfrl.training.model import AgentModel
from tfrl.training.settings import Setting


def means(logs: Logs) -> Logs:
    return {name: ops.mean(ops.cast(value, "float32")) for name, value in logs.items()}


def pooled(logs: list[dict[str, float]], counts: list[int]) -> dict[str, float]:
    """Returns the means over several calls, each of which gave the means of so many minibatches."""
    return {
        name: sum(each[name] * count for each, count in zip(logs, counts, strict=True)) / sum(counts)
        for name in logs[0]
    }


class Compiled:
    """Compiled functions by key. Keras and TensorFlow would track a plain dict as part of the model."""

    def __init__(self) -> None:
        self._functions: dict[Any, Any] = {}

    def get(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self._functions:
            self._functions[key] = make()
        return self._functions[key]


class UpdatingModel(AgentModel):
    """Runs methods that change variables as compiled functions, on any backend."""

    learning_rate = Setting(3e-4, "Of the default optimizer, or of one given by name.", minimum=0, schedule=True)
    max_grad_norm = Setting(0.5, "Limits the joint norm of the gradients, with any optimizer.", above=0, optional=True)

    def compile(
        self, optimizer: Any = None, *, run_eagerly: bool = False, jit_compile: bool | str = "auto", **unused: Any
    ) -> None:
        """Chooses the optimizer and how updates run. Optional: a new agent is compiled with Adam.

        Args:
            optimizer: A Keras optimizer, which keeps its own learning rate unless the agent's is a schedule, or the
                name of one, which gets the agent's. SAC and TD3 also take a dict with one for each part.
            run_eagerly: Runs `prepare` and `train_step` as plain Python, for a debugger.
            jit_compile: Whether TensorFlow uses XLA. By default it does, but not to learn convolutions on a CPU.
        """
        if unused:
            raise InputError(
                f"An agent's compile takes optimizer, run_eagerly and jit_compile, not {', '.join(unused)}. "
                "To change the loss or log more figures, override compute_loss."
            )
        self._jit_choice = jit_compile
        if jit_compile == "auto":
            jit_compile = not run_eagerly and self._may_use_xla and backend.suits_loop(self._flatten_layers())
        super().compile(self._make_optimizer(optimizer), run_eagerly=run_eagerly, jit_compile=jit_compile)
        self._updates = Compiled()

    @property
    def _may_use_xla(self) -> bool:
        return bool(self._jit_choice) and all(layer.supports_jit for layer in self._flatten_layers())

    def _make_optimizer(self, given: Any) -> Any:
        if given is None:
            return keras.optimizers.Adam(self.learning_rate, epsilon=1e-5)
        if isinstance(given, str):
            given = keras.optimizers.get(given)
            optimizers.set_learning_rate(given, self.learning_rate)
        if not isinstance(given, keras.optimizers.Optimizer):
            raise InputError(f"optimizer is {given!r}, but must be one Keras optimizer, or the name of one.")
        return given

    def when(self, condition: Tensor, step: Callable[[], Any]) -> None:
        """Within `train_step`, runs `step`, which may call `minimize`, only if a scalar tensor is true."""
        if not self.run_eagerly:
            backend.when(condition, step, self._state())
        elif condition:
            step()

    def minimize(self, loss_fn: Callable[[], Any], variables: list[keras.Variable] | None = None) -> Logs:
        """Takes one optimizer step, with clipped gradients, on any backend.

        Args:
            loss_fn: Returns the loss, or the loss and a dict of logs. The variables' regularizers are added to it.
            variables: Those to change. By default, all trainable ones but a reward model's.

        Returns:
            The logs, with `loss` among them.
        """
        if variables is None:
            variables = [variable for variable in self._learnable_variables() if variable.trainable]
        return self._minimize(loss_fn, list(variables), self.optimizer)

    def _minimize(self, loss_fn: Callable[[], Any], variables: list[keras.Variable], optimizer: Any) -> Logs:
        def objective() -> tuple[Tensor, Logs]:
            result = loss_fn()
            loss, logs = result if isinstance(result, tuple) else (result, {})
            if shape := tuple(ops.convert_to_tensor(loss).shape):
                raise InputError(f"The loss has shape {shape}, but must be one number. Take ops.mean of each term.")
            for variable in variables:
                if variable.regularizer is not None:
                    loss = loss + variable.regularizer(variable.value)
            return optimizer.scale_loss(loss), {"loss": loss, **logs}

        gradients, logs = backend.gradients(objective, variables, self._state())

        def apply(gradients: list[Tensor]) -> None:
            optimizers.apply_gradients(optimizer, gradients, variables, self.max_grad_norm)

        # Where the networks do without XLA, it still turns the optimizer's many passes over the weights into one.
        alone = self._jit_choice == "auto" and not (self.jit_compile or self.run_eagerly)
        (backend.fused(apply) if alone else apply)(gradients)
        return logs

    def _state(self) -> list[keras.Variable]:
        """Every variable that an update may read or assign."""
        self._build_optimizer()
        owners = [self, self.optimizer, *(model.optimizer for model in self._reward_models())]
        return [*(variable for owner in owners for variable in owner.variables), *self.metrics_variables]

    def _reward_models(self) -> list[RewardModel]:
        """Those learn by themselves, each with an optimizer of its own."""
        return [layer for layer in self._layers if isinstance(layer, RewardModel)]

    def _build_optimizer(self) -> None:
        """Not done by the constructor, since a subclass may add layers after it."""
        if not self.optimizer.built:
            self.optimizer.build(self._learnable_variables())
        for model in self._reward_models():
            model._build_optimizer()

    def _learnable_variables(self) -> list[keras.Variable]:
        """Those of the agent's own optimizer."""
        apart = {id(variable) for model in self._reward_models() for variable in learnable_variables(model)}
        return [variable for variable in learnable_variables(self) if id(variable) not in apart]

    def _run_update(self, update: Callable[..., Any], *arrays: Any) -> tuple[dict[str, float], list[np.ndarray]]:
        """Calls one of the agent's methods as a compiled function, with the schedules at their current values.

        The method takes nests of arrays, and returns a tuple: scalar logs, then any tensors.
        """
        scheduled = self._settings.scheduled(self.env_steps)
        if "learning_rate" in scheduled:
            optimizers.set_learning_rate(self.optimizer, scheduled["learning_rate"])

        def make() -> tuple[list[str], backend.HostFunction]:
            names: list[str] = []

            def flat(scheduled: dict[str, Tensor], *tensors: Any) -> list[Tensor]:
                self._settings.traced = scheduled
                try:
                    logs, *results = update(*tensors)
                finally:
                    self._settings.traced = {}
                names[:] = logs
                return [ops.stack([0.0, *logs.values()]), *results]  # Each array that a call returns costs time.

            if self.run_eagerly:
                return names, backend.eager(flat)
            return names, backend.compiled(flat, self._state(), jit=self.jit_compile)

        trainable = tuple(variable.trainable for variable in self._updates.get("state", self._state))
        names, run = self._updates.get((update.__name__, self.run_eagerly, self.jit_compile, trainable), make)
        logs, *results = run(scheduled, *arrays)
        return dict(zip(names, logs[1:].tolist(), strict=True)), results

    def _repeat(
        self,
        step: Callable[[Tensor], Logs],
        count: Tensor,
        most: int,
        until: Callable[[Logs], Tensor] = lambda _: False,
    ) -> Logs:
        """Within an update, runs `step(index)` `count` times or `until(logs)`, and returns the means of its logs."""

        def body(index: Tensor) -> tuple[Logs, Tensor]:
            logs = step(index)
            if not isinstance(logs, dict) or "loss" not in logs:
                raise InputError("train_step must return a dict of logs with 'loss' in it, as self.minimize does.")
            logs = means(logs)
            return logs, ops.convert_to_tensor(until(logs))

        if most == 1:
            return body(0)[0]
        return (backend.repeat_eagerly if self.run_eagerly else backend.repeat)(body, count, self._state())

    def _remember_state(self) -> Callable[[], None]:
        """Returns a function that gives every variable its present value again."""
        values = [(variable, variable.numpy()) for variable in self._state()]

        def rewind() -> None:
            for variable, value in values:
                variable.assign(value)

        return rewind

    @contextlib.contextmanager
    def _rewinding(self) -> Iterator[None]:
        rewind = self._remember_state()
        try:
            yield
        finally:
            rewind()
