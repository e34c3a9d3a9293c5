"""The Keras half of an agent: its settings, its optimizer, and how they are saved."""

import copy
import inspect
import os
import secrets
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from tfrl import backend
from tfrl.backend import Logs, Tensor
from tfrl.envs.opening import EnvSource, spaces_of
from tfrl.errors import InputError, check_version
from tfrl.files import staged
from tfrl.ops import clip_by_global_norm
from tfrl.spaces import Spaces
from tfrl.training.sample import ObservationSample
from tfrl.training.settings import Setting, Settings, declared_settings

FORMAT_VERSION = 1


class Compiled:
    """Compiled functions by key. Keras and TensorFlow would track a plain dict as part of the model."""

    def __init__(self) -> None:
        self._functions: dict[Any, Any] = {}

    def get(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self._functions:
            self._functions[key] = make()
        return self._functions[key]


class AgentModel(keras.Model):
    """What `tfrl.Agent` needs from Keras, apart from acting and the training loop."""

    seed = Setting(None, "Seeds weights, exploration, shuffling and env resets. None draws one.", kind=int, minimum=0)
    learning_rate = Setting(3e-4, "Of the default optimizer, or of one given by name.", minimum=0, schedule=True)
    max_grad_norm = Setting(0.5, "Limits the joint norm of the gradients, with any optimizer.", above=0, optional=True)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Shows the settings in `help` and in notebooks."""
        super().__init_subclass__(**kwargs)
        parameters = [*inspect.signature(cls.__init__).parameters.values()][1:]
        named = {parameter.name: parameter for parameter in parameters if parameter.kind is not parameter.VAR_KEYWORD}
        for name, setting in declared_settings(cls).items():
            named.setdefault(name, inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=setting.default))
        cls.__signature__ = inspect.Signature([*named.values()])

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """Keeps what a subclass's constructor was given under names of its own, for `get_config`."""
        agent = super().__new__(cls)
        signature = inspect.signature(cls.__init__)
        own = [
            name
            for name, parameter in [*signature.parameters.items()][2:]
            if name != "name" and parameter.kind is not parameter.VAR_KEYWORD
        ]
        given = dict(zip([*signature.parameters][1:], args, strict=False)) | kwargs
        arguments = {name: given[name] for name in own if name in given}
        agent._own_arguments = arguments.copy  # A function, which Keras does not track.
        return agent

    def __init__(self, env: EnvSource | Spaces, *, name: str | None = None, **settings: Any) -> None:
        super().__init__(name=name or type(self).__name__.lower(), autocast=False)
        self._settings = Settings(type(self), settings)
        self._draw_missing_seed()
        self.spaces = spaces_of(env)
        self.env_steps = 0
        """The env steps learned from in the agent's lifetime. A Python int, which callbacks do not rewind."""
        self._observations = ObservationSample(self.spaces)

    def compile(
        self, optimizer: Any = None, *, run_eagerly: bool = False, jit_compile: bool | str = "auto", **unused: Any
    ) -> None:
        """Chooses the optimizer and how updates run. Optional: a new agent is compiled with Adam.

        Args:
            optimizer: A Keras optimizer, which keeps its own learning rate unless the agent's is a schedule, or the
                name of one, which gets the agent's.
            run_eagerly: Runs `prepare` and `train_step` as plain Python, for a debugger.
            jit_compile: Whether TensorFlow uses XLA. By default it does, but not for convolutions on a CPU.
        """
        if unused:
            raise InputError(
                f"An agent's compile takes optimizer, run_eagerly and jit_compile, not {', '.join(unused)}. "
                "To change the loss or log more figures, override compute_loss."
            )
        if optimizer is None:
            optimizer = keras.optimizers.Adam(self.learning_rate, epsilon=1e-5)
        elif isinstance(optimizer, str):
            optimizer = keras.optimizers.get(optimizer)
            optimizer.learning_rate = self.learning_rate
        self._jit_choice = jit_compile
        if jit_compile == "auto":
            jit_compile = not run_eagerly and backend.suits_xla(self._flatten_layers())
        super().compile(optimizer, run_eagerly=run_eagerly, jit_compile=jit_compile)
        self._updates = Compiled()

    def minimize(self, loss_fn: Callable[[], Any], variables: list[keras.Variable] | None = None) -> Logs:
        """Takes one optimizer step, with clipped gradients, on any backend.

        Args:
            loss_fn: Returns the loss, or the loss and a dict of logs. The variables' regularizers are added to it.
            variables: Those to change. By default, all trainable ones.

        Returns:
            The logs, with `loss` among them.
        """
        variables = self.trainable_variables if variables is None else list(variables)

        def objective() -> tuple[Tensor, Logs]:
            result = loss_fn()
            loss, logs = result if isinstance(result, tuple) else (result, {})
            for variable in variables:
                if variable.regularizer is not None:
                    loss = loss + variable.regularizer(variable.value)
            return self.optimizer.scale_loss(loss), {"loss": loss, **logs}

        gradients, logs = backend.gradients(objective, variables, self._state())
        if self.max_grad_norm is not None:
            scale = self.optimizer.scale_loss(1.0)
            gradients = clip_by_global_norm(gradients, self.max_grad_norm * scale)
        self.optimizer.apply(gradients, variables)
        return logs

    def _state(self) -> list[keras.Variable]:
        """Every variable that an update may read or assign."""
        self._build_optimizer()
        return [*self.variables, *self.optimizer.variables, *self.metrics_variables]

    def _build_optimizer(self) -> None:
        """Not done by the constructor, since a subclass may add layers after it."""
        if not self.optimizer.built:
            self.optimizer.build(self._learnable_variables())

    def _learnable_variables(self) -> list[keras.Variable]:
        """Frozen ones too, so that freezing and thawing layers never changes what the optimizer saves."""
        return [variable for layer in self._flatten_layers() for variable in layer._trainable_variables]

    def _run_update(self, update: Callable[..., Any], *arrays: Any) -> Any:
        """Calls one of the agent's methods as a compiled function, with the schedules at their current values."""
        scheduled = self._settings.scheduled(self.env_steps)
        if "learning_rate" in scheduled:
            self.optimizer.learning_rate = scheduled["learning_rate"]

        def with_schedules(scheduled: dict[str, Tensor], *tensors: Any) -> Any:
            self._settings.traced = scheduled
            try:
                return update(*tensors)
            finally:
                self._settings.traced = {}

        def make() -> Callable[..., Any]:
            return backend.compiled(with_schedules, self._state(), jit=self.jit_compile)

        if self.run_eagerly:
            return with_schedules(*keras.tree.map_structure(ops.convert_to_tensor, (scheduled, *arrays)))
        key = update.__name__, self.jit_compile, *map(id, self.trainable_variables)
        return self._updates.get(key, make)(scheduled, *arrays)

    def _draw_missing_seed(self) -> None:
        if self.seed is None:
            self._settings.update({"seed": secrets.randbits(31)})

    def _override(self, settings: Mapping[str, Any]) -> None:
        """Changes the settings of an agent that has just been loaded."""
        self._settings.update(settings)
        self._draw_missing_seed()
        for name in settings:
            if self._settings.declared[name].fixed:
                raise InputError(f"{name} shapes the saved weights and cannot be changed. Make a new agent with it.")
        if "learning_rate" in settings:
            self._check_learning_rate_is_free()
            self.optimizer.learning_rate = self.learning_rate

    def _check_learning_rate_is_free(self) -> None:
        if not isinstance(self.optimizer.get_config()["learning_rate"], float):
            raise InputError(
                "The agent's learning_rate cannot apply, since the optimizer has a Keras schedule of its own. "
                "Compile with an optimizer whose learning rate is a number."
            )

    def get_config(self) -> dict[str, Any]:
        settings = keras.saving.serialize_keras_object(self._own_arguments() | self._settings.given)
        return {"format_version": FORMAT_VERSION, "name": self.name, "spaces": self.spaces.to_json(), **settings}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        check_version("The saved agent", config["format_version"], FORMAT_VERSION)
        options = keras.saving.deserialize_keras_object(config)
        del options["format_version"]
        return cls(Spaces.from_json(options.pop("spaces")), **options)

    def get_compile_config(self) -> dict[str, Any]:
        return {
            "optimizer": keras.saving.serialize_keras_object(self.optimizer),
            "jit_compile": self._jit_choice,
            "trainable": [layer.trainable for layer in self._flatten_layers()],
        }

    def compile_from_config(self, config: dict[str, Any]) -> None:
        for layer, trainable in zip(self._flatten_layers(), config["trainable"], strict=True):
            if layer.trainable != trainable:  # Parents come first, and pass it down.
                layer.trainable = trainable
        self.compile(keras.saving.deserialize_keras_object(config["optimizer"]), jit_compile=config["jit_compile"])

    def save_own_variables(self, store: Any) -> None:
        self._build_optimizer()
        for index, variable in enumerate(self._own_variables()):
            store[str(index)] = variable
        store["format_version"] = np.int64(FORMAT_VERSION)
        store["env_steps"] = np.int64(self.env_steps)
        self._observations.save(store)

    def load_own_variables(self, store: Any) -> None:
        check_version("The saved agent", int(np.array(store["format_version"])), FORMAT_VERSION)
        self._build_optimizer()
        for index, variable in enumerate(self._own_variables()):
            variable.assign(store[str(index)])
        self.env_steps = int(np.array(store["env_steps"]))
        self._observations.load(store)

    def _own_variables(self) -> list[keras.Variable]:
        """Those that a subclass made with `add_weight`. Keras's own loader allows nothing else beside them."""
        return [*self._trainable_variables, *self._non_trainable_variables]

    def save(self, filepath: str | os.PathLike[str], overwrite: bool = True, **kwargs: Any) -> None:
        """Writes the agent to a `.keras` file, which `tfrl.load` opens. A failure leaves an older file as it was."""
        if not str(filepath).endswith(".keras") and kwargs.get("zipped") is not False:
            raise InputError(f"The path is {filepath}, but must end in .keras. For SavedModel and TFLite use export.")
        _write_safely(super().save, filepath, overwrite, kwargs)

    def save_weights(self, filepath: str | os.PathLike[str], overwrite: bool = True, **kwargs: Any) -> None:
        """Writes weights, statistics, optimizer state and step count to a `.weights.h5` file."""
        _write_safely(super().save_weights, filepath, overwrite, kwargs)

    def load_weights(self, filepath: str | os.PathLike[str], skip_mismatch: bool = False, **kwargs: Any) -> None:
        """Reads what `save_weights` or `save` wrote, but keeps the learning rate. A failure changes nothing."""
        state = self._state()
        rates = [(variable, variable.numpy()) for variable in state if variable.name == "learning_rate"]
        before = [variable.numpy() for variable in state], self.env_steps, copy.copy(self._observations)
        try:
            super().load_weights(filepath, skip_mismatch, **kwargs)
        except FileNotFoundError:
            raise FileNotFoundError(f"{filepath} does not exist. Give a file from save_weights or save.") from None
        except (OSError, ValueError, zipfile.BadZipFile) as error:
            values, self.env_steps, self._observations = before
            for variable, value in zip(state, values, strict=True):
                variable.assign(value)
            raise InputError(
                f"{filepath} is damaged, or holds the weights of an agent with other spaces or networks. "
                f"Keras said: {error}"
            ) from error
        for variable, rate in rates:
            variable.assign(rate)


def _write_safely(write: Callable[..., None], path: Any, overwrite: bool, options: dict[str, Any]) -> None:
    """Keras writes in place. It is left to itself only where it must ask first, or write a folder or a remote file."""
    if not overwrite or "://" in str(path) or options.get("zipped") is False:
        write(path, overwrite, **options)
    else:
        with staged(Path(path).expanduser()) as draft:
            write(draft, **options)
