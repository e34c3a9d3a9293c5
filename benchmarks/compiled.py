"""PPO on a compiled env: `KERAS_BACKEND=jax python benchmarks/compiled.py playground|minatar SEED...`.

They need the extras `playground` and `gymnax`.
"""

import sys
import tempfile
import time
from pathlib import Path

import tfrl

SETTINGS = {"rollout_steps": 32, "batch_size": 512, "passes": 4}
RUNS = {
    "playground": ("playground:CartpoleBalance", 4_000_000, 5),
    "minatar": ("gymnax:Breakout-MinAtar", 4_000_000, 20),
}

if __name__ == "__main__":
    env, steps, episodes = RUNS[sys.argv[1]]
    for seed in map(int, sys.argv[2:]):
        started, agent = time.perf_counter(), tfrl.PPO(env, seed=seed, **SETTINGS)
        speed = agent.fit(env, steps, num_envs=128, verbose=0).history["steps_per_second"][-1]
        seconds = time.perf_counter() - started
        with tempfile.TemporaryDirectory() as folder:
            actor = tfrl.runtime.load(agent.export(Path(folder, "policy.tflite"), verbose=False))
        own, exported = (tfrl.evaluate(each, env, episodes, seed=0)["episode_return"] for each in (agent, actor))
        print(f"seed {seed}: {own:.1f}, its export {exported:.1f}, {speed:,.0f} steps/s, {seconds:.0f} s", flush=True)
