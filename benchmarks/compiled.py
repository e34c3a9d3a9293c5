"""PPO on a compiled env: `KERAS_BACKEND=jax python benchmarks/compiled.py SEED...`. It needs the extra `playground`."""

import sys
import tempfile
import time
from pathlib import Path

import tfrl

ENV = "playground:CartpoleBalance"
SETTINGS = {"rollout_steps": 32, "batch_size": 512, "passes": 4}

if __name__ == "__main__":
    for seed in map(int, sys.argv[1:]):
        started, agent = time.perf_counter(), tfrl.PPO(ENV, seed=seed, **SETTINGS)
        speed = agent.fit(ENV, 4_000_000, num_envs=128, verbose=0).history["steps_per_second"][-1]
        seconds = time.perf_counter() - started
        with tempfile.TemporaryDirectory() as folder:
            actor = tfrl.runtime.load(agent.export(Path(folder, "policy.tflite"), verbose=False))
        own, exported = (tfrl.evaluate(each, ENV, 5, seed=0)["episode_return"] for each in (agent, actor))
        print(f"seed {seed}: {own:.1f}, its export {exported:.1f}, {speed:,.0f} steps/s, {seconds:.0f} s", flush=True)
