"""Turning whatever a user calls an env into a batch of envs."""

import contextlib
import copy
import math
import os
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeAlias

import gymnasium as gym
from gymnasium.vector import VectorEnv

from tfrl.core import InputError, Spaces, whole_number
from tfrl.core.costs import CostRule
from tfrl.envs.atari import NativeGames, can_run_natively, remembered_options
from tfrl.envs.batch import EnvBatch, PlainEnvs
from tfrl.envs.observations import read_spaces, with_frame_stack
from tfrl.envs.registry import is_compiled, make, missing_dependency
from tfrl.envs.team_envs import TeamEnvs
from tfrl.envs.teams import Team, as_team, is_multi_agent
from tfrl.envs.vector import SAME_ENV, VectorEnvs
from tfrl.envs.wrappers import normalized_observations_error

MOST_ENVS, MOST_COMPILED_ENVS, MOST_WORKERS = 2**14, 2**18, 2**12
"""Making more than these would take minutes, and then all of the memory."""
_PROCESSES_A_CORE = 32
EnvSource: TypeAlias = str | gym.Env | VectorEnv | Team | Callable[[], Any]
_IMPLIED_WRAPPERS = re.compile(r"(FrameStackObservation|FlattenObservation|TimeLimit|ClipReward|NormalizeReward)\(")
"""The wrappers that an id gets by itself, or that do not change how a policy acts."""


def at_most(name: str, value: object, limit: int, things: str) -> int:
    """Returns `value` as a whole number from 1 to `limit`."""
    if (count := whole_number(name, value)) > limit:
        raise InputError(f"{name} is {count:,}, but tfrl runs at most {limit:,} {things} at once. Give fewer.")
    return count


def processes(name: str, value: object) -> int:
    """Returns `value` as a number of processes that this machine can bear."""
    return at_most(name, value, _PROCESSES_A_CORE * (os.cpu_count() or 1), "processes on this machine")


def spaces_of(source: EnvSource | Spaces) -> Spaces:
    """Returns an env's spaces, without resetting it."""
    if isinstance(source, Spaces):
        return source
    with open_envs(source, allow_normalized=True) as envs:
        return envs.spaces


