"""One timed run of tfrl's public `fit`: `python time_tfrl.py WORKLOAD UPDATES`."""

import sys
import time

import keras
from workloads import BATCH, PASSES, ROLLOUT, WARM_UPDATES, WIDTHS, WORKLOADS, report

from tfrl import PPO

workload, updates = WORKLOADS[sys.argv[1]], int(sys.argv[2])
started, marks = time.perf_counter(), []
agent = PPO(
    workload.env,
    seed=0,
    network=WIDTHS,
    rollout_steps=ROLLOUT // workload.num_envs,
    passes=PASSES,
    batch_size=BATCH,
    normalize_observations=False,
    normalize_rewards=False,
)
clock = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: marks.append(time.perf_counter()))
agent.fit(workload.env, ROLLOUT * (WARM_UPDATES + updates), num_envs=workload.num_envs, callbacks=[clock], verbose=0)
report(started, marks)
