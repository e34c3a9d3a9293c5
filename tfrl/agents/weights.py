"""Reading a file's weights into an agent that exists: they must mean in it what they meant when they were saved."""

import contextlib
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from tfrl.agents import storage
from tfrl.agents.storage import Metadata
from tfrl.core import InputError, migrations
from tfrl.export.learning import learned_variables
from tfrl.runtime.learning.file import TrainableFile
from tfrl.runtime.litert import TFLiteActor

if TYPE_CHECKING:
    from tfrl.agents.agent import Agent

_LEAST_AGREEMENT = 0.95
"""The share of actions in which an agent must agree with a trainable file. Rounding may break a tie the other way."""


def load(agent: "Agent", path: Any, skip_mismatch: bool, options: dict[str, Any]) -> None:
    """Implements `Agent.load_weights`."""
    try:
        _load(agent, path, skip_mismatch, options)
    except InputError:
        if not take_layout(agent, migrations.agent_defaults(type(agent), agent.read_metadata.version), path):
            raise
        _load(agent, path, skip_mismatch, options)


def take_layout(agent: "Agent", earlier: Mapping[str, Any], path: Any) -> bool:
    """Builds an agent again in place, if a file needs the weights that these defaults give. Returns whether it did."""
    values, cls, spaces = agent.setting_values, agent.__class__, agent.given_spaces
    if not (layout := migrations.layout(earlier, values.given, values.chosen)):
        return False
    following = {name for name, each in values.declared.items() if each.cases} - values.chosen
    keywords = {name: value for name, value in storage.constructor_keywords(agent).items() if name not in following}
    keywords, compiled = keywords | layout, agent.get_compile_config()

    def build(empty: "Agent") -> "Agent":
        cls.__init__(empty, spaces, **keywords)
        empty.compile_from_config(compiled | {"trainable": empty.get_compile_config()["trainable"]})
        return empty

    trial, blank = (cls.__new__(cls, spaces, **keywords) for _ in range(2))
    if [each.shape for each in build(trial).weights] == [each.shape for each in agent.weights]:
        return False
    _load(trial, path, False, {})  # If the file fits neither layout, the agent stays as it was.
    attributes = vars(blank) | {"build": agent.build}  # Keras wraps that method for each object.
    agent.__dict__.clear()
    agent.__dict__.update(attributes)
    build(agent).setting_values.inherit_choices(values)
    return True


def _load(agent: "Agent", path: Any, skip_mismatch: bool, options: dict[str, Any]) -> None:
    agent.read_metadata = Metadata()  # `load_own_variables` replaces it with the file's.
    rates = [(variable, variable.numpy()) for variable in agent.engine.state() if variable.name == "learning_rate"]
    # The warnings of a load that fails only repeat its error.
    with storage.undone_by_failure(agent), warnings.catch_warnings(record=True) as caught:
        if str(path).lower().endswith(".tflite"):
            _load_trainable_file(agent, Path(path).expanduser())
        else:
            _load_keras_file(agent, path, skip_mismatch, options)
    for each in caught:
        warnings.showwarning(each.message, each.category, each.filename, each.lineno)
    for variable, rate in rates:
        variable.assign(rate)


def _load_keras_file(agent: "Agent", path: Any, skip_mismatch: bool, options: dict[str, Any]) -> None:
    try:
        keras.Model.load_weights(agent, path, skip_mismatch, **options)
    except FileNotFoundError:
        raise FileNotFoundError(f"{path} does not exist. Give a file from save_weights or save.") from None
    except Exception as error:  # HDF5 reports damage with errors of many classes.
        raise InputError(
            f"{path} is damaged, or holds the weights of an agent with other spaces or networks. "
            f"{_metadata_in(path, agent).differences(agent)}Keras said: {error}"
        ) from error
    theirs = _metadata_in(path, agent)
    _keep_reward_scale(agent, theirs.settings.get("reward_scale", "1.0") == "1.0")
    if not skip_mismatch:
        theirs.check(agent, path)


def _load_trainable_file(agent: "Agent", path: Path) -> None:
    """Takes back the variables and the step count that a device has learned."""
    agent.read_metadata = Metadata(migrations.EARLIER_LAYOUT)
    actor = TFLiteActor(content := path.read_bytes(), str(path))  # This refuses a damaged file.
    file, variables, name = TrainableFile(content, str(path)), learned_variables(agent), type(agent).__name__
    unit = [id(each) for each in agent.reward_unit.weights] if hasattr(agent, "reward_unit") else []
    places = [index for index, each in enumerate(variables) if id(each) in unit]
    values, was_unscaled = migrations.trainable_values(file.values(), file.plan.reward_limit, places)
    if file.plan.algorithm != name or [each.shape for each in values] != [each.shape for each in variables]:
        raise InputError(
            f"{path} was exported from a {file.plan.algorithm} with other weights or another optimizer than this "
            f"{name}'s. Load it into the agent that it came from, or one with the same settings."
        )
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
    observations = agent.observation_sample.get()
    ours, theirs = (keras.tree.flatten(each.act_batch(observations)[0]) for each in (agent, actor))
    for first, second in zip(ours, theirs, strict=True):
        if np.isclose(first * 1.0, second * 1.0, rtol=0, atol=1e-3 * abs(second * 1.0).max()).mean() < _LEAST_AGREEMENT:
            raise InputError(
                f"The weights in {path} fit this agent's shapes, but it would not act as the file does. Load them into "
                "the agent that the file came from, or one with the same activation and other settings."
            )
    agent.set_env_steps(file.state.env_steps)
    _keep_reward_scale(agent, was_unscaled)


def _metadata_in(path: Any, agent: "Agent") -> Metadata:
    """Returns the metadata that Keras has just read. If a `.keras` file has none, it is that of the agent in there."""
    if not agent.read_metadata.outputs and str(path).endswith(".keras"):
        with contextlib.suppress(Exception):  # The file may be damaged, or its class changed or unknown here.
            return Metadata.of(keras.saving.load_model(path, storage.custom_objects(agent)))
    return agent.read_metadata


def _keep_reward_scale(agent: "Agent", was_unscaled: bool) -> None:
    """Lets weights that were learned from the rewards as they are go on that way."""
    if was_unscaled and agent.setting_values.given.get("reward_scale", 1.0) is None:
        agent.setting_values.update({"reward_scale": 1.0})
        agent.engine.forget_compiled()
