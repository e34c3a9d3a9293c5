"""From the arguments of `fit` to the source of its steps."""

import contextlib
import math
from typing import Any

import gymnasium as gym
import numpy as np

from tfrl import backend
from tfrl.collection.source import LocalSource, Source
from tfrl.envs.opening import EnvSource, open_envs
from tfrl.errors import ExportError, InputError, whole_number
from tfrl.export import worker as export_worker
from tfrl.runtime.noise import NoiseShape
from tfrl.workers.cluster import connected
from tfrl.workers.pool import WorkerPool
from tfrl.workers.worker import Assignment


def local_source(
    agent: Any, stack: contextlib.ExitStack, env: EnvSource, num_envs: int | None, limit: int | None, render: bool
) -> Source:
    """Compiles the policy in the form that is cheapest to call."""
    opening = open_envs(
        env,
        spaces=agent.spaces,
        num_envs=num_envs,
        default_num_envs=agent._default_num_envs(),
        max_episode_steps=limit,
        render_mode="human" if render else None,
    )
    envs, policy = stack.enter_context(opening), agent.policy
    agent._env_normalizes = envs.normalizes_observations
    specs, jit = policy._input_specs(envs.size, noise=True), agent._may_use_xla
    sampler = agent._inference.get(
        ("collect", envs.size, jit),
        lambda: backend.snapshot_function(policy._flat_samples, policy.variables, specs, jit=jit),
    )
    sampler()(*(np.zeros(spec.shape, spec.dtype) for spec in specs))  # JAX compiles at the first call.
    return LocalSource(envs, sampler, NoiseShape.of(policy), policy.state_size)


def worker_source(
    agent: Any, stack: contextlib.ExitStack, env: EnvSource, num_envs: int | None, limit: int | None, workers: int
) -> Source:
    if not (isinstance(env, str) or callable(env)):
        raise InputError("workers make their own envs, so env must be an id or a function that makes one.")
    if num_envs is None:
        num_envs = workers * math.ceil(agent._default_num_envs() / workers)
    each, left = divmod(whole_number("num_envs", num_envs), workers)
    if left:
        raise InputError(f"num_envs is {num_envs}, which {workers} workers cannot share evenly. Give a multiple.")
    policy, ray = agent.policy, stack.enter_context(connected(workers))
    try:
        model = agent._inference.get(("workers", each), lambda: export_worker.collecting_model(policy, each))
    except ExportError as error:
        raise InputError(f"workers run the policy in LiteRT. {error} Or use gymnasium's AsyncVectorEnv.") from error
    spec = gym.registry.get(env) if isinstance(env, str) else None
    variables = policy.variables
    assignment = Assignment(
        env, spec, each, limit, agent.spaces, model, len(variables), NoiseShape.of(policy), policy.state_size
    )
    pool = WorkerPool(ray, workers, assignment, lambda: [np.array(variable.numpy()) for variable in variables])
    stack.callback(pool.close)
    return pool
