"""Search for an agent's settings, and write the best into a file for tfrl train --config."""

import argparse
from pathlib import Path

from tfrl.cli import arguments
from tfrl.cli.settings import from_assignments, read_for
from tfrl.core import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("algorithm", metavar="ALGORITHM", help="as for train, but not one that learns from a log")
    arguments.add_env(parser)
    parser.add_argument("--minutes", type=float, default=10, metavar="M", help="the time in all; default: %(default)s")
    parser.add_argument(
        "--set", action="append", default=[], metavar="NAME=VALUE", help="a setting to fix, which is not searched"
    )
    parser.add_argument("--workers", type=int, metavar="N", help="trials that run at once; default: one on each core")
    parser.add_argument("--trials", type=int, metavar="N", help="the most trials; default: as many as fit in the time")
    parser.add_argument("--steps", type=float, metavar="N", help="the most env steps in a trial")
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="the seed of the search; default: 0")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="the search's folder; default: a new or unfinished one in runs/"
    )


def run(options: argparse.Namespace) -> None:
    from tfrl.cli.envs import EnvMaker
    from tfrl.envs.factory import spaces_of
    from tfrl.tuning.space import checked_algorithm
    from tfrl.tuning.tuner import Request

    limits = options.workers, options.trials, options.steps, options.max_episode_steps
    request = Request(options.minutes, options.out, *limits, options.seed, verbose=True)
    if "seed" in (typed := from_assignments(options.set)):
        raise InputError("A search trains on several seeds, so --set cannot fix one. Give --seed.")
    spaces_of(env := EnvMaker(options))  # A wrong wrapper or argument fails here, before TensorFlow has loaded.
    algorithm = checked_algorithm(options.algorithm)
    typed, fixed = read_for(algorithm, typed, request.steps)
    request.run(algorithm, env, options.env, fixed, typed)
