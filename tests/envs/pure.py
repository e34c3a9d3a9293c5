"""Probes in the interfaces of gymnax and MuJoCo Playground."""

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces
from jax.interpreters import batching


@struct.dataclass
class State(environment.EnvState):
    length: int


@struct.dataclass
class Params(environment.EnvParams):
    max_steps_in_episode: int = 4
    reward: float = 1.0


class Countdown(environment.Environment):
    """Shows its time and its length, from 2 to 6, and terminates there. Like gymnax 0.0.9's, its flag has the limit."""

    default_params = Params()

    def reset_env(self, key, params):
        state = State(0, jax.random.randint(key, (), 2, 7))
        return self.get_obs(state), state

    def step_env(self, key, state, action, params):
        state = state.replace(time=state.time + 1)
        done = (state.time >= state.length) | (state.time >= params.max_steps_in_episode)
        return self.get_obs(state), state, params.reward * jnp.ones(()), done, {"length": state.length}

    def get_obs(self, state, params=None, key=None):
        return jnp.array([state.time, state.length], "float32")

    def action_space(self, params=None):
        return spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Box(0, 6, (2,))


@struct.dataclass
class Contacts:
    """As in MuJoCo Warp's state, `vmap` gives this buffer no row for each env."""

    buffer: jax.Array


batching.register_vmappable(Contacts, int, int, lambda *given: given[2], lambda *given: given[2], None)


@struct.dataclass
class Physics:
    obs: dict
    reward: float
    done: float
    metrics: dict
    contacts: Contacts


class Blast:
    """Counts its steps, until the third makes every number NaN. tfrl tells Playground's envs by their module."""

    __module__ = "mujoco_playground.probe"
    action_size = 1

    def __init__(self, ends=True):
        self.unwrapped, self._config, self.ends = self, {"episode_length": 10}, ends

    def reset(self, key):
        return self.at(jnp.zeros(()))

    def step(self, state, action):
        time = state.obs["state"][0] + 1
        return self.at(jnp.where(time == 3, jnp.nan, time))

    def at(self, time):
        seen = {"state": time[None], "privileged_state": jnp.full(2, time)}
        return Physics(
            seen, 1 + 0 * time, 1.0 * (jnp.isnan(time) & self.ends), {"height": time}, Contacts(jnp.zeros(5))
        )


class BraxAutoResetWrapper:
    __module__ = Blast.__module__

    def __init__(self, env):
        self.env = env
