"""The timed workloads. Every library gets the same envs, networks, batch and number of updates."""

import json
import resource
import sys
from typing import NamedTuple

ROLLOUT, PASSES, BATCH, WIDTHS = 2048, 10, 64, (64, 64)
WARM_UPDATES = 2
"""Updates before the clock starts. The first holds the compilation."""


class Workload(NamedTuple):
    env: str
    num_envs: int


WORKLOADS = {
    "ppo-cartpole-8": Workload("CartPole-v1", 8),
    "ppo-cartpole-1": Workload("CartPole-v1", 1),
    "ppo-cheetah-8": Workload("HalfCheetah-v5", 8),
}


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def report(started, marks):
    """Prints a run's figures, given when it began to build the agent and when each update ended."""
    seconds = (marks[-1] - marks[WARM_UPDATES - 1]) / (len(marks) - WARM_UPDATES)
    setup = marks[WARM_UPDATES - 1] - started - WARM_UPDATES * seconds
    print(json.dumps({"speed": ROLLOUT / seconds, "setup": setup, "memory": peak_megabytes()}))