@contextlib.contextmanager
def open_envs(
    source: EnvSource,
    *,
    spaces: Spaces | None = None,
    entries: Collection[Any] = (),
    num_envs: int | None = None,
    default_num_envs: int = 1,
    max_episode_steps: int | None = None,
    render_mode: str | None = None,
    wrap: Callable[[Any], Any] | None = None,
    native: bool = False,
    exact: bool = False,
    allow_normalized: bool = False,
    cost_rule: CostRule | None = None,
) -> Iterator[EnvBatch]:
    """Yields `source` as a batch, and afterwards closes the envs that were made for it and no others.

    Args:
        source: An id, an env, a vector env, or a function that makes either.
        spaces: The spaces of the policy that will act, which the env must have. An id gets their preprocessing, and
            an env that gives single frames gets their stack.
        entries: Keys of a Dict observation that are wanted beside those in `spaces`. A team adds those that it can.
        num_envs: How many envs the user asked for.
        default_num_envs: How many to make from an id or a function otherwise. In a team, each agent counts as one.
        max_episode_steps: Truncates episodes. For an id it replaces the registered limit.
        render_mode: How the first env must draw itself.
        wrap: Puts one more wrapper on each env.
        native: Steps Atari games in ALE's vector env. It is faster, but cannot seed each episode.
        exact: Refuses a Dict observation with more entries than `spaces` has. Otherwise their leaves come last.
        allow_normalized: Takes an env whose wrapper normalises observations, for a caller that keeps none of them.
        cost_rule: How to read each step's cost, if not as an optional `info["cost"]`.
    """
    if num_envs is not None:
        num_envs = at_most("num_envs", num_envs, MOST_COMPILED_ENVS, "envs")
    if max_episode_steps is not None:
        max_episode_steps = whole_number("max_episode_steps", max_episode_steps)

    with contextlib.ExitStack() as stack:
        options: dict[str, Any] = {"max_episode_steps": max_episode_steps} if max_episode_steps else {}
        if spaces and isinstance(source, str):
            _check_id_suffices(source, spaces)
            options |= remembered_options(source, spaces.preprocessing)
        envs = _gather(source, num_envs, default_num_envs, options, render_mode, stack)
        if render_mode not in (None, envs[0].render_mode):
            raise InputError(
                f"The env's render_mode is {envs[0].render_mode!r}, so it cannot be shown or filmed. "
                f'Make it with render_mode="{render_mode}", or give its id.'
            )
        if spaces and isinstance(envs[0], gym.Env):
            envs = [with_frame_stack(env, spaces) for env in envs]
        envs = list(map(wrap, envs)) if wrap else envs
        if isinstance(envs[0], Team):
            wanted = [*entries, *(spaces.observation.entries if spaces else ())]
            batch: EnvBatch = TeamEnvs(envs, wanted, max_episode_steps)
        elif isinstance(envs[0], VectorEnv):
            batch = VectorEnvs(envs[0], read_spaces(envs[0]), max_episode_steps)
        else:
            kind = NativeGames if native and can_run_natively(envs) else PlainEnvs
            batch = kind(envs, read_spaces(envs[0]), max_episode_steps)
        if batch.normalizes_observations and not allow_normalized:
            raise normalized_observations_error("The env is behind")
        if spaces:
            batch.adapt_to(spaces if exact else spaces.extended_to(batch.spaces))
        batch.cost_rule = cost_rule or batch.cost_rule
        if (typed := getattr(source, "tfrl_env_options", None)) is not None:
            batch.spaces.env_options = typed
        if num_envs not in (None, count := batch.size // len(batch.agents)):
            raise InputError(
                f"num_envs is {num_envs}, but the env that was given runs {count} and is never copied. "
                "Leave num_envs out, or give an id or a function that makes one env."
            )
        try:
            yield batch
            batch.release()
        except gym.error.DependencyNotInstalled as error:  # Envs import pygame when they first draw.
            raise missing_dependency(error) from error


def _check_id_suffices(id: str, spaces: Spaces) -> None:
    for wrapper in (spaces.env_options or {}).get("wrapper", ()):
        if not _IMPLIED_WRAPPERS.match(wrapper):
            raise InputError(
                f"The policy was trained behind the wrapper {wrapper}, which the id {id!r} does not make. Give the "
                "wrapped env, or a function that makes it."
            )


def _gather(
    source: Any,
    wanted: int | None,
    default: int,
    options: dict[str, Any],
    render_mode: str | None,
    stack: contextlib.ExitStack,
) -> list[Any]:
    """Returns the user's own env, or makes some that the stack will close."""
    if isinstance(source, gym.Env | VectorEnv):
        return [source]
    if is_multi_agent(source):
        return [as_team(source)]
    envs: list[Any] = []
    origins: set[int] = set()
    count = wanted or default
    while len(envs) < count:
        if isinstance(source, str):
            env = make(source, **options, **({"render_mode": render_mode} if render_mode and not envs else {}))
        else:
            env = source() if callable(source) else source
        if is_compiled(env):
            from tfrl.envs.compiled import as_env

            env = as_env(env)
            return [copy.copy(env) for _ in range(count)]  # It is pure, so the copies share one compilation.
        if is_multi_agent(env):
            env = as_team(env)
            count = wanted or math.ceil(default / len(env.agents))
        elif not isinstance(env, gym.Env | VectorEnv):
            raise InputError(
                f"env is {env!r}, but must be a Gymnasium id, Env or VectorEnv, or a function that returns an env. "
                "An env of PettingZoo's, gymnax's or MuJoCo Playground's works too."
            )
        if id(env.unwrapped) in origins:
            stack.pop_all()
            raise InputError(SAME_ENV)
        stack.callback(env.close)
        if isinstance(env, VectorEnv):
            return [env]
        at_most("num_envs", count, MOST_ENVS, "envs that are not compiled")
        origins.add(id(env.unwrapped))
        envs.append(env)
    return envs
