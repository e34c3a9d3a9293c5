"""Making a PettingZoo env from its name."""

import contextlib
import functools
import importlib.util
from collections.abc import Callable
from typing import Any

from tfrl.core import InputError, missing_extra, suggest
from tfrl.envs.teams import as_team

_IN_TURNS = "tfrl needs an env in which the agents act at once, not in turns."


def make_parallel(name: str, max_episode_steps: int | None = None, **kwargs: Any) -> Any:
    """`name` is an id in PettingZoo's registry, or a module. The time limit replaces the env's own `max_cycles`."""
    if not importlib.util.find_spec("pettingzoo"):
        raise missing_extra(f"pettingzoo:{name}", "pettingzoo")
    make = _from_registry(name) if {"/", "-"} & set(name) else _from_module(name)
    if not max_episode_steps:
        return make(**kwargs)
    # The env's limit comes a step after tfrl's, since some envs report theirs as a termination.
    with contextlib.suppress(TypeError):  # The env has no such limit.
        return as_team(make(**{"max_cycles": max_episode_steps + 1} | kwargs), limit=max_episode_steps)
    return as_team(make(**kwargs), limit=max_episode_steps)


def _from_module(name: str) -> Callable[..., Any]:
    try:
        module = importlib.import_module(name)
    except ImportError as error:
        raise InputError(
            f"Cannot import {name}: {error}. Write a module, like pettingzoo:mpe2.simple_spread_v4, or a registered "
            "id, like pettingzoo:sisl/pursuit-v6."
        ) from error
    if not hasattr(module, "parallel_env"):
        raise InputError(f"{name} has no parallel_env. {_IN_TURNS}")
    return module.parallel_env


def _from_registry(name: str) -> Callable[..., Any]:
    zoo = importlib.import_module("pettingzoo")
    if not hasattr(zoo, "parallel_registry"):
        raise InputError(f"This PettingZoo has no registry to find {name!r} in. Upgrade it, or name the env's module.")
    if name.startswith("mpe/") and importlib.util.find_spec("mpe2"):
        importlib.import_module("mpe2")  # These envs have moved to a package that registers them as it is imported.
    unknown = importlib.import_module("pettingzoo.env_registry.exceptions").PettingZooRegistryError
    try:
        return functools.partial(_created, zoo.spec("parallel", name))
    except unknown:
        advice = _IN_TURNS if name in zoo.aec_registry else suggest(name, zoo.parallel_registry)
        raise InputError(f"PettingZoo has no parallel env {name!r}. {advice}") from None


def _created(spec: Any, **kwargs: Any) -> Any:
    try:
        return spec.make(**kwargs)
    except ImportError as error:
        raise InputError(f"Cannot make {spec.id}: {error}. Run: pip install 'pettingzoo[{spec.namespace}]'") from error
