"""Making an env from its id, whichever library it belongs to."""

import contextlib
import functools
import importlib.util
import json
from collections.abc import Sequence
from typing import Any

import gymnasium as gym

from tfrl.core import InputError, missing_extra, suggest
from tfrl.envs import atari
from tfrl.envs.teams import IDENTITY, as_team, is_multi_agent, with_roles

# tfrl's extra for each family of Gymnasium's envs.
_EXTRAS = {"box2d": "box2d", "mujoco": "mujoco", "classic_control": "render", "toy_text": "render", "other": "atari"}
_COMPILED = {"gymnax": "gymnax", "playground": "mujoco_playground"}
"""For each prefix of an id, which is also the name of its extra, the library's module."""
_IN_TURNS = "tfrl needs an env in which the agents act at once, not in turns."


def make(id: str, **kwargs: Any) -> Any:
    """Makes an env as tfrl itself would. An Atari game gets the standard preprocessing.

    Args:
        id: A Gymnasium id, or `module:id` to import the module that registers it first. `gymnax:id` and
            `playground:id` are compiled envs, and `pettingzoo:id` or `pettingzoo:module` is a `ParallelEnv`.
        **kwargs: Passed to `gymnasium.make`. Atari also takes `frame_skip`, `screen_size`, `stack_size`, `noop_max`,
            `grayscale_obs`, `grayscale_newaxis`, `scale_obs`, `padding_type`, `maxpool` and `use_fire_reset`.
    """
    if id.count(":") > 1 or id.startswith((":", ".")):
        raise InputError(f"Cannot make the env {id!r}. Write an id such as CartPole-v1, or module:id.")
    prefix, _, name = id.partition(":")
    if name and prefix in _COMPILED:
        return _compiled(prefix, name, **kwargs)
    try:
        if name and prefix == "pettingzoo":
            return _parallel(name, **kwargs)
        return (atari.make_game if atari.is_game(id) else gym.make)(id, **kwargs)
    except InputError:
        raise
    except gym.error.DependencyNotInstalled as error:
        raise missing_dependency(error) from error
    except (gym.error.Error, ImportError) as error:
        raise InputError(
            f"Cannot make the env {id!r}: {str(error).rstrip('.')}. "
            "gymnasium.pprint_registry() lists the ids; write module:id for one that a module registers."
        ) from error
    except (AssertionError, LookupError, TypeError, ValueError) as error:
        if not kwargs:
            raise
        raise InputError(f"Cannot make the env {id!r} with the arguments {kwargs}: {error!r}") from error


def team(
    env: Any,
    agents: Sequence[Any] | None = None,
    *,
    others: Any = None,
    sample_others: bool = False,
    identity: bool = False,
) -> Any:
    """Says who learns in a PettingZoo env, and who plays the rest. Give the result wherever an env is taken.

    Args:
        env: A `ParallelEnv`. Its id, or a function that makes one, gives a function, from which tfrl can make copies.
        agents: The names of those that share the policy. By default, all that `others` does not name.
        others: What plays the rest: an agent, an export, or any object with `act(observation)` and `reset()`, which is
            copied for each. It may also be a dict with one of those for each name.
        sample_others: Whether they sample their actions, in place of taking the likeliest.
        identity: Adds `agent_id`, the place of each in `agents`, to its observation.
    """
    if isinstance(env, str) or callable(env):
        options: dict[str, Any] = {"others": others, "sample_others": sample_others, "identity": identity}
        return lambda: team(make(env) if isinstance(env, str) else env(), agents, **options)
    if not is_multi_agent(env):
        raise InputError(f"env is {env!r}, but a team is for a PettingZoo ParallelEnv, such as pettingzoo:module.")
    whole = as_team(env)
    whole = as_team(whole, samples_others=sample_others, entries=whole.entries | ({IDENTITY} if identity else set()))
    return with_roles(whole, agents, others)


