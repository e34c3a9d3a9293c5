"""Replay a recording's observations, and check that a model takes the recorded actions."""

import argparse
import json
from pathlib import Path

import tfrl
from tfrl.cli import arguments
from tfrl.evaluation.agreement import MIN_AGREEMENT, TOLERANCE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    parser.add_argument("episodes", type=Path, metavar="EPISODES", help="an .npz file, as `tfrl record` writes")
    parser.add_argument("--reference", metavar="MODEL", help="expect this model's greedy actions instead")
    parser.add_argument(
        "--min-agreement",
        type=float,
        default=MIN_AGREEMENT,
        metavar="SHARE",
        help="exit with 1 if a smaller share of the steps agree; default: %(default)s",
    )
    parser.add_argument(
        "--tolerance",
        type=float,
        default=TOLERANCE,
        metavar="SHARE",
        help="of a continuous action's range; default: %(default)s",
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def run(options: argparse.Namespace) -> int:
    episodes = tfrl.Episodes.load(options.episodes)
    report = tfrl.verify(
        arguments.load_actor(options.model),
        episodes,
        reference=options.reference and arguments.load_actor(options.reference),
        tolerance=options.tolerance,
        min_agreement=options.min_agreement,
    )
    differences = [difference._asdict() for difference in report.first_differences]
    print(json.dumps(vars(report) | {"first_differences": differences}) if options.json else report)
    return 0 if report.passed else 1
