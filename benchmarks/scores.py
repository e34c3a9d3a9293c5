"""Trains with the tuned settings and prints the scores beside the published ones: `make scores`.

Run again after a kill, it skips the finished runs and goes on with the one that was cut short.
"""

import argparse
import csv
import json
import os
import shlex
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import tfrl

SEEDS = 101, 102, 103
"""The settings were tuned on seeds below 10."""
EPISODES, FIRST_EPISODE = 100, 1_000_000
ENOUGH = 0.9
"""Of the way from random play to the published score."""


class Row(NamedTuple):
    algorithm: str
    env: str
    steps: int
    published: float
    source: str
    options: str = ""

    @property
    def name(self):
        return f"{self.algorithm}-{self.env.rpartition(':')[2]}"


ZOO, CLEANRL = "Zoo", "CleanRL"
WITH_LSTM = "--set memory=LSTMCell(64) --set batch_size=256"
TABLE = [
    Row("ppo", "CartPole-v1", 100_000, 500, ZOO),
    Row("ppo", "Pendulum-v1", 100_000, -172, ZOO),
    Row("ppo", "Acrobot-v1", 1_000_000, -73.5, ZOO),
    Row("ppo", "LunarLander-v3", 1_000_000, 242, ZOO),
    Row("ppo", "HalfCheetah-v5", 1_000_000, 1443, CLEANRL),
    Row("ppo", "Hopper-v5", 1_000_000, 2383, CLEANRL),
    Row("ppo", "Walker2d-v5", 1_000_000, 2288, CLEANRL),
    Row("ppo", "saved_models.tasks:BlindCartPole-v0", 100_000, 500, ZOO, WITH_LSTM),
    Row("a2c", "CartPole-v1", 500_000, 500, ZOO),
    Row("a2c", "Acrobot-v1", 500_000, -83, ZOO),
    Row("dqn", "CartPole-v1", 50_000, 500, ZOO),
    Row("dqn", "Acrobot-v1", 100_000, -76.6, ZOO),
    Row("dqn", "MountainCar-v0", 120_000, -100.8, ZOO),
    Row("c51", "CartPole-v1", 500_000, 481, CLEANRL),
    Row("c51", "Acrobot-v1", 500_000, -87.7, CLEANRL),
    Row("c51", "MountainCar-v0", 500_000, -166, CLEANRL),
    Row("sac", "Pendulum-v1", 20_000, -157, ZOO),
    Row("td3", "Pendulum-v1", 20_000, -152, ZOO),
]


def command(*arguments, **variables):
    """Runs `tfrl`, and returns what it printed."""
    arguments = [sys.executable, "-m", "tfrl", *map(str, arguments)]
    return subprocess.run(arguments, env=os.environ | variables, stdout=subprocess.PIPE, text=True, check=True).stdout


def scores(row, seed, folder):
    """Returns the exported best agent's mean on fresh episodes, and the mean of the last epoch's training episodes."""
    saved = folder / "score.json"
    if not saved.exists():
        print(f"{row.name}, seed {seed}", file=sys.stderr)
        if (folder / "unfinished.json").exists() or not (folder / "policy.tflite").exists():
            options = "--steps", row.steps, "--seed", seed, "--out", folder, *shlex.split(row.options)
            command("train", row.algorithm, row.env, *options, TF_NUM_INTRAOP_THREADS="1")
        playing = "--episodes", EPISODES, "--seed", FIRST_EPISODE, "--json"
        (draft := saved.with_suffix(".draft")).write_text(
            command("evaluate", folder / "policy.tflite", row.env, *playing)
        )
        draft.replace(saved)
    *_, last = csv.DictReader((folder / "history.csv").read_text().splitlines())
    return json.loads(saved.read_text())["episode_return"], float(last["episode_return"])


class RandomPlay:
    def __init__(self, env):
        self._space = tfrl.envs.make(env).action_space
        self._space.seed(0)

    def act(self, observation):
        return self._space.sample()

    def reset(self):
        pass


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="parts of the rows' names, such as dqn or ppo-Hopper")
    parser.add_argument("--out", type=Path, default="runs/scores")
    options = parser.parse_args()

    print("| agent | env | steps | random | published | tfrl | lowest, highest | share | last training epoch |")
    print("| --- " * 9 + "|")
    short = []
    for row in (row for row in TABLE if any(part in row.name for part in options.only or [""])):
        best, last = zip(*(scores(row, seed, options.out / f"{row.name}-{seed}") for seed in SEEDS), strict=True)
        random = tfrl.evaluate(RandomPlay(row.env), row.env, EPISODES, seed=FIRST_EPISODE)["episode_return"]
        share = (statistics.mean(best) - random) / (row.published - random)
        short += [row.name] * (share < ENOUGH)
        cells = [
            *(row.algorithm.upper(), row.env.rpartition(":")[2], f"{row.steps:,}", f"{random:,.0f}"),
            f"{row.published:,g} ({row.source})",
            f"{statistics.mean(best):,.1f} ± {statistics.stdev(best):,.1f}",
            *(f"{min(best):,.0f}, {max(best):,.0f}", f"{share:.0%}", f"{statistics.mean(last):,.0f}"),
        ]
        print(f"| {' | '.join(cells)} |".replace(" -", " −"), flush=True)
    command("plot", options.out, "--out", options.out / "scores.png")
    sys.exit(f"Below {ENOUGH:.0%}: {', '.join(short)}" if short else 0)


if __name__ == "__main__":
    main()
