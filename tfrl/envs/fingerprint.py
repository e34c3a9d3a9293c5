"""An env's fingerprint: what tells it from other envs, as text that is the same in every process that makes it.

An env is never reset or stepped for this, since it may be a robot. Whatever may differ between two starts of one
program is left out, and so two fingerprints are compared only on the entries that both have.
"""

import argparse
import contextlib
import dataclasses
import enum
import functools
import inspect
import itertools
import numbers
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from tfrl.envs.wrappers import is_observer, layers

Fingerprint: TypeAlias = dict[str, str]
_INCIDENTAL = re.compile(
    r"(^|_)(render\w*|headless|gui|video|verbose|debug|log|logs|logger|logdir|save|cache|tmp|seed|pid"
    r"|^(out|output|run)$|(out|output|run)_(dir|file|folder|id|name|path)"
    r"|device|num_envs|num_threads|vectorization_mode"
    r"|host|hostname|address|ip|port|url|uri|api_key|token|secret|password)($|_)",
    re.IGNORECASE,
)
"""Names that say how a process shows or reaches its env, and not what the task is."""
_MOST_COPIES, _MOST_ITEMS, _DEEPEST, _ARRAY_SAMPLE = 8, 64, 4, 1000
_CLOCK = 1e9
"""A number beyond this may be the time."""


def fingerprinter(envs: Sequence[Any], limit: int | None, *, are_new: bool) -> Callable[[], Fingerprint]:
    """Returns a function that takes the fingerprint of some envs, or of one vector env, when it is called.

    Args:
        limit: A time limit that is put on them.
        are_new: Whether they have just been made, so that their attributes are not yet the state of an episode.
    """
    inner = envs[0].unwrapped

    def describe(singles: Sequence[Any], are_new: bool) -> Fingerprint:
        around = layers(envs[0])[:-1] if singles is not envs else []
        are_new &= len(singles) > 1  # Only a second copy shows which attributes were drawn at random.
        each = (_of_layers(around + layers(env), limit, are_new) for env in singles[:_MOST_COPIES])
        return functools.reduce(common, each)

    def describe_copies() -> Fingerprint:
        with contextlib.suppress(Exception), contextlib.ExitStack() as stack:  # The real ones may hold a device.
            makers = [*inner.env_fns, *inner.env_fns][:2]
            return describe([stack.enter_context(contextlib.closing(make())) for make in makers], True)
        return {}

    if isinstance(inner, AsyncVectorEnv):
        return functools.cache(describe_copies)
    return lambda: describe(inner.envs if isinstance(inner, SyncVectorEnv) else envs, are_new)


def fingerprint_of(name: str, value: Any) -> Fingerprint:
    """Returns the fingerprint of any value, such as the arrays of some episodes."""
    return dict(_entries(name, value, _DEEPEST))


def common(first: Fingerprint, second: Fingerprint) -> Fingerprint:
    """Returns the entries on which two fingerprints agree."""
    return {name: value for name, value in first.items() if second.get(name) == value}


def _of_layers(found: list[Any], limit: int | None, are_new: bool) -> Fingerprint:
    *wrappers, env = (layer for layer in found if not is_observer(type(layer).__name__) or layer is found[-1])
    limits = [_arguments(each)["max_episode_steps"] for each in wrappers if type(each) is gym.wrappers.TimeLimit]
    wrappers = [each for each in reversed(wrappers) if type(each) is not gym.wrappers.TimeLimit]
    spec = _spec(env)
    entries = ({"env's id": spec.id} if spec else {}) | {
        "env's class": type(env).__name__,
        "time limit": str(min(filter(None, [limit, *limits]), default=None)),
        "list of wrappers": str([type(each).__name__ for each in wrappers]),
    }
    named = {"env's ": env} | {f"wrapper {place}'s ": each for place, each in enumerate(wrappers, 1)}
    for prefix, layer in named.items():
        constants = {
            name: value
            for name, value in vars(layer).items()
            if are_new and isinstance(value, int | float) and not _CLOCK < value < np.inf
        }
        for name in filter(_matters, values := constants | _arguments(layer)):
            entries |= fingerprint_of(prefix + name, values[name])
    return entries


