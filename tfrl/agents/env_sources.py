"""From the arguments of `fit` to the source of its steps."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from tfrl import backend
from tfrl.backend.cache import Cache
from tfrl.core import ExportError, InputError, Spaces, whole_number
from tfrl.core.costs import CostRule
from tfrl.core.noise import NoiseShape
from tfrl.envs.batch import EnvBatch
from tfrl.envs.factory import MOST_COMPILED_ENVS, MOST_ENVS, MOST_WORKERS, EnvSource, at_most, open_envs
from tfrl.envs.fingerprint import Fingerprint, fingerprinter
from tfrl.envs.overlap import OverlappingSource
from tfrl.envs.ray_cluster import connected
from tfrl.envs.ray_workers import Assignment, WorkerPool
from tfrl.envs.source import LocalSource, PolicyShape, Sampler, Source
from tfrl.export import worker as export_worker
from tfrl.policies import FlatPolicy, Policy


class EnvOptions(NamedTuple):
    """Which envs `fit` runs, and where."""

    env: EnvSource
    spaces: Spaces
    """What the env must have: the policy's spaces, with any privileged entries."""
    num_envs: int | None
    default_num_envs: int
    max_episode_steps: int | None
    render: bool
    workers: int
    cost_rule: CostRule = CostRule()
    overlap: bool = False


def open_source(
    policy: Policy, options: EnvOptions, compiled: Cache, *, jit: bool
) -> contextlib.AbstractContextManager[Source]:
    """Opens the envs. `compiled` keeps the policy's compiled forms for the next call."""
    if not (workers := whole_number("workers", options.workers, minimum=0)):
        return _local_source(policy, options, compiled, jit)
    if options.overlap:
        raise InputError("overlap is for envs in this process. With workers, leave it out, or use IMPALA without it.")
    if options.render:
        raise InputError("The envs of workers cannot be shown. Leave out render or workers.")
    return _worker_source(policy, options, compiled, workers)


@contextlib.contextmanager
def _local_source(policy: Policy, options: EnvOptions, compiled: Cache, jit: bool) -> Iterator[Source]:
    """Compiles the policy in the form that is cheapest to call."""
    with open_envs(
        options.env,
        spaces=options.spaces,
        num_envs=options.num_envs,
        default_num_envs=options.default_num_envs,
        max_episode_steps=options.max_episode_steps,
        render_mode="human" if options.render else None,
        native=True,
        exact=True,
        cost_rule=options.cost_rule,
    ) as envs:
        flat = FlatPolicy(policy)
        specs: list[Any] = flat.input_specs(envs.size, noise=True)
        sampler = compiled.get(
            ("collect", envs.size, jit),
            lambda: backend.snapshot_function(flat.actions_and_samples, flat.variables, specs, jit=jit),
        )
        source = _compiled_source(policy, envs, sampler, compiled) if backend.COMPILES_ENVS else None
        if source is None:
            sampler()(*(np.zeros(spec.shape, spec.dtype) for spec in specs))  # JAX compiles at the first call.
            source = LocalSource(envs, sampler, _shape_of(policy))
        are_new = isinstance(options.env, str) or callable(options.env)
        source.fingerprint = fingerprinter(envs.members, options.max_episode_steps, are_new=are_new)
        if not options.overlap:
            yield source
            return
        with contextlib.closing(OverlappingSource(source, backend.reader(policy.variables))) as overlapping:
            yield overlapping


def _compiled_source(
    policy: Policy, envs: EnvBatch, sampler: Callable[[], Sampler], cache: Cache
) -> LocalSource | None:
    from tfrl.envs import compiled

    if (found := compiled.shared_dynamics(envs)) is None:
        return None
    (dynamics, limit), flat = found, FlatPolicy(policy)
    traced = compiled.TracedPolicy(
        lambda: [variable.value for variable in flat.variables], flat.under, _shape_of(policy), backend.spread
    )
    program = cache.get(dynamics, lambda: compiled.Program(dynamics, envs.spaces, traced))
    return compiled.CompiledSource(envs, sampler, program, limit)


@contextlib.contextmanager
def _worker_source(policy: Policy, options: EnvOptions, compiled: Cache, workers: int) -> Iterator[Source]:
    env, num_envs = options.env, options.num_envs
    if not (isinstance(env, str) or callable(env)):
        raise InputError("workers make their own envs, so env must be an id or a function that makes one.")
    at_most("workers", workers, MOST_WORKERS, "workers")
    if num_envs is None:
        num_envs = workers * math.ceil(options.default_num_envs / workers)
    each, left = divmod(at_most("num_envs", num_envs, MOST_COMPILED_ENVS, "envs"), workers)
    if left:
        raise InputError(f"num_envs is {num_envs}, which {workers} workers cannot share evenly. Give a multiple.")
    at_most("num_envs for each worker", each, MOST_ENVS, "envs that are not compiled")
    with connected(workers) as ray:
        try:
            model = compiled.get(("workers", each), lambda: export_worker.collecting_model(policy, each))
        except ExportError as error:
            message = f"workers run the policy in LiteRT. {error} Or use gymnasium's AsyncVectorEnv."
            raise InputError(message) from error
        variables, spec = policy.variables, gym.registry.get(env) if isinstance(env, str) else None
        limit, rule = options.max_episode_steps, options.cost_rule
        opener = functools.partial(
            open_envs, env, spaces=options.spaces, max_episode_steps=limit, exact=True, cost_rule=rule
        )
        assignment = Assignment(opener, spec, each, model, len(variables), _shape_of(policy))
        pool = WorkerPool(ray, workers, assignment, backend.reader(variables))
        pool.fingerprint = functools.cache(lambda: _traits_of_copies(opener, limit))
        with contextlib.closing(pool):
            yield pool


def _traits_of_copies(opener: Callable[..., Any], limit: int | None) -> Fingerprint:
    """Says nothing of an env that only the workers' machines can make."""
    with contextlib.suppress(Exception), opener(default_num_envs=2) as envs:
        return fingerprinter(envs.members, limit, are_new=True)()
    return {}


def _shape_of(policy: Policy) -> PolicyShape:
    return PolicyShape(policy.spaces, NoiseShape.of(policy), policy.state_size)
