"""Registers the envs of this folder's policies that Gymnasium lacks. From the repository's root, their ids are
`saved_models.tasks:Duel-v0` and `saved_models.tasks:BlindCartPole-v0`."""

import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv


def blind_cartpole(**options):
    """CartPole without its two velocities, which a policy must then remember to work out."""
    env = CartPoleEnv(**options)
    space = gym.spaces.Box(env.observation_space.low[::2], env.observation_space.high[::2])
    return gym.wrappers.TransformObservation(env, lambda observation: observation[::2], space)


gym.register("Duel-v0", "examples.hybrid_actions:Duel", max_episode_steps=1)
gym.register("BlindCartPole-v0", blind_cartpole, max_episode_steps=500)
