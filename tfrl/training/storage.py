"""What an agent writes to its `.keras` and weights files, and how it is read back."""

import copy
import inspect
import io
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np

from tfrl.errors import InputError, check_version
from tfrl.files import drafting, staged
from tfrl.networks.custom_objects import custom_objects_of, reduced_with
from tfrl.spaces import Spaces
from tfrl.training import optimizers
from tfrl.training.updating import UpdatingModel

FORMAT_VERSION = 2
_VERSION_1_SETTINGS = {"images": True}
"""How an agent of that version behaved, in settings that its file does not have."""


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
            optimizers.check_learning_rate_is_free(self.optimizer)
            optimizers.set_learning_rate(self.optimizer, self.learning_rate)

    def get_config(self) -> dict[str, Any]:
        settings = keras.saving.serialize_keras_object(self._own_arguments() | self._settings.given)
        return {"format_version": FORMAT_VERSION, "name": self.name, "spaces": self.spaces.to_json(), **settings}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        check_version("The saved agent", config["format_version"], FORMAT_VERSION)
        options = keras.saving.deserialize_keras_object(config)
        if options.pop("format_version") == 1:
            options = _VERSION_1_SETTINGS | options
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
            "undecayed": optimizers.undecayed(self.optimizer, self._learnable_variables()),
            "jit_compile": self._jit_choice,
            "trainable": [layer.trainable for layer in self._flatten_layers()],
        }

    def compile_from_config(self, config: dict[str, Any]) -> None:
        for layer, trainable in zip(self._flatten_layers(), config["trainable"], strict=True):
            if layer.trainable != trainable:  # Parents come first, and pass it down.
                layer.trainable = trainable
        self.compile(keras.saving.deserialize_keras_object(config["optimizer"]), jit_compile=config["jit_compile"])
        optimizers.exclude_from_decay(self.optimizer, self._learnable_variables(), config.get("undecayed", []))

    def __reduce__(self) -> Any:
        hidden = self._own_arguments(), self._settings.given, optimizers.innermost(self.optimizer)
        return reduced_with(custom_objects_of(self, *hidden), super().__reduce__())

    def save_own_variables(self, store: Any) -> None:
        self._build_optimizer()
        for index, variable in enumerate(self._own_variables()):
            store[str(index)] = variable
        store["format_version"] = np.int64(FORMAT_VERSION)
        store["env_steps"] = np.int64(self.env_steps)
        store["env_normalizes"] = np.bool_(self._env_normalizes)
        self._observations.save(store)

    def load_own_variables(self, store: Any) -> None:
        check_version("The saved agent", int(np.array(store["format_version"])), FORMAT_VERSION)
        self._build_optimizer()
        for index, variable in enumerate(self._own_variables()):
            variable.assign(store[str(index)])
        self._set_env_steps(int(np.array(store["env_steps"])))
        self._env_normalizes = "env_normalizes" in set(store.keys()) and bool(np.array(store["env_normalizes"]))
        self._observations.load(store)

    def _own_variables(self) -> list[keras.Variable]:
        """Those that a subclass made with `add_weight`. Keras's own loader allows nothing else beside them."""
        return [*self._trainable_variables, *self._non_trainable_variables]

    def save(self, filepath: str | os.PathLike[str], overwrite: bool = True, **kwargs: Any) -> None:
        """Writes the agent to a `.keras` file, which `tfrl.load` opens. A failure leaves an older file as it was."""
        if not str(filepath).endswith(".keras") and kwargs.get("zipped") is not False:
            raise InputError(f"The path is {filepath}, but must end in .keras. For SavedModel and TFLite use export.")
        self._write(super().save, filepath, overwrite, kwargs, in_memory=kwargs.get("zipped") is not False)

    def save_weights(self, filepath: str | os.PathLike[str], overwrite: bool = True, **kwargs: Any) -> None:
        """Writes weights, statistics, optimizer state and step count to a `.weights.h5` file."""

        def write_whole(path: Any, overwrite: bool, **options: Any) -> None:
            Path(path).write_bytes(self._weights_file(str(path), **options))

        whole = kwargs.get("max_shard_size") is None and _is_ours_to_replace(filepath, overwrite)
        self._write(write_whole if whole else super().save_weights, filepath, overwrite, kwargs, in_memory=whole)

    def _weights_file(self, name: str, **options: Any) -> bytes:
        super().save_weights(buffer := _NamedBuffer(name), **options)
        return buffer.getvalue()

    def _write(
        self, write: Callable[..., None], path: Any, overwrite: bool, options: dict[str, Any], *, in_memory: bool
    ) -> None:
        """Keras writes in place. It is left to itself only where it must ask first, or write a folder or a remote file.

        HDF5 crashes the process when the disk fills up. Unless it writes `in_memory`, the room is tried first.
        """
        if not in_memory and "://" not in str(path):
            with drafting(Path(path).expanduser()) as trial:
                trial.write_bytes(self._weights_file("trial.weights.h5"))
        if _is_ours_to_replace(path, overwrite) and options.get("zipped") is not False:
            with staged(Path(path).expanduser()) as draft:
                write(draft, overwrite, **options)
        else:
            write(path, overwrite, **options)

    def set_weights(self, weights: Sequence[Any]) -> None:
        normalizer, given = self.policy.normalizer, list(weights)
        super().set_weights(given if normalizer is None else normalizer.completed(self.weights, given))

    def load_weights(self, filepath: str | os.PathLike[str], skip_mismatch: bool = False, **kwargs: Any) -> None:
        """Reads what `save_weights` or `save` wrote, but keeps the learning rate. A failure changes nothing."""
        rates = [(variable, variable.numpy()) for variable in self._state() if variable.name == "learning_rate"]
        rewind, env_steps = self._remember_state(), self.env_steps
        before = copy.copy(self._observations), self._env_normalizes
        try:
            super().load_weights(filepath, skip_mismatch, **kwargs)
        except BaseException as error:
            rewind()
            self._set_env_steps(env_steps)
            self._observations, self._env_normalizes = before
            if isinstance(error, FileNotFoundError):
                raise FileNotFoundError(f"{filepath} does not exist. Give a file from save_weights or save.") from None
            if not isinstance(error, Exception):
                raise
            raise InputError(  # HDF5 reports damage with errors of many classes.
                f"{filepath} is damaged, or holds the weights of an agent with other spaces or networks, such as one "
                f"with another setting of images or normalize_observations. Keras said: {error}"
            ) from error
        for variable, rate in rates:
            variable.assign(rate)


class _NamedBuffer(io.BytesIO):
    """Keras writes weights into memory, but first checks the suffix of the name."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name

    def __str__(self) -> str:
        return self._name


def _is_ours_to_replace(path: Any, overwrite: bool) -> bool:
    return "://" not in str(path) and (overwrite or not Path(path).expanduser().exists())
