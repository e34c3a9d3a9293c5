"""The peak memory and the time of one epoch of IQL on a Parquet log: `python benchmarks/long_log.py ROWS`.

The log is random: one endless run with a time, eight numbers, a choice and a cost in each row.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import tfrl


def write(path, rows):
    random = np.random.default_rng(0)
    columns = {f"obs_{index}": random.standard_normal(rows, "float32") for index in range(8)}
    outcomes = {"action": random.integers(3, size=rows), "cost": random.random(rows)}
    pd.DataFrame({"time": pd.date_range("2025", periods=rows, freq="s"), **columns, **outcomes}).to_parquet(path)


def report(stage):
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{stage}: a peak of {peak:,.0f} MB, after {time.process_time():.0f} s of CPU", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        writer = multiprocessing.Process(
            target=write, args=(path := Path(folder, "log.parquet"), int(float(sys.argv[1])))
        )
        writer.start()
        writer.join()
        log = tfrl.Episodes.load(path, time_column="time")
    report("Read")
    tfrl.IQL(log, seed=0, network=(64, 64)).fit(log, 1, validation_split=0.1, verbose=0)
    report("Trained and estimated")
