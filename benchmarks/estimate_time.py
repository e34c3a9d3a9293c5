"""The processor time of an estimate on 50,000 steps of 50 numbers: `python -m benchmarks.estimate_time`."""

import time

import tfrl
from tests.evaluation.known_logs import TASKS

if __name__ == "__main__":
    for name in "clicks at 5%", "a sign, 50 steps", "a regulator, 20 steps":
        actor, log, truth, _ = TASKS[name].case(0, 50_000, width=50)
        start = time.process_time()
        found = tfrl.estimate(actor, log)
        seconds = time.process_time() - start
        print(f"{name}: {found['low']:.4g} to {found['high']:.4g} for a true {truth:.4g}, in {seconds:.1f} s")
