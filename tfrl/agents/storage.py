"""What an agent's Keras files hold, and how they are written so that a failure loses nothing."""

import contextlib
import io
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import keras
import numpy as np

import tfrl
from tfrl.agents.metadata import Metadata
from tfrl.backend import optimizers
from tfrl.backend.private import all_layers, own_variables
from tfrl.core import InputError, Spaces, check_version, migrations
from tfrl.core.files import drafting, staged
from tfrl.core.migrations import AGENT_VERSION
from tfrl.networks.normalizers import RewardUnit
from tfrl.networks.serialization import custom_objects_of

if TYPE_CHECKING:
    from tfrl.agents.agent import Agent

_Agent = TypeVar("_Agent", bound="Agent")


def constructor_keywords(agent: "Agent") -> dict[str, Any]:
    """Returns the keywords with which an agent's class makes the same agent again."""
    return {"name": agent.name} | agent.own_arguments.value | agent.setting_values.given


def custom_objects(agent: "Agent") -> dict[str, Any]:
    """Returns the user's own classes and functions that Keras needs to open this agent's file."""
    return custom_objects_of(agent, constructor_keywords(agent), optimizers.innermost(agent.optimizer))


def get_config(agent: "Agent") -> dict[str, Any]:
    spaces = agent.spaces.extended_to(agent.env_spaces)  # Demonstrations may have given the policy's their words.
    about = {"format_version": AGENT_VERSION, "tfrl": tfrl.__version__, "spaces": spaces.to_json()}
    return about | keras.saving.serialize_keras_object(constructor_keywords(agent))


def from_config(cls: type[_Agent], config: dict[str, Any]) -> _Agent:
    check_version("The saved agent", config["format_version"], AGENT_VERSION)
    options = keras.saving.deserialize_keras_object(config)
    version, spaces = options.pop("format_version"), options.pop("spaces")
    options.pop("tfrl", None)
    options = migrations.agent_defaults(cls, version) | options
    try:
        return cls(Spaces.from_json(spaces), **options)
    except InputError as error:
        raise InputError(
            f"The saved settings do not suit {cls.__name__}: {error} "
            "If the class has changed since, make a new agent and give the file to its load_weights."
        ) from error


def get_compile_config(agent: "Agent") -> dict[str, Any]:
    return {
        "optimizer": keras.saving.serialize_keras_object(agent.optimizer),
        "undecayed": optimizers.undecayed(agent.optimizer, agent.engine.learnable_variables()),
        "jit_compile": agent.engine.jit_choice,
        "has_own_rate": agent.has_own_rate,
        "trainable": [layer.trainable for layer in _freezable_layers(agent)],
    }


def compile_from_config(agent: "Agent", config: dict[str, Any]) -> None:
    config = migrations.compile_config(config)
    for layer, trainable in zip(_freezable_layers(agent), config["trainable"], strict=True):
        if layer.trainable != trainable:  # Parents come first, and pass it down.
            layer.trainable = trainable
    agent.compile(keras.saving.deserialize_keras_object(config["optimizer"]), jit_compile=config["jit_compile"])
    optimizers.exclude_from_decay(agent.optimizer, agent.engine.learnable_variables(), config["undecayed"])
    agent.has_own_rate = config["has_own_rate"]


def _freezable_layers(agent: "Agent") -> list[keras.Layer]:
    """Returns the layers whose `trainable` a file lists. The unit of the rewards has nothing to freeze."""
    return [layer for layer in all_layers(agent) if not isinstance(layer, RewardUnit)]


def get_state(agent: "Agent") -> dict[str, np.ndarray]:
    """Returns all that an agent has learned outside its variables, by the names that it has in a file."""
    state = {
        "env_steps": np.array(agent.env_steps, "int64"),
        "env_normalizes": np.array(agent.env_normalizes),
        "reward_limit": np.array(agent.reward_glitch_limit.state),
        "blank_checksum": np.array(agent.blank_checksum, "int64"),
    }
    agent.observation_sample.save(state)
    return state


