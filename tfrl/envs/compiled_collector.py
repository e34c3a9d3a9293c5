"""Collecting from compiled envs on JAX: the policy and all envs take a whole rollout in one call."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

from tfrl.core import InputError, Nest, Spaces, Transitions
from tfrl.core.leaf import first_unusable_row
from tfrl.core.noise import draw
from tfrl.envs.batch import EnvBatch, Episode
from tfrl.envs.collector import Sampler, check_not_diverged
from tfrl.envs.compiled import CompiledEnv, Dynamics, strongly_typed
from tfrl.envs.plain import PlainEnvs
from tfrl.envs.source import LocalSource, PolicyShape, Rollout


class TracedPolicy(NamedTuple):
    """What a compiled call needs in order to act."""

    weights: Callable[[], list[Any]]
    sample: Callable[..., list[Any]]
    """A `Sampler` that takes the weights first."""
    shape: PolicyShape
    spread: Callable[[Any], Any]
    """Shares an array's rows among the devices."""


class _Carry(NamedTuple):
    """All that lasts from one step to the next, with a row for each env. It stays on the devices."""

    states: Any
    observations: list[Any]
    memory: list[Any]
    noise: Any
    returns: Any
    lengths: Any


class Program:
    """The compiled functions for one policy and one kind of env."""

    def __init__(self, dynamics: Dynamics, spaces: Spaces, policy: TracedPolicy) -> None:
        self._dynamics, self._spaces, self.policy = dynamics, spaces, policy
        self.start, self.run = jax.jit(self._start, static_argnums=1), jax.jit(self._run)

    def _start(self, seed: Any, size: int) -> _Carry:
        states, observations = jax.vmap(self._dynamics.reset)(jax.random.split(jax.random.PRNGKey(seed), size))
        shape = self.policy.shape
        memory = [jnp.zeros((size, shape.state_size))] if shape.state_size else []
        counts = jnp.zeros(size), jnp.zeros(size, "int32")
        carry = _Carry(states, self._leaves(observations), memory, jnp.zeros((size, shape.noise.size)), *counts)
        return jax.tree.map(lambda array: self.policy.spread(strongly_typed(array)), carry)

    def _run(self, weights: list[Any], carry: _Carry, limit: Any, seed: Any, noise: Any, *chosen: Any) -> Any:
        """Takes a step for each row of `noise`. `chosen` are any actions to take in place of the policy's."""
        keys = jax.random.split(jax.random.PRNGKey(seed), (len(noise), 2))
        return jax.lax.scan(functools.partial(self._step, weights, limit), carry, (keys, noise, chosen))

    def _step(self, weights: list[Any], limit: Any, carry: _Carry, inputs: Any) -> tuple[_Carry, Any]:
        (keys, noise, chosen), shape, action = inputs, self.policy.shape, self._spaces.action
        carry, size = jax.tree.map(self.policy.spread, carry), len(noise)
        noise = _where(carry.lengths % shape.noise.steps == 0, noise, carry.noise)
        seen = carry.observations[: len(shape.spaces.observation.leaves)]
        outputs, parts = self.policy.sample(weights, *seen, *carry.memory, noise), len(action.leaves)
        actions, memory, samples = list(chosen) or outputs[:parts], outputs[parts:-parts], outputs[-parts:]
        states, observations, rewards, terminations, truncations, info = jax.vmap(self._dynamics.step)(
            jax.random.split(keys[0], size), carry.states, action.unflatten(actions)
        )
        rewards, terminations = rewards.reshape(size).astype("float32"), terminations.reshape(size).astype(bool)
        after = _Carry(states, self._leaves(observations), memory, noise, carry.returns + rewards, carry.lengths + 1)
        after = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), after, carry)
        truncations = (truncations.reshape(size) | (after.lengths >= limit)) & ~terminations
        ends, no = terminations | truncations, jnp.zeros(size, bool)

        def restarted() -> _Carry:
            return jax.tree.map(functools.partial(_where, ends), self._start(keys[1, 0], size), after)

        outcome = rewards, after.observations, terminations, truncations, no
        steps = Transitions(carry.observations, actions, samples, *outcome, carry.memory, memory)
        return jax.lax.cond(ends.any(), restarted, lambda: after), (steps, after.returns, after.lengths, info)

    def _leaves(self, observations: Nest) -> list[Any]:
        space = self._spaces.observation
        parts = zip(space.leaves, space.flatten(observations), strict=True)
        return [jnp.reshape(part, (-1, *leaf.shape)).astype(leaf.tensor_dtype) for leaf, part in parts]