def is_compiled(source: object) -> bool:
    """Whether `source` is an env of gymnax's or Playground's, or such an env with its parameters."""
    env = source[0] if isinstance(source, tuple) and len(source) == 2 else source
    return any(cls.__module__.partition(".")[0] in _COMPILED.values() for cls in type(env).__mro__)


def _compiled(library: str, name: str, max_episode_steps: int | None = None, **kwargs: Any) -> gym.Env:
    if not importlib.util.find_spec(_COMPILED[library]):
        raise missing_extra(f"{library}:{name}", library)
    if kwargs.pop("render_mode", None):
        raise InputError(f"{library}:{name} is a compiled env, which tfrl cannot draw. Leave out render and video.")
    from tfrl.envs import compiled

    try:
        dynamics = compiled.named(library, name, json.dumps(kwargs), max_episode_steps)
        return compiled.CompiledEnv(dynamics, max_episode_steps)
    except (LookupError, TypeError, ValueError) as error:
        given = f" with the arguments {kwargs}" * bool(kwargs)
        raise InputError(f"Cannot make the env '{library}:{name}'{given}: {error}") from error


def missing_dependency(error: gym.error.DependencyNotInstalled) -> InputError:
    """Restates Gymnasium's error with the extra that provides the package."""
    message = str(error).replace("-", "_")
    for family, extra in _EXTRAS.items():
        if f"gymnasium[{family}]" in message:
            return missing_extra("The env", extra)
    return InputError(f"The env needs a package that is not installed: {error}")


def _parallel(name: str, max_episode_steps: int | None = None, **kwargs: Any) -> Any:
    """Makes an env from a module, or an id in PettingZoo's registry. The time limit replaces its `max_cycles`."""
    if not importlib.util.find_spec("pettingzoo"):
        raise missing_extra(f"pettingzoo:{name}", "pettingzoo")
    make = functools.partial(_from_registry if {"/", "-"} & set(name) else _from_module, name)
    if not max_episode_steps:
        return make(kwargs)
    # The env's limit comes a step after tfrl's, since some envs report theirs as a termination.
    with contextlib.suppress(TypeError):  # The env has no such limit.
        return as_team(make({"max_cycles": max_episode_steps + 1} | kwargs), limit=max_episode_steps)
    return as_team(make(kwargs), limit=max_episode_steps)


def _from_module(name: str, kwargs: dict[str, Any]) -> Any:
    try:
        module = importlib.import_module(name)
    except ImportError as error:
        raise InputError(
            f"Cannot import {name}: {error}. Write a module, like pettingzoo:mpe2.simple_spread_v4, or a registered "
            "id, like pettingzoo:sisl/pursuit-v6."
        ) from error
    if not hasattr(module, "parallel_env"):
        raise InputError(f"{name} has no parallel_env. {_IN_TURNS}")
    return module.parallel_env(**kwargs)


def _from_registry(name: str, kwargs: dict[str, Any]) -> Any:
    zoo = importlib.import_module("pettingzoo")
    if not hasattr(zoo, "parallel_registry"):
        raise InputError(f"This PettingZoo has no registry to find {name!r} in. Upgrade it, or name the env's module.")
    if name.startswith("mpe/") and importlib.util.find_spec("mpe2"):
        importlib.import_module("mpe2")  # These envs have moved to a package that registers them as it is imported.
    unknown = importlib.import_module("pettingzoo.env_registry.exceptions").PettingZooRegistryError
    try:
        spec = zoo.spec("parallel", name)
    except unknown:
        advice = _IN_TURNS if name in zoo.aec_registry else suggest(name, zoo.parallel_registry)
        raise InputError(f"PettingZoo has no parallel env {name!r}. {advice}") from None
    try:
        return spec.make(**kwargs)
    except ImportError as error:
        raise InputError(f"Cannot make {spec.id}: {error}. Run: pip install 'pettingzoo[{spec.namespace}]'") from error
