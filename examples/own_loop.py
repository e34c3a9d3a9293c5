"""A program that owns the loop, as a game or a simulator does, and gives the agent only `act` and `update`."""

import sys

import gymnasium as gym

import tfrl


def play_one_episode(agent, env):
    observations, actions, rewards, terminations = [env.reset()[0]], [], [], []
    agent.reset()
    terminated = truncated = False
    while not (terminated or truncated):
        actions.append(agent.act(observations[-1], deterministic=False))
        observation, reward, terminated, truncated, _ = env.step(actions[-1])
        observations.append(observation)  # So the last one is the final observation.
        rewards.append(reward)
        terminations.append(terminated)
    return tfrl.Episodes(observations, actions, rewards, terminations)


def train(algorithm, seed, steps=100_000):
    """Returns the agent as soon as its greedy policy keeps the pole up."""
    env = gym.make("CartPole-v1")
    env.reset(seed=seed)
    agent = algorithm(tfrl.Spaces(env.observation_space, env.action_space), seed=seed)
    played, next_check = [], 5000
    while agent.env_steps < steps:
        played.append(play_one_episode(agent, env))
        if sum(map(len, played)) >= 500:
            agent.update(tfrl.Episodes.concatenate(played))
            played.clear()
        if agent.env_steps >= next_check:
            next_check += 5000
            if agent.evaluate("CartPole-v1", 20, seed=1000)["episode_return"] == 500:
                break
    return agent


if __name__ == "__main__":
    for algorithm in tfrl.PPO, tfrl.DQN:
        agent = train(algorithm, seed=0, steps=int(sys.argv[1]) if sys.argv[1:] else 100_000)
        score = agent.evaluate("CartPole-v1", seed=0)["episode_return"]
        print(f"{agent.name}: a mean return of {score} after {agent.env_steps:,} steps")
