"""Play an env at random, and say what is wrong or unusual in it and how to start training."""

import argparse
import json
import shlex

from tfrl.cli import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_env(parser)
    parser.add_argument("--steps", type=float, default=10_000, metavar="N", help="the most steps; default: %(default)s")
    parser.add_argument("--seconds", type=float, default=5, metavar="S", help="the most time; default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="seeds the env and the actions; default: 0")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def run(options: argparse.Namespace) -> int:
    from tfrl.cli.envs import EnvMaker
    from tfrl.evaluation.env_check import check_as

    budget = options.steps, options.seconds
    report = check_as(EnvMaker(options), _env_words(options), *budget, options.seed, options.max_episode_steps)
    findings = [finding._asdict() for finding in report.findings]
    print(json.dumps(vars(report) | {"findings": findings, "passed": report.passed}) if options.json else report)
    return 0 if report.passed else 1


def _env_words(options: argparse.Namespace) -> list[str]:
    """Returns the env and its options as they were typed, but for the time limit, which the check adds."""
    from tfrl.cli.env_options import as_flags

    typed = {name: value for name, value in vars(options).items() if value}
    return [options.env, *shlex.split(as_flags(typed)), *["--others", options.others] * bool(options.others)]
