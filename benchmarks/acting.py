"""Times `act`: `python benchmarks/acting.py PEERS_PYTHON`. Each figure is from new processes that take turns."""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

POLICY = Path(__file__).parents[1] / "saved_models" / "cartpole" / "policy.tflite"
OURS = f"import tfrl; act = tfrl.runtime.load({str(POLICY)!r}).act"
AGENT = f"import tfrl; act = tfrl.load({str(POLICY.with_name('agent.keras'))!r}).act"
THEIRS = "import stable_baselines3 as sb3; model = sb3.PPO('MlpPolicy', 'CartPole-v1')"
THEIRS += "; act = lambda observation: model.predict(observation, deterministic=True)"
LATENCY = """
import numpy, statistics, timeit
observation = numpy.float32([0, 0, 0.1, 1])
print(statistics.median(timeit.repeat(lambda: act(observation), number=200, repeat=15)) / 200)
"""
FIRST_ACTION = "; act([0, 0, 0.1, 1]); import resource; print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"


def run(python, program):
    started = time.perf_counter()
    figure = json.loads(subprocess.run([python, "-c", program], stdout=subprocess.PIPE, check=True).stdout)
    return figure, time.perf_counter() - started


pairs = [(run(sys.executable, OURS + LATENCY)[0], run(sys.argv[1], THEIRS + LATENCY)[0]) for _ in range(5)]
ours, theirs = map(statistics.median, zip(*pairs, strict=True))
print(f"act: {ours * 1e6:.1f} µs. Stable-Baselines3's predict: {theirs * 1e6:.0f} µs. Ratio: {theirs / ours:.1f}")
for backend in "tensorflow", "jax":
    os.environ["KERAS_BACKEND"] = backend
    latency = statistics.median(run(sys.executable, AGENT + LATENCY)[0] for _ in range(5))
    print(f"The agent's own act on {backend}: {latency * 1e6:.0f} µs")
starts = [run(sys.executable, OURS + FIRST_ACTION) for _ in range(9)]
kilobytes, seconds = map(statistics.median, zip(*starts, strict=True))
print(f"From starting Python to its exit after one action: {seconds:.2f} s, with a peak of {kilobytes / 1e3:.0f} MB")
