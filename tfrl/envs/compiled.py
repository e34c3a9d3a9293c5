"""Envs that are pure JAX functions, gymnax's and MuJoCo Playground's, and whole rollouts of them in one call."""

import dataclasses
import functools
import json
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

from tfrl.core import InputError, Nest, Spaces, Transitions
from tfrl.core.leaf import LARGEST_VALUE, first_unusable_row
from tfrl.core.noise import draw
from tfrl.core.space import read_space
from tfrl.envs.batch import EnvBatch, PlainEnvs
from tfrl.envs.scores import Episode
from tfrl.envs.source import LocalSource, PolicyShape, Rollout, Sampler, check_not_diverged
from tfrl.envs.wrappers import layers

_NO_LIMIT = 2**30
_PRIVILEGED = "privileged_state"
"""The entry of a Playground observation that is meant for the critic."""
_FOR_BRAX = "VmapWrapper", "EpisodeWrapper", "AutoResetWrapper"
_Outcome = tuple[Any, Nest, Any, Any, Any, dict[str, Any]]


@dataclasses.dataclass(frozen=True, eq=False)
class Dynamics:
    """One env, without the library's automatic reset, which would hide each episode's final observation.

    Attributes:
        reset: From a random key to the state and the observation.
        step: From a key, the state and an action to the state, the observation, the reward, whether the episode
            terminated, whether the env truncated it, and a dict of numbers. A time limit is no termination.
        limit: After how many steps an episode is truncated in any case.
        privileged: The keys of the observation that the library keeps from the policy.
    """

    reset: Callable[[Any], tuple[Any, Nest]]
    step: Callable[[Any, Any, Nest], _Outcome]
    observation_space: gym.Space
    action_space: gym.Space
    limit: int
    privileged: tuple[str, ...] = ()

    @functools.cached_property
    def compiled_reset(self) -> Callable[..., Any]:
        return jax.jit(lambda seed: jax.tree.map(_strongly_typed, self.reset(jax.random.PRNGKey(seed))))

    @functools.cached_property
    def compiled_step(self) -> Callable[..., Any]:
        return jax.jit(
            lambda seed, *inputs: jax.tree.map(_strongly_typed, self.step(jax.random.PRNGKey(seed), *inputs))
        )


class CompiledEnv(gym.Env):
    """A compiled env as a Gymnasium env, which takes one step a call. `fit` on JAX uses its `dynamics` instead."""

    def __init__(self, dynamics: Dynamics, limit: int | None = None) -> None:
        self.dynamics, self.limit = dynamics, limit or dynamics.limit
        self.observation_space, self.action_space = dynamics.observation_space, dynamics.action_space
        self.tfrl_privileged = dynamics.privileged
        self._space = read_space("observation", self.observation_space)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Nest, dict[str, Any]]:
        super().reset(seed=seed)
        (self._state, observation), self._steps = self.dynamics.compiled_reset(_seed(self.np_random)), 0
        return self._on_host(observation), {}

    def step(self, action: Nest) -> tuple[Nest, float, bool, bool, dict[str, Any]]:
        self._state, observation, reward, *ends, info = self.dynamics.compiled_step(
            _seed(self.np_random), self._state, action
        )
        self._steps += 1
        terminated, truncated = (bool(np.asarray(flag).item()) for flag in ends)
        truncated = truncated or self._steps >= self.limit
        info = jax.device_get(info) if terminated or truncated else info
        return self._on_host(observation), np.asarray(reward).item(), terminated, truncated, info

    def _on_host(self, observation: Nest) -> Nest:
        parts = zip(self._space.leaves, self._space.flatten(observation), strict=True)
        return self._space.unflatten(np.array(part, leaf.dtype).reshape(leaf.shape) for leaf, part in parts)


def _seed(random: np.random.Generator) -> np.integer:
    return random.integers(2**31, dtype=np.uint32)


def _strongly_typed(value: Any) -> Any:
    """Fixes a value's dtype. An env's state may start with a Python number, for which JAX would compile again."""
    return jnp.asarray(value, jnp.result_type(value))


def as_env(source: Any) -> CompiledEnv:
    """Returns a Gymnasium env for an env of either library, or for the pair that `gymnax.make` returns."""
    if isinstance(source, tuple):
        return CompiledEnv(from_gymnax(*source))
    return CompiledEnv(from_gymnax(source) if hasattr(source, "step_env") else from_playground(source))


