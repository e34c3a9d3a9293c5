"""Export a saved agent's policy, checked against the agent."""

import argparse
import dataclasses
import json
from pathlib import Path

import tfrl
from tfrl.cli import arguments, demonstrations
from tfrl.core import InputError
from tfrl.export.modes import NAMES, VALIDATION_EPISODES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a .keras file")
    parser.add_argument(
        "out", metavar="OUT", help="a .tflite, .c, .h or .onnx file, or a folder for the next SavedModel"
    )
    parser.add_argument("--quantize", choices=NAMES, metavar="MODE", help=", ".join(NAMES))
    parser.add_argument(
        "--calibration", metavar="EPISODES", help="steps to calibrate and check on, recorded or a table"
    )
    parser.add_argument("--min-agreement", type=float, metavar="SHARE", help="exit with 1 if fewer of the steps agree")
    parser.add_argument("--env", metavar="ENV", help="check the return there, and record any missing calibration")
    arguments.add_env_options(parser)
    parser.add_argument(
        "--episodes", type=int, default=VALIDATION_EPISODES, metavar="N", help="episodes on ENV; default: %(default)s"
    )
    parser.add_argument("--info-keys", nargs="+", default=(), metavar="KEY", help="entries of ENV's info to report")
    parser.add_argument("--portable", action="store_true", help="a smaller .tflite file, which cannot sample")
    parser.add_argument("--trainable", action="store_true", help="a .tflite file that goes on learning on a device")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    demonstrations.add_table_options(parser)


def run(options: argparse.Namespace) -> None:
    from tfrl.cli.envs import EnvMaker

    calibration, given = options.calibration, demonstrations.table_options(options)
    if given and calibration is None:
        raise InputError(f"--{next(iter(given)).replace('_', '-')} says how to read --calibration. Give that too.")
    make = options.env and EnvMaker(options)
    agent = tfrl.load(options.model)
    if calibration is not None:
        calibration = tfrl.Episodes.load(calibration, spaces=agent.spaces, **given)
    agent.export(
        options.out,
        quantize=options.quantize,
        calibration=calibration,
        min_agreement=options.min_agreement,
        validation_env=make and make.for_actor(agent, whole_episodes=True),
        validation_episodes=options.episodes,
        info_keys=options.info_keys,
        portable=options.portable,
        trainable=options.trainable,
        verbose=not options.json,
    )
    if options.json:
        print(json.dumps(dataclasses.asdict(agent.export_report), default=str))
