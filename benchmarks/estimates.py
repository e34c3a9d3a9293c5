"""Estimated returns beside true ones, for each policy of benchmarks/logs.py: `python -m benchmarks.estimates TASK...`.

The estimator's allowance for bias was chosen with these logs in view, so they flatter it somewhat.
"""

import sys

import numpy as np
from scipy.stats import spearmanr

import tfrl
from benchmarks import logs

HORIZONS = {"cartpole": 500, "pendulum": 200, "hopper": 1000, "duel": 1}
EPISODES = {"cartpole": 100, "pendulum": 300, "hopper": 20, "duel": 3000}
STAGES = {"all stages": range(logs.STAGES), "stages 1 to 3": (1, 2, 3)}

if __name__ == "__main__":
    for task in sys.argv[1:]:
        env, actors = logs.TASKS[task][0], logs.policies(task)
        truths = np.array([tfrl.evaluate(actor, env, EPISODES[task], seed=0)["episode_return"] for actor in actors])
        print(task, "true:", *(f"{each:.4g}" for each in truths))
        for name, stages in STAGES.items():
            log = logs.log(task, stages, seed=1)
            found = [tfrl.estimate(actor, log, max_episode_steps=HORIZONS[task]) for actor in actors]
            low, value, high = (np.array([each[key] for each in found]) for key in ("low", "episode_return", "high"))
            told = ~np.isnan(value)
            held, rank = ((low <= truths) & (truths <= high))[told], spearmanr(value[told], truths[told]).statistic
            width = np.median((high - low)[told]) / np.ptp(truths)
            print(
                f"  {name}:", *(f"{each:.4g} ± {margin:.2g}," for each, margin in zip(value, high - value, strict=True))
            )
            print(f"    {told.sum()} told, {held.sum()} held, Spearman {rank:.2f}, width {width:.0%}", flush=True)
