"""Replay a recording's observations, and check that a model takes the recorded actions."""

import argparse
import json
from pathlib import Path

import tfrl
from tfrl.cli import arguments, demonstrations
from tfrl.episodes.loading import is_table
from tfrl.evaluation.verifying import MIN_AGREEMENT, episodes_for


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    parser.add_argument(
        "episodes", type=Path, metavar="EPISODES", help="an .npz file, as `tfrl record` writes, or a table"
    )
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
        metavar="SHARE",
        help="by how much of its range an action may differ; default: 0.0001, for float16 0.01, and for 8 bits 0.1",
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    demonstrations.add_table_options(parser)


def run(options: argparse.Namespace) -> int:
    given = demonstrations.table_options(options)
    # Only a table needs the model's spaces. Any other file is read first, since a model is slow to load.
    episodes = options.episodes if is_table(options.episodes) else tfrl.Episodes.load(options.episodes, **given)
    actor, reference = (
        arguments.load_actor(options.model),
        options.reference and arguments.load_actor(options.reference),
    )
    report = tfrl.verify(
        actor,
        episodes_for(actor, reference, episodes, given) if is_table(episodes) else episodes,
        reference=reference,
        tolerance=options.tolerance,
        min_agreement=options.min_agreement,
    )
    differences = [difference._asdict() for difference in report.first_differences]
    print(json.dumps(vars(report) | {"first_differences": differences}) if options.json else report)
    return 0 if report.passed else 1
