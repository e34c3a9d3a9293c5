"""A probe in gymnax's interface."""

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces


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
