"""Learning on a device: `python benchmarks/on_device.py DEVICE_PYTHON ppo|sac|cartpole SEED...`.

This process trains and exports. DEVICE_PYTHON, that of a virtualenv with NumPy, LiteRT, Gymnasium and tfrl without its
dependencies, does the rest. `ppo` and `sac` adapt to pendulums of other masses. `cartpole` starts from untrained
weights, with the settings of the workload ppo-cartpole-1.
"""

import subprocess
import sys
import time
from pathlib import Path

FOLDER = Path("build/on-device")
RUNS = {
    "ppo": ("PPO", "Pendulum-v1", {"gamma": 0.95}, 100_000, 100_000),
    "sac": ("SAC", "Pendulum-v1", {"network": (64, 64), "batch_size": 128, "update_every": 32}, 12_000, 15_000),
    "cartpole": ("PPO", "CartPole-v1", {"normalize_observations": False, "normalize_rewards": False}, 0, 60_000),
}
"""The algorithm, the env, the settings, and the steps before the export and on the device."""
LIGHT = 0.05


def ship(task, seed):
    import tfrl

    algorithm, env, settings, steps, _ = RUNS[task]
    if not (path := FOLDER / f"{task}-{seed}.tflite").exists():
        agent = getattr(tfrl, algorithm)(env, seed=seed, **settings)
        if steps:
            agent.fit(env, steps, verbose=0)
        agent.export(path, trainable=True)
    return path


def on_device(task, path):
    started = time.perf_counter()
    import tfrl

    actor = tfrl.runtime.load(path)
    actor.act(actor.spaces.observation.leaves[0].low * 0 if task != "cartpole" else [0, 0, 0, 0])
    start = time.perf_counter() - started
    import gymnasium as gym

    def make(mass):
        env = gym.make(RUNS[task][1])
        env.unwrapped.m = mass
        return env

    def score(mass):
        return tfrl.evaluate(actor, lambda: make(mass), 100, seed=0)["episode_return"]

    usual, shipped, started = score(1), score(LIGHT), time.process_time()
    steps = actor.fit(make(LIGHT), RUNS[task][-1], verbose=False)["env_steps"][-1] - RUNS[task][-2]
    speed, adapted = steps / (time.process_time() - started), score(LIGHT)
    regained = (
        f", {usual:.0f} with the usual mass, {(adapted - shipped) / (usual - shipped):.0%} regained"
        if task != "cartpole"
        else ""
    )
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    print(f"{path}: {shipped:.0f} to {adapted:.0f}{regained}")
    print(f"  {speed:,.0f} steps/s, start {start:.2f} s, peak {peak:.0f} MB", flush=True)


if __name__ == "__main__":
    python, task, *rest = sys.argv[1:]
    if python == "here":
        on_device(task, *rest)
    else:
        for seed in map(int, rest):
            subprocess.run([python, __file__, "here", task, ship(task, seed)], check=True)
