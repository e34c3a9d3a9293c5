"""Default SAC for 100,000 steps: `python benchmarks/locomotion.py ENV SEED [--plain] [--exports] [--steps N]`."""

import argparse
import tempfile
import time
from pathlib import Path

import tfrl

EPISODES = 10

parser = argparse.ArgumentParser()
parser.add_argument("env")
parser.add_argument("seed", type=int)
parser.add_argument("--plain", action="store_true", help="with the plain critic")
parser.add_argument("--exports", action="store_true", help="also score the int8 and C exports")
parser.add_argument("--steps", type=int, default=100_000)
options = parser.parse_args()

started = time.process_time()
agent = tfrl.SAC(options.env, seed=options.seed, normalized_critic=not options.plain)
agent.fit(options.env, options.steps, verbose=0)
figures = {"seconds": time.process_time() - started}
figures["return"] = agent.evaluate(options.env, EPISODES, seed=0)["episode_return"]
with tempfile.TemporaryDirectory() as folder:
    for name, quantize in [("int8.tflite", "int8"), ("policy.c", None)] * options.exports:
        try:
            path = agent.export(Path(folder, name), quantize=quantize, validation_env=options.env, verbose=False)
            figures[name] = tfrl.evaluate(tfrl.runtime.load(path), options.env, EPISODES, seed=0)["episode_return"]
        except tfrl.ExportError as error:
            print(f"{name} is refused: {error}")
print(options.env, options.seed, ", ".join(f"{name} {value:,.0f}" for name, value in figures.items()))
