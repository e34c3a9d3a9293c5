"""What an agent writes to its `.keras` and weights files, and how it is read back."""

import copy
import inspect
import os
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np

from tfrl.errors import InputError, check_version
from tfrl.files import staged
from tfrl.spaces import Spaces
from tfrl.training.updating import UpdatingModel

FORMAT_VERSION = 1


class StoredModel(UpdatingModel):
    """Adds the settings, the step count and the kept observations to what Keras saves."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """Keeps what a subclass's constructor was given under names of its own, for `get_config`."""
        agent = super().__new__(cls)
        signature = inspect.signature(cls.__init__)
        own = [
            name
            for name, parameter in [*signature.parameters.items()][2:]
            if name not in ("name", "policy") and parameter.kind is not parameter.VAR_KEYWORD
        ]
        given = dict(zip([*signature.parameters][1:], args, strict=False)) | kwargs
        arguments = {name: given[name] for name in own if name in given}
        agent._own_arguments = arguments.copy  # A function, which Keras does not track.
        return agent

    def _override(self, settings: Mapping[str, Any]) -> None:
        """Changes the settings of an agent that has just been loaded."""
        self._settings.update(settings)
        self._draw_missing_seed()
        self._follow_schedules()
        for name in settings:
            if self._settings.declared[name].fixed:
                raise InputError(f"{name} shapes the saved weights and cannot be changed. Make a new agent with it.")
        if "learning_rate" in settings:
            self._check_learning_rate_is_free()
            self.optimizer.learning_rate = self.learning_rate

    def get_config(self) -> dict[str, Any]:
        settings = keras.saving.serialize_keras_object(self._own_arguments() | self._settings.given)
        return {"format_version": FORMAT_VERSION, "name": self.name, "spaces": self.spaces.to_json(), **settings}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        check_version("The saved agent", config["format_version"], FORMAT_VERSION)
        options = keras.saving.deserialize_keras_object(config)
        del options["format_version"]
        try:
            return cls(Spaces.from_json(options.pop("spaces")), **options)
        except InputError as error:
            raise InputError(
                f"The saved settings do not suit {cls.__name__}: {error} "
                "If the class has changed since, make a new agent and give the file to its load_weights."
            ) from error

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
        self._set_env_steps(int(np.array(store["env_steps"])))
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
        rates = [(variable, variable.numpy()) for variable in self._state() if variable.name == "learning_rate"]
        rewind, env_steps, observations = self._remember_state(), self.env_steps, copy.copy(self._observations)
        try:
            super().load_weights(filepath, skip_mismatch, **kwargs)
        except FileNotFoundError:
            raise FileNotFoundError(f"{filepath} does not exist. Give a file from save_weights or save.") from None
        except (OSError, ValueError, zipfile.BadZipFile) as error:
            rewind()
            self._set_env_steps(env_steps)
            self._observations = observations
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
