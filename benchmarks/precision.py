"""SAC's speed on Pendulum-v1 under `mixed_bfloat16`, against float32. The two agents take turns."""

import statistics
import time

import keras

import tfrl

ENV, STEPS = "Pendulum-v1", 100
agents = []
for policy in "float32", "mixed_bfloat16":
    keras.config.set_dtype_policy(policy)
    agents.append(tfrl.SAC(ENV, seed=0, warmup_steps=0))


def seconds(agent):
    started = time.perf_counter()
    agent.fit(ENV, STEPS, num_envs=1, verbose=0)
    return time.perf_counter() - started


ratios = [seconds(agents[0]) / seconds(agents[1]) for _ in range(6)][1:]
print(f"mixed_bfloat16 runs at {statistics.median(ratios):.2f} times the speed of float32")
