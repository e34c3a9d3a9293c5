"""Draw learning curves. Runs that differ only in their seed become a mean and a band."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", nargs="+", type=Path, metavar="DIR", help="a run's folder, a folder of runs, or a CSVLogger's file"
    )
    parser.add_argument("--out", type=Path, default="curves.png", metavar="FILE", help="default: %(default)s")
    parser.add_argument("--metric", default="episode_return", metavar="NAME", help="default: %(default)s")


def run(options: argparse.Namespace) -> None:
    from tfrl.cli import curves

    runs = curves.read_runs(options.runs)
    curves.draw(runs, options.out, options.metric)
    print(f"Wrote {options.out}, from {len(runs)} run{'s' * (len(runs) > 1)}")
