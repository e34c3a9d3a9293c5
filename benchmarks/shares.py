"""The shares of a workload's time that go into the compiled update and the envs: `python shares.py WORKLOAD`."""

import runpy
import time

import workloads

from tfrl.backend.engine import Engine
from tfrl.envs.batch import EnvBatch

spent = {"the update": 0.0, "the envs": 0.0}


def timed(function, part):
    def call(*arguments, **options):
        started = time.perf_counter()
        result = function(*arguments, **options)
        spent[part] += time.perf_counter() - started
        return result

    return call


class Shares(workloads.Clock):
    def mark(self, env_steps):
        if not self.marks:
            spent.update(dict.fromkeys(spent, 0.0))
        super().mark(env_steps)

    def report(self):
        (first, begun), (last, ended) = self.marks[0], self.marks[-1]
        shares = ", ".join(f"{seconds / (ended - begun):.0%} in {part}" for part, seconds in spent.items())
        print(f"{1e6 * (ended - begun) / (last - first):,.0f} µs a step: {shares}")


Engine.run, EnvBatch.step = timed(Engine.run, "the update"), timed(EnvBatch.step, "the envs")
workloads.Clock = Shares
runpy.run_module("time_tfrl")
