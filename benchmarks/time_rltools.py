"""One timed run of RLtools' SAC with its defaults: `python time_rltools.py WORKLOAD`. It needs g++ and OpenBLAS."""

import os
import sys

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # With more, it is several times slower.

import gymnasium as gym
import rltools
from workloads import WORKLOADS, Clock

workload = WORKLOADS[sys.argv[1]]
clock, steps = Clock(workload), workload.warm_steps + workload.timed_steps
sac = rltools.SAC(lambda: gym.wrappers.RescaleAction(gym.make(workload.env), -1, 1), enable_evaluation=False)
state = sac.State(0)
for step in range(steps):
    state.step()
    clock.mark(step + 1)
clock.report()
