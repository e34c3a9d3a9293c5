"""Several agents: `python benchmarks/multi_agent.py tfrl|peer central|own SEED...` on simple_spread, or `scaling`.

The peer is Stable-Baselines3's PPO with a shared policy, the same settings and true truncations. A `central` critic
also sees the env's state, and an `own` one only its agent's observation.
"""

import functools
import sys
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from mpe2.simple_spread_v4 import parallel_env
from pettingzoo import ParallelEnv

STEPS, ENVS, ROLLOUT, BATCH, PASSES, GAMMA, RATE, EPISODES = 300_000, 4, 128, 256, 10, 0.9, 1e-3, 200


def played(act):
    """The mean return of an agent, in a plain loop that calls `act` once for each."""
    env, total = parallel_env(), 0
    for seed in range(EPISODES):
        observations, _ = env.reset(seed=seed)
        while env.agents:
            observations, rewards, *_ = env.step({name: act(observations[name]) for name in env.agents})
            total += np.mean(list(rewards.values()))
    return total / EPISODES


def ours(seed, is_central):
    import tfrl

    settings = {"rollout_steps": ROLLOUT, "batch_size": BATCH, "passes": PASSES, "gamma": GAMMA, "learning_rate": RATE}
    agent = tfrl.PPO(
        parallel_env, seed=seed, privileged=["state"] if is_central else None, key_torsos=False, **settings
    )
    agent.fit(parallel_env, STEPS, num_envs=ENVS, verbose=0)
    with tempfile.TemporaryDirectory() as folder:
        actor = tfrl.runtime.load(agent.export(Path(folder, "policy.tflite"), verbose=False))
    own = agent.evaluate(parallel_env, EPISODES, seed=0)["episode_return"]
    exported = played(lambda seen: actor.act({"observation": seen} if is_central else seen))
    return f"{own:.2f}, and its export {exported:.2f}"


def peer(seed, is_central):
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import VecEnv, VecNormalize

    own_size, extra = 18, 54 * is_central

    def viewed(env, observations):
        return {name: np.append(own, env.state()[:extra]) for name, own in observations.items()}

    class Rows(VecEnv):
        seed = close = set_attr = env_method = env_is_wrapped = lambda *_, **__: None

        def __init__(self):
            self.envs = [parallel_env() for _ in range(ENVS)]
            env, self.names = self.envs[0], self.envs[0].possible_agents
            space = gym.spaces.Box(-np.inf, np.inf, (own_size + extra,))
            super().__init__(ENVS * len(self.names), space, env.action_space("agent_0"))

        def get_attr(self, name, indices=None):
            return [None] * self.num_envs

        def reset(self):
            starts = [viewed(env, env.reset(100 * seed + index)[0]) for index, env in enumerate(self.envs)]
            return np.array([row for start in starts for row in start.values()])

        def step_async(self, actions):
            self.actions = actions.reshape(ENVS, -1)

        def step_wait(self):
            rows = []
            for env, actions in zip(self.envs, self.actions, strict=True):
                last, rewards, *_ = env.step(dict(zip(self.names, actions, strict=True)))
                last = viewed(env, last)
                seen = viewed(env, env.reset()[0]) if (done := not env.agents) else last
                infos = {name: {"terminal_observation": last[name], "TimeLimit.truncated": True} for name in last}
                rows += [(seen[name], rewards[name], done, infos[name] if done else {}) for name in self.names]
            *arrays, infos = zip(*rows, strict=True)
            return *map(np.array, arrays), list(infos)

    env = VecNormalize(Rows(), gamma=GAMMA)
    model = PPO("MlpPolicy", env, RATE, ROLLOUT, BATCH, PASSES, GAMMA, seed=seed)
    is_own = torch.arange(own_size + extra) < own_size  # The policy gets zeros in place of the state.
    model.policy.mlp_extractor.policy_net.register_forward_pre_hook(lambda _, inputs: inputs[0] * is_own)
    model.learn(STEPS)
    score = played(lambda seen: model.predict(env.normalize_obs(np.pad(seen, (0, extra))), deterministic=True)[0])
    return f"{score:.2f}"


class Crowd(ParallelEnv):
    """Costs next to nothing, so that what grows is tfrl's own time. Its agents leave at different steps."""

    def __init__(self, count):
        self.possible_agents, self.seen = list(range(count)), np.zeros(16, "float32")

    def observation_space(self, agent):
        return gym.spaces.Box(-1, 1, (16,))

    def action_space(self, agent):
        return gym.spaces.Discrete(5)

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return dict.fromkeys(self.agents, self.seen), {}

    def step(self, actions):
        self.time += 1
        self.agents = [name for name in actions if self.time < 40 + name % 10]
        ended = {name: self.time == 40 + name % 10 for name in actions}
        return dict.fromkeys(actions, self.seen), dict.fromkeys(actions, 1.0), ended, dict.fromkeys(actions, False), {}


def scaling():
    import tfrl

    for count in 10, 30, 100:
        agent = tfrl.PPO(env := functools.partial(Crowd, count), seed=0)
        agent.fit(env, 1, num_envs=1, verbose=0)
        started, before = time.process_time(), agent.env_steps
        agent.fit(env, 40_000, num_envs=1, verbose=0)
        each = 1e6 * (time.process_time() - started) / (agent.env_steps - before)
        print(f"{count} agents: {each * count:,.0f} µs of CPU for a step of all, {each:.0f} µs for each")


if __name__ == "__main__":
    if sys.argv[1] == "scaling":
        scaling()
    for number in map(int, sys.argv[3:]):
        train, is_central = {"tfrl": ours, "peer": peer}[sys.argv[1]], {"central": True, "own": False}[sys.argv[2]]
        print(f"{sys.argv[1]}, {sys.argv[2]}, seed {number}:", train(number, is_central), flush=True)
