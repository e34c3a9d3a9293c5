"""Times tfrl beside its peers, each run in a new process, and prints a Markdown table."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from workloads import WORKLOADS

HERE = Path(__file__).parent
PEERS = {"stable_baselines3": "Stable-Baselines3", "sb3_contrib": "sb3-contrib", "sbx": "SBX", "rejax": "rejax"}
PEERS |= {"rltools": "RLtools"}
BACKENDS = {"tensorflow": "tfrl, TensorFlow", "jax": "tfrl, JAX"}
BACKENDS |= {f"{name}+overlap": f"{label}, overlap" for name, label in BACKENDS.items()}


def run(library, workload, peers_python):
    if library in ("rejax", "rltools"):
        command = [peers_python, HERE / f"time_{library}.py", workload]
    elif library in PEERS:
        command = [peers_python, HERE / "time_peer.py", workload, library]
    else:
        command = [sys.executable, HERE / "time_tfrl.py", workload, *library.split("+")[1:]]
    as_in_tfrl_train = {"TF_ENABLE_ONEDNN_OPTS": "1"} if "NoFrameskip" in WORKLOADS[workload].env else {}
    environment = {**as_in_tfrl_train, **os.environ, "KERAS_BACKEND": library.split("+")[0]}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(f"{library} failed on {workload}:\n{result.stderr}")
    print(f"{workload}, {library}: {result.stdout.splitlines()[-1]}", file=sys.stderr)
    return json.loads(result.stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", help="the Python of a virtualenv with benchmarks/peers.txt installed")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=["tensorflow", "jax"])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    print("| workload | library | steps/s (range) | × Stable-Baselines3 | × the second peer | set-up, s | peak MB |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for workload in options.workloads:
        backends = [name for name in options.backends if "jax" in name or not WORKLOADS[workload].is_compiled]
        runs = {library: [] for library in [*WORKLOADS[workload].peers, *backends]}
        for repeat in range(options.repeats):
            for library in list(runs)[:: -1 if repeat % 2 else 1]:
                runs[library].append(run(library, workload, options.peers))
        medians = {
            library: {key: statistics.median(result[key] for result in results) for key in results[0]}
            for library, results in runs.items()
        }
        for library, median in medians.items():
            speeds = [result["speed"] for result in runs[library]]
            speed = f"{median['speed']:,.0f} ({min(speeds):,.0f} to {max(speeds):,.0f})"
            ratios = [f"{median['speed'] / medians[peer]['speed']:.1f}" for peer in WORKLOADS[workload].peers]
            ratios += [""] * (2 - len(ratios))
            costs = f"{median['setup']:.1f}", f"{median['memory']:,.0f}"
            print(f"| {' | '.join([workload, (PEERS | BACKENDS)[library], speed, *ratios, *costs])} |", flush=True)


if __name__ == "__main__":
    main()
