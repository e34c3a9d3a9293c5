"""Envs that are pure JAX functions, gymnax's and MuJoCo Playground's, behind one interface."""

import dataclasses
import functools
import json
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

from tfrl.core import InputError, Nest
from tfrl.core.leaf import LARGEST_VALUE
from tfrl.core.space import read_space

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
        return jax.jit(lambda seed: jax.tree.map(strongly_typed, self.reset(jax.random.PRNGKey(seed))))

    @functools.cached_property
    def compiled_step(self) -> Callable[..., Any]:
        return jax.jit(lambda seed, *inputs: jax.tree.map(strongly_typed, self.step(jax.random.PRNGKey(seed), *inputs)))


class CompiledEnv(gym.Env):
    """Plays one step a call, so that all that takes a Gymnasium env takes this one. `fit` on JAX uses `dynamics`."""

    def __init__(self, dynamics: Dynamics, limit: int | None = None) -> None:
        self.dynamics, self.limit = dynamics, limit or dynamics.limit
        self.observation_space, self.action_space = dynamics.observation_space, dynamics.action_space
        self.tfrl_privileged = dynamics.privileged
        self._space = read_space("observation", self.observation_space)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Nest, dict[str, Any]]:
        super().reset(seed=seed)
        (self._state, observation), self._steps = self.dynamics.compiled_reset(self._seed()), 0
        return self._on_host(observation), {}

    def step(self, action: Nest) -> tuple[Nest, float, bool, bool, dict[str, Any]]:
        self._state, observation, reward, *ends, info = self.dynamics.compiled_step(self._seed(), self._state, action)
        self._steps += 1
        terminated, truncated = (bool(np.asarray(flag).item()) for flag in ends)
        truncated = truncated or self._steps >= self.limit
        info = jax.device_get(info) if terminated or truncated else info
        return self._on_host(observation), np.asarray(reward).item(), terminated, truncated, info

    def _seed(self) -> np.integer:
        return self.np_random.integers(2**31, dtype=np.uint32)

    def _on_host(self, observation: Nest) -> Nest:
        parts = zip(self._space.leaves, self._space.flatten(observation), strict=True)
        return self._space.unflatten(np.array(part, leaf.dtype).reshape(leaf.shape) for leaf, part in parts)


def strongly_typed(value: Any) -> Any:
    """An env's state may start with a Python number, for which JAX would compile the step once more."""
    return jnp.asarray(value, jnp.result_type(value))


def as_env(source: Any) -> CompiledEnv:
    """Takes an env of either library, or the pair that `gymnax.make` returns."""
    if isinstance(source, tuple):
        return CompiledEnv(from_gymnax(*source))
    return CompiledEnv(from_gymnax(source) if hasattr(source, "step_env") else from_playground(source))


@functools.lru_cache(maxsize=8)
def named(library: str, name: str, arguments: str, limit: int | None = None) -> Dynamics:
    """Keeps the latest, so that all envs of one id compile once.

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
    """The env ends its episodes itself. What it would not have ended without `max_steps_in_episode` is a truncation."""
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
    layer = env
    while layer is not None:
        if (name := type(layer).__name__).endswith(_FOR_BRAX):
            raise InputError(
                f"The env is wrapped in {name}, as by wrap_for_brax_training. Give the env without that: tfrl runs "
                "many copies, limits their episodes and resets them itself."
            )
        layer = vars(layer).get("env")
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
    """Playground ends an episode whose physics have blown up. Nothing follows from the numbers of that last step."""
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