@functools.lru_cache(maxsize=8)
def named(library: str, name: str, arguments: str, limit: int | None = None) -> Dynamics:
    """Returns the dynamics of an id. The latest are cached, so that all envs of one id compile once.

    `arguments` is a JSON object. The env itself ends no episode for its length before `limit`.
    """
    options = json.loads(arguments)
    if library == "playground":
        from mujoco_playground import registry

        return from_playground(registry.load(name, config_overrides={"impl": "jax", **options}))
    import gymnax

    fields = vars(gymnax.make(name)[1]).keys() if options else set()
    env, params = gymnax.make(name, **{key: options[key] for key in options.keys() - fields})
    # A shorter limit leaves the parameter alone, since some envs show the share of it that has passed.
    longest = {"max_steps_in_episode": max(params.max_steps_in_episode, limit or 0)}
    return from_gymnax(env, params.replace(**longest | {key: options[key] for key in options.keys() & fields}))


def from_gymnax(env: Any, params: Any = None) -> Dynamics:
    """Returns the dynamics of a gymnax env. An end that only `max_steps_in_episode` causes is a truncation."""
    if "step_env" not in dir(type(env)):
        raise InputError(
            f"The env is wrapped in gymnax's {type(env).__name__}, which acts on steps that have been reset already. "
            "Give the env without it. tfrl flattens observations, normalises them and logs returns itself."
        )
    params = env.default_params if params is None else params
    unlimited = params.replace(max_steps_in_episode=_NO_LIMIT) if hasattr(params, "max_steps_in_episode") else params

    def reset(key: Any) -> tuple[Any, Nest]:
        observation, state = env.reset_env(key, params)
        return state, observation

    def step(key: Any, state: Any, action: Nest) -> _Outcome:
        observation, next_state, reward, done, info = env.step_env(key, state, action, params)
        # Before gymnax 1.0 the flag includes the time limit. XLA computes only once what the two calls share.
        terminated = jnp.logical_and(done, env.step_env(key, state, action, unlimited)[3])
        is_cut = env.is_truncated(next_state, params) if hasattr(env, "is_truncated") else False
        return next_state, observation, reward, terminated, jnp.logical_or(done, is_cut) & ~terminated, _numbers(info)

    spaces = _gymnasium_space(env.observation_space(params)), _gymnasium_space(env.action_space(params))
    return Dynamics(reset, step, *spaces, _NO_LIMIT)


