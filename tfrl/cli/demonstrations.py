"""The options of `tfrl train` that say what to imitate."""

import argparse
import json
from typing import Any

import tfrl
from tfrl.errors import InputError

IMITATORS = "gail", "bc"
_HELP = {
    "observation_columns": "names or patterns, with commas between, or for a nested space a JSON object; default: obs*",
    "action_columns": "likewise; default: action*",
    "episode_column": "default: episode",
    "termination_column": "default: terminated",
    "truncation_column": "default: truncated",
    "decimal": ". or , where the numbers leave it in doubt",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for gail and bc")
    group.add_argument("--demonstrations", metavar="FILE", help="an .npz, .csv or .tsv file, or a Minari dataset")
    for name, text in _HELP.items():
        kind = _columns if name.endswith("columns") else str
        group.add_argument(f"--{name.replace('_', '-')}", type=kind, metavar="TEXT", help=text)


def read(options: argparse.Namespace, spaces: Any) -> Any:
    """Returns the episodes, or None for an algorithm that takes none."""
    given = {name: getattr(options, name) for name in _HELP if getattr(options, name) is not None}
    if options.algorithm in IMITATORS:
        if options.demonstrations is None:
            raise InputError(f"{options.algorithm} learns from demonstrations. Give --demonstrations FILE.")
        return tfrl.Episodes.load(options.demonstrations, spaces=spaces, **given)
    if given or options.demonstrations:
        raise InputError(f"Demonstrations are for {' and '.join(IMITATORS)}, not for {options.algorithm}.")
    return None


def _columns(text: str) -> Any:
    return json.loads(text) if text.lstrip().startswith(("{", "[")) else text.split(",")
