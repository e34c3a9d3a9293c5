"""Whether time and memory grow faster than the work: `python benchmarks/scaling.py`. Each run is a new process."""

import json
import subprocess
import sys
import time

USUAL = {"envs": 8, "rollout": 256, "width": 32, "replay": 100_000}


def measure(sizes, off_policy):
    import gymnasium as gym
    import numpy as np
    from workloads import peak_megabytes

    import tfrl

    class Noise(gym.Env):
        observation_space, action_space = gym.spaces.Box(0, 1, (sizes["width"],)), gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return self.step(0)[0], {}

        def step(self, action):
            observation = self.np_random.random(sizes["width"], "float32")
            return observation, float(action), observation[0] < 0.01, False, {}

    if off_policy:
        agent, steps = tfrl.DQN(Noise, seed=0, replay_size=sizes["replay"]), 8192
        part = tfrl.Episodes(np.zeros((10_001, sizes["width"]), "float32"), np.zeros(10_000, int), np.zeros(10_000))
        for _ in range(sizes["replay"] // 10_000):
            agent.replay.add(part)
    else:
        agent, steps = tfrl.PPO(Noise, seed=0, rollout_steps=sizes["rollout"]), 20_480
    agent.fit(Noise, 1, num_envs=sizes["envs"], verbose=0)
    started = time.perf_counter()
    agent.fit(Noise, steps, num_envs=sizes["envs"], verbose=0)
    print(json.dumps([(time.perf_counter() - started) / steps * 1e6, peak_megabytes()]))


if len(sys.argv) > 1:
    measure(*json.loads(sys.argv[1]))
else:
    print("| agent | ten times the | µs a step | peak MB |\n| --- | --- | --- | --- |")
    for name, grown in [("PPO", key) for key in ("", "envs", "rollout", "width")] + [("DQN", ""), ("DQN", "replay")]:
        sizes = {key: size * (10 if key == grown else 1) for key, size in USUAL.items()}
        command = [sys.executable, __file__, json.dumps([sizes, name == "DQN"])]
        micros, megabytes = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        print(f"| {name} | {grown} | {micros:,.0f} | {megabytes:,.0f} |", flush=True)
