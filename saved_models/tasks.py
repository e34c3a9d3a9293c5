"""Registers the envs of this folder's policies that Gymnasium lacks. From the repository's root, their ids are
`saved_models.tasks:Duel-v0` and so on."""

import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv


def blind_cartpole(**options):
    """CartPole without its two velocities, which a policy must then remember to work out."""
    env = CartPoleEnv(**options)
    space = gym.spaces.Box(env.observation_space.low[::2], env.observation_space.high[::2])
    return gym.wrappers.TransformObservation(env, lambda observation: observation[::2], space)


class BestCoverage(gym.Wrapper):
    """Pays only for each rise of the reward, so that an episode's return is its highest one, which is PushT's score."""

    def reset(self, *, seed=None, options=None):
        self.best = 0.0
        return super().reset(seed=seed, options=options)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        before, self.best = self.best, max(self.best, reward)
        return observation, self.best - before, *rest


def push_t(**options):
    """PushT from keypoints. It needs `pip install gym-pusht 'pymunk<7'`."""
    from gym_pusht.envs import PushTEnv

    return BestCoverage(PushTEnv(obs_type="environment_state_agent_pos", **options))


gym.register("PushT-v0", push_t, max_episode_steps=300)
gym.register("Duel-v0", "examples.hybrid_actions:Duel", max_episode_steps=1)
gym.register("BlindCartPole-v0", blind_cartpole, max_episode_steps=500)
