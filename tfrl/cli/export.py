"""Export a saved agent's policy, checked against the agent."""

import argparse
from pathlib import Path

import tfrl


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a .keras file")
    parser.add_argument("out", type=Path, metavar="OUT", help="a .tflite file, or a folder for the next SavedModel")


def run(options: argparse.Namespace) -> None:
    print(tfrl.load(options.model).export(options.out))
