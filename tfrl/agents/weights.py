"""Reading a file's weights into an agent that exists: they must mean in it what they meant when they were saved."""

import contextlib
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras

from tfrl.agents import on_device, storage
from tfrl.agents.notes import Notes
from tfrl.core import InputError
from tfrl.core.migrations import AGENT_VERSION, LAYOUT, absent_settings, earlier_class_defaults


def load(agent: keras.Model, path: Any, skip_mismatch: bool, options: dict[str, Any]) -> None:
    agent.read_notes = None
    try:
        with warnings.catch_warnings(record=True) as caught:  # Those of a load that fails only repeat its error.
            _load(agent, path, skip_mismatch, options)
        for each in caught:
            warnings.showwarning(each.message, each.category, each.filename, each.lineno)
    except InputError:
        version = notes.version if (notes := agent.read_notes) else AGENT_VERSION
        earlier = absent_settings(version) | earlier_class_defaults(type(agent), version, atari=False)
        if not take_layout(agent, earlier, path):
            raise
        _load(agent, path, skip_mismatch, options)


def take_layout(agent: keras.Model, earlier: Mapping[str, Any], path: Any) -> bool:
    """Builds the agent again with those earlier defaults that shape its weights, if a file needs just that."""
    values, cls = agent.setting_values, agent.__class__
    names = earlier.keys() & {*LAYOUT, "privileged"}
    layout = {name: earlier[name] for name in names if name not in values.chosen or values.given[name] is None}
    if layout.items() <= values.given.items():
        return False
    spaces, compiled = agent.given_spaces, agent.get_compile_config()
    options = storage.constructor_keywords(agent) | layout

    def build(empty: keras.Model) -> keras.Model:
        cls.__init__(empty, spaces, **options)
        empty.compile_from_config(compiled | {"trainable": empty.get_compile_config()["trainable"]})
        return empty

    trial, blank = (cls.__new__(cls, spaces, **options) for _ in range(2))
    if [each.shape for each in build(trial).weights] == [each.shape for each in agent.weights]:
        return False
    trial.load_weights(path)
    attributes = vars(blank) | {"build": agent.build}  # Keras wraps that method for each object.
    vars(agent).clear()
    vars(agent).update(attributes)
    build(agent).setting_values.inherit_choices(values)
    return True


def _load(agent: keras.Model, path: Any, skip_mismatch: bool, options: dict[str, Any]) -> None:
    rates = [(variable, variable.numpy()) for variable in agent.engine.state() if variable.name == "learning_rate"]
    with storage.undone_by_failure(agent):
        if str(path).lower().endswith(".tflite"):
            _keep_scale(agent, on_device.load_learned(agent, Path(path).expanduser()))
        else:
            with storage.reading_weights(path, lambda: _notes_in(agent, path).differences(Notes.of(agent))):
                keras.Model.load_weights(agent, path, skip_mismatch, **options)
            theirs = _notes_in(agent, path)
            _keep_scale(agent, theirs.settings.get("reward_scale", "1.0") == "1.0")
            if not skip_mismatch:
                theirs.check_same_meaning(lambda: Notes.of(agent), path)
    for variable, rate in rates:
        variable.assign(rate)


def _notes_in(agent: keras.Model, path: Any) -> Notes:
    """Returns those that Keras has just read. An older `.keras` file has none, but holds its whole agent."""
    if (notes := agent.read_notes) and not notes.outputs and str(path).endswith(".keras"):
        with contextlib.suppress(TypeError, ValueError):  # Its class may have changed, or be unknown here.
            return Notes.of(keras.saving.load_model(path, storage.custom_objects(agent)))
    return notes or Notes(AGENT_VERSION, {}, [])


def _keep_scale(agent: keras.Model, was_unscaled: bool) -> None:
    """Weights that were learned from the rewards as they are, as in older files, go on that way."""
    if was_unscaled and agent.setting_values.given.get("reward_scale", 1.0) is None:
        agent.setting_values.update({"reward_scale": 1.0})
        agent.engine.forget_compiled()