def _arguments(layer: Any) -> dict[str, Any]:
    """Returns the constructor's arguments that Gymnasium has noted, or that are kept in attributes of their names."""
    own, spec = vars(layer), _spec(layer)
    constructors = (vars(cls).get("__init__") for cls in reversed(type(layer).__mro__))
    signatures = (inspect.signature(each).parameters for each in constructors if inspect.isfunction(each))
    defaults = {name: each.default for parameters in signatures for name, each in parameters.items()}
    arguments = {name: own[key] for name in defaults for key in (name, f"_{name}") if key in own}
    given = own.get("_saved_kwargs", {}) | own.get("_ezpickle_kwargs", {})
    if spec:
        given |= spec.kwargs
        arguments = {name: each for name, each in defaults.items() if each is not inspect.Parameter.empty} | arguments
        arguments["further arguments"] = str(sorted(filter(_matters, given.keys() - defaults.keys())))
    return {name: value for name, value in (arguments | given).items() if name not in ("env", "others")}


def _spec(layer: Any) -> EnvSpec | None:
    return spec if isinstance(spec := vars(layer).get("spec"), EnvSpec) else None


def _matters(name: object) -> bool:
    return not _INCIDENTAL.search(str(name))


def _entries(name: str, value: Any, depth: int) -> Iterator[tuple[str, str]]:
    """Yields a value's plain parts by their paths. Of other objects only the class is the same in each process."""
    with contextlib.suppress(Exception):  # Whatever a user's object does, it must not stop the training.
        if (parts := _parts(value)) is None:
            yield name, _spelled(value)
        elif depth:
            for key, part in itertools.islice(parts.items(), _MOST_ITEMS):
                yield from _entries(f"{name}.{key}", part, depth - 1) if _matters(key) else ()


def _parts(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, argparse.Namespace) or (dataclasses.is_dataclass(value) and not isinstance(value, type)):
        return vars(value)
    if isinstance(value, functools.partial):
        return {"function": value.func, "arguments": value.args, **value.keywords}
    if inspect.isfunction(value):
        constants = [each for each in value.__code__.co_consts if isinstance(each, numbers.Real)]
        about = {"code": str([value.__name__, *value.__code__.co_names, *constants]), "defaults": value.__defaults__}
        is_ours = str(value.__module__).startswith(("tfrl.", "gymnasium."))  # An upgrade may reword those.
        return {**({} if is_ours else about), **inspect.getclosurevars(value).nonlocals}
    if isinstance(value, list | tuple):  # An empty list is likely to collect something.
        return {"length": len(value), **dict(enumerate(value))} if value else {}
    if isinstance(value, str | os.PathLike) and Path(value).name.startswith("tmp") and Path(value).is_dir():
        return {}
    return value if isinstance(value, Mapping) and not isinstance(value, gym.Space) else None


def _spelled(value: Any) -> str:
    if isinstance(value, bool | np.bool_ | enum.Enum | None):
        return str(value)
    if isinstance(value, numbers.Real) or (hasattr(value, "__array__") and not value.shape):
        return f"{float(value):.12g}"
    if isinstance(value, str | os.PathLike):
        return repr(Path(value).name if Path(value).is_absolute() else os.fspath(value))
    table = value.select_dtypes("number") if hasattr(value, "select_dtypes") else value
    if isinstance(array := table.to_numpy() if hasattr(table, "to_numpy") else table, np.ndarray):
        sample = np.nan_to_num(array.flat[:: 1 + array.size // _ARRAY_SAMPLE].astype(float), posinf=0, neginf=0)
        return f"an array of shape {array.shape} and checksum {sample @ np.linspace(1, 2, len(sample)):.6g}"
    return (value if isinstance(value, type) else type(value)).__name__
