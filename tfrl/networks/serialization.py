"""Making a user's Keras layer again from its config, and refusing one that Keras would get wrong."""

import collections
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import keras

from tfrl.backend.private import all_layers
from tfrl.core import InputError
from tfrl.networks.layers import seeded_initializers


def config_of(layer: keras.Layer, name: str) -> dict[str, Any]:
    """Returns a layer's config, after checking that Keras would make the same network from it."""
    try:
        config = keras.saving.serialize_keras_object(layer)
    except (NotImplementedError, TypeError, ValueError) as error:
        raise unsavable(name, error) from error
    _check_no_tied_weights(layer, name)
    for model in filter(_config_has_only_defaults, all_layers(layer)):
        with seeded_initializers(0):  # This leaves Python's generator as it was.
            remade = type(model)()
        if any(_outline(value) != _outline(getattr(model, key, None)) for key, value in _attributes(remade).items()):
            raise InputError(
                f"{name} has a {type(model).__name__} whose arguments are not its defaults, and Keras saves a "
                "subclassed model's only through a get_config of its own. Write one that returns them."
            )
    return uncompiled(config)


def unsavable(name: str, error: Exception) -> InputError:
    return InputError(
        f"{name} cannot be made again from its config, so it could not be saved either. Give custom layers and models "
        f"a get_config, and in place of a lambda use a named function. Keras said: {str(error).strip()[:300]}"
    )


def uncompiled(config: Any) -> Any:
    """Returns a config without the optimizer and the loss of any model that was once trained by itself."""
    if isinstance(config, dict):
        return {key: uncompiled(value) for key, value in config.items() if key != "compile_config"}
    return type(config)(map(uncompiled, config)) if isinstance(config, list | tuple) else config


def _check_no_tied_weights(layer: keras.Layer, name: str) -> None:
    """Refuses a layer that two nested models share, since a config would describe it as two layers."""
    models = [each for each in all_layers(layer) if isinstance(each, keras.Sequential | keras.Function)]
    holders = collections.Counter(inner for model in models for inner in model.layers if inner.weights)
    for inner in (inner for inner, count in holders.items() if count > 1):
        raise InputError(
            f"{name} has the layer {inner.name!r} in two of its nested models, and Keras would save it as two layers. "
            "Call it twice within one model instead."
        )


def _config_has_only_defaults(layer: keras.Layer) -> bool:
    """Whether this is a subclassed model whose config has the defaults of its arguments, whatever it was given."""
    if not isinstance(layer, keras.Model) or type(layer).get_config is not keras.Model.get_config:
        return False
    parameters = inspect.signature(type(layer).__init__).parameters
    return any(each.default is not each.empty for name, each in parameters.items() if name != "name")


def _attributes(model: keras.Layer) -> dict[str, Any]:
    """Returns the attributes that a subclass's constructor has set, but for any None that building may fill in."""
    inherited = vars(keras.Model()).keys()
    return {key: value for key, value in vars(model).items() if key not in inherited and value is not None}


def _outline(value: Any) -> Any:
    """Returns what tells one architecture from another: plain values, and the plain options of layers."""
    if isinstance(value, list | tuple):
        return list(map(_outline, value))
    if isinstance(value, keras.Sequential):
        return _outline(value.layers)
    if isinstance(value, keras.Layer):
        options = {} if isinstance(value, keras.Model) else value.get_config()
        return type(value), {key: _outline(each) for key, each in options.items() if key not in ("name", "trainable")}
    return value if isinstance(value, int | float | str) else None


def custom_objects_of(model: keras.Layer, *hidden: Any) -> dict[str, Any]:
    """Finds the layers, operations, activations, initializers and the like that a model's config names.

    Args:
        model: Its attributes are searched, and theirs.
        *hidden: What else its config holds.
    """
    config = repr(keras.saving.serialize_keras_object(model))
    found = _classes_and_functions([model, *hidden], set())
    own = (each for each in found if str(each.__module__).partition(".")[0] not in ("keras", "tfrl"))
    named = {keras.saving.get_registered_name(each): each for each in own}
    return {name: each for name, each in named.items() if repr(name) in config and name != "<lambda>"}


def _classes_and_functions(value: Any, seen: set[int]) -> Iterator[Any]:
    if id(value) in seen:
        return
    seen.add(id(value))
    if inspect.isfunction(value) or inspect.isclass(value):
        yield value
    elif isinstance(value, list | tuple | dict):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _classes_and_functions(member, seen)
    elif hasattr(type(value), "get_config"):
        yield type(value)
        attributes = getattr(value, "__dict__", {}).items()
        members = [each for name, each in attributes if name in ("_layers", "_operations") or name[0] != "_"]
        for member in members:
            yield from _classes_and_functions(member, seen)


def reduced_with(custom_objects: dict[str, Any], reduced: Any) -> tuple[Any, ...]:
    """Adds custom objects to what Keras's `__reduce__` returned, so that `copy.deepcopy` finds them."""
    return _revive, (custom_objects, *reduced)


def _revive(custom_objects: dict[str, Any], load: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    with keras.saving.custom_object_scope(custom_objects):
        return load(*arguments)
