"""Races default settings to the targets of suite_tasks.py, and prints the table: `make suite`.

Each race has a process and one core. Run again after a kill, it skips the races that build/suite.jsonl has.
"""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from suite_run import SECONDS
from suite_tasks import TASKS

SEEDS = {"tfrl": (1, 2, 3), "sbx": (1,), "stable_baselines3": (1,)}
"""The defaults were tuned on other seeds."""
RESULTS = Path("build/suite.jsonl")


def race(python, library, task, seed):
    RESULTS.parent.mkdir(exist_ok=True)
    for row in map(json.loads, RESULTS.read_text().splitlines() if RESULTS.exists() else ()):
        if (row["library"], row["task"], row["seed"]) == (library, task, seed):
            return row
    command = [python, Path(__file__).with_name("suite_run.py"), library, task, str(seed)]
    line = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()[-1]
    with RESULTS.open("a") as file:
        print(line, file=file)
    return json.loads(line)


def cell(rows):
    return ", ".join(f"{row['seconds']:.1f}" if row["seconds"] else f"({row['best']:.4g})" for row in rows)


def seconds(rows):
    """A race that misses its target counts as the whole time, which is less than it would have needed."""
    return statistics.geometric_mean(row["seconds"] or SECONDS for row in rows)


def main(peers_python):
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    print("| task | algorithm | target | tfrl | SBX | Stable-Baselines3 | ratio |\n" + "| --- " * 7 + "|")
    ratios, reached = [], 0
    for name, task in TASKS.items():
        ours, *peers = (
            [race(sys.executable if library == "tfrl" else peers_python, library, name, seed) for seed in seeds]
            for library, seeds in SEEDS.items()
        )
        ratios.append(seconds(ours) / min(map(seconds, peers)))
        reached += all(row["seconds"] for row in ours)
        cells = name, task.algorithm, f"{task.target:,g}", *map(cell, [ours, *peers]), f"{ratios[-1]:.2f}"
        print(f"| {' | '.join(cells)} |", flush=True)
    print(f"\n{reached} targets are reached on every seed. The mean ratio is {statistics.geometric_mean(ratios):.2f}.")


if __name__ == "__main__":
    main(sys.argv[1])
