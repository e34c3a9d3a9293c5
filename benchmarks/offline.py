"""IQL, BC and d3rlpy on generated logs of mixed quality: `python -m benchmarks.offline [--peer PYTHON] TASK...`.

PYTHON is that of a virtualenv with `d3rlpy`, which pins another Gymnasium, and `mujoco`.
"""

import argparse
import json
import subprocess
import time

import numpy as np

import tfrl
from benchmarks import logs

SEEDS, WIDTHS, EPOCHS = (1, 2, 3), (64, 64), 20
GRADIENT_STEPS = {"cartpole": 10_000, "pendulum": 10_000, "hopper": 20_000, "duel": 10_000}
EPISODES = {"cartpole": 50, "pendulum": 100, "hopper": 20, "duel": 500}


def ours(task, log, seed):
    """Returns IQL's return and its seconds of CPU, compiling included, and BC's return."""
    env, started = logs.TASKS[task][0], time.process_time()
    iql = tfrl.IQL(log, seed=seed, network=WIDTHS, min_minibatches=GRADIENT_STEPS[task] // EPOCHS)
    iql.fit(log, EPOCHS, verbose=0)
    seconds = time.process_time() - started
    bc = tfrl.BC(log, seed=seed, network=WIDTHS, batch_size=256)
    bc.fit(log, GRADIENT_STEPS[task] * 256 // len(log), verbose=0)
    scores = [agent.evaluate(env, EPISODES[task], seed=0)["episode_return"] for agent in (iql, bc)]
    return {"IQL": scores[0], "seconds": seconds, "BC": scores[1]}


def peers(python, task, log, seed):
    fields = {
        name: getattr(log, name) for name in ("observations", "actions", "rewards", "terminations", "truncations")
    }
    np.savez(path := logs.FOLDER / "for-the-peer.npz", **fields)
    arguments = map(str, [path, logs.TASKS[task][0], seed, WIDTHS[0], GRADIENT_STEPS[task], EPISODES[task]])
    run = subprocess.run([python, "benchmarks/offline_peer.py", *arguments], capture_output=True, text=True, check=True)
    return json.loads(run.stdout.splitlines()[-1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("tasks", nargs="+", choices=logs.TASKS)
    parser.add_argument("--peer", metavar="PYTHON")
    options = parser.parse_args()
    for task in options.tasks:
        log = logs.log(task)
        print(f"{task}: {log}, mean return {log.returns.mean():.4g}", flush=True)
        for seed in SEEDS:
            found = ours(task, log, seed) | (
                peers(options.peer, task, log, seed) if options.peer and task != "duel" else {}
            )
            print(f"  seed {seed}:", ", ".join(f"{name} {value:.4g}" for name, value in found.items()), flush=True)
