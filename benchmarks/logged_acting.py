"""Times `act` with its `reward` on the shipped CartPole policy: `python benchmarks/logged_acting.py [FOLDER]`.

The log goes to a temporary folder within FOLDER. The figures are processor time, the system's included.
"""

import statistics
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np

import tfrl

POLICY = Path(__file__).parents[1] / "saved_models" / "cartpole" / "policy.tflite"
OBSERVATION = np.float32([0, 0, 0.1, 1])
CALLS, ROUNDS = 500, 21

with tempfile.TemporaryDirectory(dir=sys.argv[1] if len(sys.argv) > 1 else None) as folder:
    plain, logged = tfrl.runtime.load(POLICY), tfrl.runtime.load(POLICY, log=folder)
    cases = {
        "Greedy act": lambda: plain.act(OBSERVATION),
        "Sampled act": lambda: plain.act(OBSERVATION, deterministic=False),
        "Logged greedy act and reward": lambda: (logged.act(OBSERVATION), logged.reward(1.0)),
        "Logged sampled act and reward": lambda: (logged.act(OBSERVATION, deterministic=False), logged.reward(1.0)),
    }
    rounds = [
        [timeit.timeit(case, timer=time.process_time, number=CALLS) / CALLS for case in cases.values()]
        for _ in range(ROUNDS)
    ]
    for name, seconds in zip(cases, zip(*rounds, strict=True), strict=True):
        print(f"{name}: {statistics.median(seconds) * 1e6:.1f} µs, and at best {min(seconds) * 1e6:.1f}")
    started = time.process_time()
    steps = len(tfrl.Episodes.load(folder))
    print(f"Reading its {steps:,} steps: {time.process_time() - started:.2f} s")
    logged = None  # Windows deletes no file that is open.
