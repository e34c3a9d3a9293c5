"""What an agent's Keras files hold, and how they are written so that a failure loses nothing."""

import contextlib
import dataclasses
import io
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import keras
import numpy as np

import tfrl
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
_TOLERANCE = 1e-2
"""The share of the largest output by which two agree. Hardware rounds differently, but far less than this."""


@dataclasses.dataclass(frozen=True)
class Metadata:
    """The part of a weights file against which `load_weights` checks an agent. Shapes alone do not tell enough.

    Attributes:
        version: The file's format version.
        settings: As text, the spaces and the settings that give the weights their meaning.
        outputs: What the agent computed from some fixed numbers.
    """

    version: int = AGENT_VERSION
    settings: dict[str, str] = dataclasses.field(default_factory=dict)
    outputs: list[np.ndarray] = dataclasses.field(default_factory=list)

    @classmethod
    def of(cls, agent: "Agent") -> Self:
        """Measures an agent with its present weights."""
        values, spaces = agent.setting_values, agent.spaces
        names = [name for name, each in values.declared.items() if each.fixed or name == "reward_scale"]
        settings = {name: repr(values.given[name]) for name in names} | {
            "algorithm": type(agent).__name__,
            "action space": str(spaces.action),
            "order of keys": json.dumps([*spaces.observation.labels, *spaces.action.labels]),
        }
        outputs = [*agent.policy.fingerprint(), getattr(agent, "value_unit", 1.0)]
        outputs += [leaf.low.astype("float32") for leaf in spaces.action.leaves if leaf.branches]
        return cls(AGENT_VERSION, settings, [np.array(keras.ops.convert_to_numpy(each)) for each in outputs])

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {
            "format_version": np.array(self.version, "int64"),
            "settings": np.frombuffer(json.dumps(self.settings).encode(), "uint8"),
            **{f"outputs_{index}": array for index, array in enumerate(self.outputs)},
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        count = sum(name.startswith("outputs_") for name in arrays)
        outputs = [arrays[f"outputs_{index}"] for index in range(count)]
        return cls(int(arrays["format_version"]), json.loads(arrays["settings"].tobytes()), outputs)

    def differences(self, agent: "Agent") -> str:
        """Returns a sentence on the settings in which an agent differs from the file, if there are any."""
        ours = self.of(agent).settings
        found = [
            f"{name} is {theirs[:200]} in the file and {ours[name][:200]} here"
            for name, theirs in self.settings.items()
            if ours.get(name, theirs) != theirs
        ]
        return f"The {', and '.join(found)}. " if found else ""

    def check(self, agent: "Agent", path: Any) -> None:
        """Refuses an agent that has the file's weights, but computes something else than the one that saved them.

        An output that differs from one measurement to the next, as with dropout at inference, says nothing.
        """
        ours = self.of(agent)
        differing = [index for index, agrees in enumerate(map(_agree, self.outputs, ours.outputs)) if not agrees]
        again = self.of(agent).outputs if differing else []
        order, our_order = (json.loads(each.settings.get("order of keys", "[]")) for each in (self, ours))
        is_reordered = order != our_order and sorted(order) == sorted(our_order)
        if is_reordered or any(np.array_equal(again[index], ours.outputs[index]) for index in differing):
            raise InputError(
                f"The weights in {path} fit this agent's shapes, but it would not act as the agent that saved them. "
                f"{self.differences(agent) or 'A layer of its network differs. '}"
                "Make it with the same settings, or open a .keras file with tfrl.load."
            )


def _agree(theirs: np.ndarray, ours: np.ndarray) -> bool:
    """Whether two outputs are equal but for rounding. A policy that had diverged has none to compare."""
    if not np.isfinite(theirs).all():
        return True
    return theirs.shape == ours.shape and np.allclose(ours, theirs, rtol=0, atol=_TOLERANCE * abs(theirs).max())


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
    with _draft(path, is_zipped and _may_replace(path, overwrite)) as draft:
        keras.Model.save(model, draft, overwrite, **options)


def save_weights(model: keras.Model, path: Any, overwrite: bool, options: dict[str, Any]) -> None:
    with _draft(path, may_replace := _may_replace(path, overwrite)) as draft:
        if may_replace and options.get("max_shard_size") is None:
            draft.write_bytes(_weights_file(model, str(draft), **options))
        else:
            _check_disk_space(model, path)
            keras.Model.save_weights(model, draft, overwrite, **options)


def _draft(path: Any, is_staged: bool) -> contextlib.AbstractContextManager[Any]:
    """Yields a draft of the path, or the path itself if Keras must ask, or write a folder or a URL."""
    return staged(Path(path).expanduser()) if is_staged else contextlib.nullcontext(path)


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