def from_playground(env: Any) -> Dynamics:
    """Returns the dynamics of a Playground env, with the action repeat and the time limit of its config."""
    for name in (type(layer).__name__ for layer in layers(env)):
        if name.endswith(_FOR_BRAX):
            raise InputError(
                f"The env is wrapped in {name}, as by wrap_for_brax_training. Give the env without that: tfrl runs "
                "many copies, limits their episodes and resets them itself."
            )
    config = env.unwrapped._config
    repeats = config.get("action_repeat", 1)

    def reset(key: Any) -> tuple[Any, Nest]:
        return (state := env.reset(key)), state.obs

    def step(key: Any, state: Any, action: Nest) -> _Outcome:
        before, reward, terminated = jax.tree.map(jnp.asarray, state.obs), 0.0, False
        for _ in range(repeats):
            state = env.step(state, action)
            terminated = terminated | (state.done > 0)
            reward = reward + _repaired(terminated, state.reward, 0)
        observation = jax.tree.map(functools.partial(_repaired, terminated), state.obs, before)
        metrics = {name: _repaired(terminated, value, 0) for name, value in _numbers(state.metrics).items()}
        return state, observation, reward, terminated, jnp.zeros((), bool), metrics

    def unbounded(array: Any) -> gym.Space:
        return gym.spaces.Box(-np.inf, np.inf, array.shape)

    seen = jax.eval_shape(reset, jax.random.PRNGKey(0))[1]
    entries = {key: unbounded(seen[key]) for key in seen} if isinstance(seen, Mapping) else {}
    spaces = gym.spaces.Dict(entries) if entries else unbounded(seen), gym.spaces.Box(-1, 1, (env.action_size,))
    privileged = (_PRIVILEGED,) if entries.keys() > {_PRIVILEGED} else ()
    return Dynamics(reset, step, *spaces, config.get("episode_length", _NO_LIMIT) // repeats, privileged)


def _repaired(terminated: Any, value: Any, replacement: Any) -> Any:
    """Replaces the NaN of a step at which Playground ended an episode because its physics had blown up."""
    return jnp.where(terminated & ~(jnp.abs(value * 1.0) < LARGEST_VALUE), replacement, value)


def _numbers(info: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in info.items() if getattr(value, "shape", None) == ()}


def _gymnasium_space(space: Any) -> gym.Space:
    if isinstance(parts := getattr(space, "spaces", None), Mapping):
        return gym.spaces.Dict({key: _gymnasium_space(part) for key, part in parts.items()})
    if parts is not None:
        return gym.spaces.Tuple(map(_gymnasium_space, parts))
    if hasattr(space, "n"):
        return gym.spaces.Discrete(int(space.n))
    return gym.spaces.Box(np.full(space.shape, space.low, "float32"), np.full(space.shape, space.high, "float32"))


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
        return jax.tree.map(lambda array: self.policy.spread(_strongly_typed(array)), carry)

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
    """Takes each collection in one compiled call. Only a source `with_sampler` steps the env objects, on the host."""

    def __init__(self, envs: EnvBatch, sampler: Callable[[], Sampler], program: Program, limit: int) -> None:
        super().__init__(envs, sampler, program.policy.shape)
        self._program, self._limit, self._ended = program, limit, list[Episode]()

    def snapshot(self) -> list[Any]:
        return self._program.policy.weights()

    def restart(self, random: np.random.Generator) -> None:
        self._generator = random
        self._carry = self._program.start(_seed(random), self.size)
        self._costs: list[Any] = [None] * self.size

    def rollouts(self, steps: int, *, may_lag: bool) -> list[Rollout]:
        return [Rollout(self._run_program(steps, at_random=False), slice(self.size))]

    def rows(self, count: int | None, *, at_random: bool) -> tuple[Transitions, list[int]]:
        parts = [self._run_program(math.ceil((count or 1) / self.size), at_random=at_random)]
        while count is None and not (parts[-1].terminations | parts[-1].truncations).any():
            parts.append(self._run_program(1, at_random=at_random))
        steps = Transitions.joined(parts, axis=0)
        return steps.map(lambda array: array.reshape(-1, *array.shape[2:])), [*range(self.size)] * len(steps.rewards)

    def pop_finished(self) -> list[Episode]:
        finished, self._ended = self._ended, []
        return finished

    def running(self) -> list[Episode]:
        figures = zip(self._carry.returns.tolist(), self._carry.lengths.tolist(), strict=True)
        return [Episode(env, *each, {}, None, self._costs[env]) for env, each in enumerate(figures)]

    def _run_program(self, count: int, *, at_random: bool) -> Transitions:
        policy, random, spaces, shape = self._program.policy, self._generator, self.envs.spaces, (count, self.size)
        noise = random.random((*shape, policy.shape.noise.size), "float32")
        leaves = spaces.action.leaves if at_random else []
        chosen = [draw(leaf, count * self.size, random).reshape(*shape, *leaf.shape) for leaf in leaves]
        self._carry, outputs = self._program.run(
            self.held or self.snapshot(), self._carry, self._limit, _seed(random), noise, *chosen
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
        finals = np.where(steps.terminations[ends], steps.rewards[ends].astype(object), np.array(None))
        rule = self.envs.cost_rule
        costs = info.get(rule.key)
        if rule.is_needed and (costs is None or first_unusable_row(costs := costs.astype("float64")) is not None):
            raise rule.error(None if costs is None else "not finite")
        sums = [None] * len(infos) if costs is None else self._summed(costs, steps.terminations | steps.truncations)
        self._ended += map(
            Episode, ends[1].tolist(), returns[ends].tolist(), lengths[ends].tolist(), infos, finals, sums
        )
        return steps._replace(actions=spaces.action.from_tensors(steps.actions), costs=[costs] * rule.is_needed)

    def _summed(self, costs: np.ndarray, ends: np.ndarray) -> list[Any]:
        """Adds (steps, envs) costs to the running episodes', and returns the sums of those that end, in their order."""
        running, sums = np.array([each or 0.0 for each in self._costs]), []
        for row, ended in zip(costs, ends, strict=True):
            running += row
            sums += running[ended].tolist()
            running[ended] = 0
        self._costs = running.tolist()
        return sums
