"""Hindsight replay on bit flipping (Andrychowicz et al. 2017), where chance almost never finds the only reward."""

import gymnasium as gym
from gymnasium import spaces

import tfrl


class Bits(gym.Env):
    """Each action flips one bit. Every step costs 1 until the bits are the goal's."""

    def __init__(self, count=15):
        self.observation_space = spaces.Dict(
            achieved_goal=spaces.MultiBinary(count), desired_goal=spaces.MultiBinary(count)
        )
        self.action_space = spaces.Discrete(count)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, self.action_space.n), dtype="int8")
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.bits[action] ^= 1
        self.steps += 1
        reward, done = self.compute_reward(self.bits, self.goal, {}), self.compute_terminated(self.bits, self.goal, {})
        return self.observe(), float(reward), bool(done), self.steps == self.action_space.n, {"is_success": done}

    def observe(self):
        return {"achieved_goal": self.bits.copy(), "desired_goal": self.goal.copy()}

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(axis=-1)

    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0


def trained(seed, hindsight):
    agent = tfrl.DQN(Bits, seed=seed, hindsight=hindsight, network=256, key_torsos=False, gamma=0.9, n_step=1)
    agent.fit(Bits, steps=100_000, info_keys=["is_success"])
    return agent.evaluate(Bits, 200, seed=0, info_keys=["is_success"])


if __name__ == "__main__":
    for hindsight in False, True:
        scores = trained(0, hindsight)
        print(f"hindsight={hindsight}: {scores['is_success']:.0%} solved, mean return {scores['episode_return']:.1f}")
