"""The user's own classes and functions in a model, which Keras must be given to make that model again."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import keras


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
