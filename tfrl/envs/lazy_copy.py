"""Copies of envs on which a method can be called without changing the original.

`copy.deepcopy` will not do. It fails on an env that holds a connection, and rebuilds MuJoCo's envs from their
constructors' arguments, which loses whatever was set later.
"""

import collections
import contextlib
import copy
import functools
import random
import sys
import types
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np

_SOURCE = "tfrl_source"
_MOST_ITEMS, _LARGEST_ARRAY = 4096, 2**22
"""Beyond these, a container shares its items with the original, and an array of so many bytes is read-only."""
_STANDARD_STATE = collections.deque, dict, random.Random, types.SimpleNamespace


def lazy_copy(original: Any, made: dict[int, Any] | None = None) -> Any:
    """Returns an object like the original, which copies each of its attributes when that is first read.

    Functions, files, locks, queues and all else that cannot be copied are shared with the original.
    """
    made = {} if made is None else made
    if id(original) not in made:
        made[id(original)] = original  # For a container that holds itself, and for what cannot be copied.
        with contextlib.suppress(Exception):
            made[id(original)] = _copied(original, made)
    return made[id(original)]


def _copied(value: Any, made: dict[int, Any]) -> Any:
    kind: Any = type(value)
    if isinstance(value, np.ndarray):
        return value.copy() if value.nbytes <= _LARGEST_ARRAY else np.broadcast_to(value, value.shape)
    if kind in (list, tuple, set, dict):
        if len(value) > _MOST_ITEMS:
            return kind(value)
        if kind is dict:
            return {key: lazy_copy(each, made) for key, each in value.items()}
        return kind(lazy_copy(each, made) for each in value)
    if kind is types.MethodType:
        return types.MethodType(value.__func__, lazy_copy(value.__self__, made))
    is_standard = kind.__module__.partition(".")[0] in sys.stdlib_module_names
    is_shared = callable(value) or (is_standard and not isinstance(value, _STANDARD_STATE))
    if is_shared and not isinstance(value, gym.Env):
        return value
    with contextlib.suppress(TypeError):  # This needs an object that keeps all of its state in attributes.
        lazy: Any = object.__new__(_lazy_class(kind))
        object.__getattribute__(lazy, "__dict__")[_SOURCE] = vars(value), made
        return lazy
    return copy.deepcopy(value)


@functools.cache
def _lazy_class(kind: Any) -> type:
    def read(self: Any, name: str) -> Any:
        own = object.__getattribute__(self, "__dict__")
        attributes, made = own[_SOURCE]
        if name in attributes and name not in own:
            own[name] = lazy_copy(attributes[name], made)
        return kind.__getattribute__(self, name)

    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise TypeError("learning must not step, reset, draw or close the env")

    # The original's __del__ might close something that the two share.
    members = {"__getattribute__": read, "__del__": lambda _: None}
    if issubclass(kind, gym.Env):
        members |= dict.fromkeys(["step", "reset", "render", "close"], refuse)
    return type(kind.__name__, (kind,), members)