def set_state(agent: "Agent", state: Mapping[str, np.ndarray]) -> None:
    """Gives an agent what `get_state` returned."""
    agent.set_env_steps(int(state["env_steps"]))
    agent.env_normalizes = bool(state["env_normalizes"])
    agent.reward_glitch_limit.restore(state["reward_limit"].tolist())
    agent.blank_checksum = state["blank_checksum"].tolist()
    agent.observation_sample.load(state)


@contextlib.contextmanager
def undone_by_failure(agent: "Agent") -> Iterator[None]:
    """Gives an agent its variables, state and settings back if the block raises."""
    restore_variables, state, settings = agent.engine.snapshot(), get_state(agent), dict(agent.setting_values.given)
    try:
        yield
    except BaseException:
        restore_variables()
        agent.setting_values.update(settings)
        set_state(agent, state)
        raise


def save_own_variables(agent: "Agent", store: Any) -> None:
    agent.engine.build_optimizers()
    for name, value in (_own_variables(agent) | get_state(agent) | Metadata.of(agent).to_arrays()).items():
        store[name] = value


def load_own_variables(agent: "Agent", store: Any) -> None:
    saved = {name: np.array(store[name]) for name in store.keys()}  # noqa: SIM118
    check_version("The saved agent", int(saved["format_version"]), AGENT_VERSION)
    saved = migrations.agent_state(saved, agent.blank_checksum)
    agent.read_metadata = Metadata.from_arrays(saved)
    agent.engine.build_optimizers()
    for name, variable in _own_variables(agent).items():
        variable.assign(saved[name])
    set_state(agent, saved)


def _own_variables(agent: "Agent") -> dict[str, Any]:
    """Returns the variables that a subclass made with `add_weight`, by their names in a file."""
    variables = [*own_variables(agent, learned=True), *own_variables(agent, learned=False)]
    return {str(index): variable for index, variable in enumerate(variables)}


def save(model: keras.Model, path: Any, overwrite: bool, options: dict[str, Any]) -> None:
    is_zipped = options.get("zipped") is not False
    if is_zipped and not str(path).endswith(".keras"):
        raise InputError(f"The path is {path}, but must end in .keras. For SavedModel and TFLite use export.")
    if not is_zipped:
        _check_disk_space(model, path)
    _write(
        lambda to: keras.Model.save(model, to, overwrite, **options), path, is_zipped and _may_replace(path, overwrite)
    )


def save_weights(model: keras.Model, path: Any, overwrite: bool, options: dict[str, Any]) -> None:
    may_replace = _may_replace(path, overwrite)
    if may_replace and options.get("max_shard_size") is None:
        _write(lambda to: to.write_bytes(_weights_file(model, str(to), **options)), path, True)
    else:
        _check_disk_space(model, path)
        _write(lambda to: keras.Model.save_weights(model, to, overwrite, **options), path, may_replace)


def _write(write: Callable[[Any], Any], path: Any, is_staged: bool) -> None:
    """Calls `write` with a draft of the path, or the path itself if Keras must ask, or write a folder or a URL."""
    if not is_staged:
        write(path)
        return
    with staged(Path(path).expanduser()) as draft:
        write(draft)


def _check_disk_space(model: keras.Model, path: Any) -> None:
    """Writes and deletes a trial file of the weights, because HDF5 crashes the process if it fills the disk itself."""
    if "://" not in str(path):
        with drafting(Path(path).expanduser()) as trial:
            trial.write_bytes(_weights_file(model, "trial.weights.h5"))


def _weights_file(model: keras.Model, name: str, **options: Any) -> bytes:
    keras.Model.save_weights(model, buffer := _NamedBuffer(name), **options)
    return buffer.getvalue()


class _NamedBuffer(io.BytesIO):
    """A buffer with a file's name, whose suffix Keras checks before it writes weights into memory."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name

    def __str__(self) -> str:
        return self._name


def _may_replace(path: Any, overwrite: bool) -> bool:
    """Whether a path is a local file that may be replaced without asking."""
    return "://" not in str(path) and (overwrite or not Path(path).expanduser().exists())
