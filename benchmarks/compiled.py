"""PPO on a compiled env: `KERAS_BACKEND=jax python benchmarks/compiled.py TASK SEED...`.

The task is `breakout`, which needs the extra `gymnax`, or `balance`, which needs `playground`.
"""

import sys
import tempfile
import time
from pathlib import Path

import tfrl

STEPS, NUM_ENVS = 4_000_000, 128
SETTINGS = {"rollout_steps": 32, "batch_size": 512, "passes": 4}
TASKS = {
    "balance": ("playground:CartpoleBalance", 5, {}),
    "breakout": ("gymnax:Breakout-MinAtar", 100, {"network": (128, 128), "activation": "relu", "entropy_weight": 0.01}),
}
"""The env, the number of episodes that are scored, and further settings."""

if __name__ == "__main__":
    env, episodes, settings = TASKS[sys.argv[1]]
    for seed in map(int, sys.argv[2:]):
        started, agent = time.perf_counter(), tfrl.PPO(env, seed=seed, **SETTINGS, **settings)
        speed = agent.fit(env, STEPS, num_envs=NUM_ENVS, verbose=0).history["steps_per_second"][-1]
        seconds = time.perf_counter() - started
        with tempfile.TemporaryDirectory() as folder:
            actor = tfrl.runtime.load(agent.export(Path(folder, "policy.tflite"), verbose=False))
        own, exported = (tfrl.evaluate(each, env, episodes, seed=0)["episode_return"] for each in (agent, actor))
        print(f"seed {seed}: {own:.1f}, its export {exported:.1f}, {speed:,.0f} steps/s, {seconds:.0f} s", flush=True)