def _where(rows: Any, chosen: Any, others: Any) -> Any:
    if others.shape[:1] != rows.shape:  # MuJoCo Warp's state has buffers that all envs share.
        return others
    return jnp.where(rows.reshape(-1, *[1] * (others.ndim - 1)), chosen, others)


def shared_dynamics(envs: EnvBatch) -> tuple[Dynamics, int] | None:
    """Returns the functions and the time limit, if all envs have the same and no wrapper changes them."""
    found = set()
    for env in envs.envs if isinstance(envs, PlainEnvs) and not envs.spaces.mask else [None]:
        inner = env.env if type(env) is gym.wrappers.TimeLimit else env
        if not isinstance(inner, CompiledEnv):
            return None
        found.add((inner.dynamics, min(inner.limit, getattr(env, "_max_episode_steps", inner.limit))))
    return found.pop() if len(found) == 1 else None


class CompiledSource(LocalSource):
    """Leaves `envs` alone, but for a source `with_sampler`, whose sampler runs on the host."""

    def __init__(self, envs: EnvBatch, sampler: Callable[[], Sampler], program: Program, limit: int) -> None:
        super().__init__(envs, sampler, program.policy.shape)
        self._program, self._limit, self._ended = program, limit, list[Episode]()

    def restart(self, random: np.random.Generator) -> None:
        self._numbers = random
        self._carry = self._program.start(self._seed(), self.size)

    def rollouts(self, steps: int, *, may_lag: bool) -> list[Rollout]:
        return [Rollout(self._collect(steps, at_random=False), slice(self.size))]

    def rows(self, count: int | None, *, at_random: bool) -> tuple[Transitions, list[int]]:
        parts = [self._collect(math.ceil((count or 1) / self.size), at_random=at_random)]
        while count is None and not (parts[-1].terminations | parts[-1].truncations).any():
            parts.append(self._collect(1, at_random=at_random))
        steps = Transitions.joined(parts, axis=0)
        return steps.map(lambda array: array.reshape(-1, *array.shape[2:])), [*range(self.size)] * len(steps.rewards)

    def pop_finished(self) -> list[Episode]:
        finished, self._ended = self._ended, []
        return finished

    def running(self) -> list[Episode]:
        figures = zip(self._carry.returns.tolist(), self._carry.lengths.tolist(), strict=True)
        return [Episode(env, *each, {}) for env, each in enumerate(figures)]

    def _collect(self, count: int, *, at_random: bool) -> Transitions:
        policy, random, spaces, shape = self._program.policy, self._numbers, self.envs.spaces, (count, self.size)
        noise = random.random((*shape, policy.shape.noise.size), "float32")
        leaves = spaces.action.leaves if at_random else []
        chosen = [draw(leaf, count * self.size, random).reshape(*shape, *leaf.shape) for leaf in leaves]
        self._carry, outputs = self._program.run(
            policy.weights(), self._carry, self._limit, self._seed(), noise, *chosen
        )
        steps, returns, lengths, info = jax.tree.map(np.asarray, outputs)
        check_not_diverged([*steps.samples, *steps.next_states])
        for label, array in [
            ("reward", steps.rewards),
            *zip(spaces.observation.labels, steps.next_observations, strict=True),
        ]:
            if first_unusable_row(array) is not None:
                raise InputError(f"The env returned NaN, infinity or a number beyond 1e18 in its {label}. Fix the env.")
        ends = (steps.terminations | steps.truncations).nonzero()
        infos = [
            dict(zip(info, row, strict=True))
            for _, *row in zip(ends[0], *(each[ends] for each in info.values()), strict=True)
        ]
        self._ended += map(Episode, ends[1].tolist(), returns[ends].tolist(), lengths[ends].tolist(), infos)
        return steps._replace(actions=spaces.action.from_tensors(steps.actions))

    def _seed(self) -> np.integer:
        return self._numbers.integers(2**31, dtype=np.uint32)
