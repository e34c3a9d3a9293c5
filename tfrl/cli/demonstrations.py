"""The options that say what to imitate, and how any command reads a table of episodes."""

import argparse
import json
from typing import TYPE_CHECKING, Any

import tfrl
from tfrl.errors import InputError

if TYPE_CHECKING:
    from tfrl.cli.envs import EnvMaker

IMITATORS = "gail", "bc"
_HELP = {
    "observation_columns": "names or patterns, with commas between, or for a nested space a JSON object; default: obs*",
    "action_columns": "likewise; default: action*",
    "episode_column": "default: episode, episode_id or the like",
    "termination_column": "default: terminated, terminal or the like",
    "truncation_column": "default: truncated, timeouts or the like",
    "reward_column": "default: reward, rewards or rews",
    "action_words": "an action's words in the order of its choices, with commas between, or a JSON object",
    "decimal": ". or , where the numbers leave it in doubt",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for gail and bc")
    group.add_argument("--demonstrations", metavar="FILE", help="an .npz, .csv or .tsv file, or a Minari dataset")
    group.add_argument("--teacher", metavar="MODEL", help="for bc: an agent or an export to learn from, in the env")
    add_table_options(parser)


def add_table_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for episodes in a .csv or .tsv file")
    for name, text in _HELP.items():
        kind = _names if name.endswith("s") else str
        group.add_argument(f"--{name.replace('_', '-')}", type=kind, metavar="TEXT", help=text)


def table_options(options: argparse.Namespace) -> dict[str, Any]:
    """Returns those that were given, as keywords of `Episodes.load`."""
    return {name: getattr(options, name) for name in _HELP if getattr(options, name) is not None}


def read(options: argparse.Namespace, env: "EnvMaker") -> Any:
    """Returns the episodes, or None for an algorithm that takes none. A game is made as it was for the recording."""
    given = table_options(options)
    if options.teacher is not None:
        if options.algorithm != "bc" or given or options.demonstrations:
            raise InputError("--teacher is for bc, in place of --demonstrations. Leave out one of them.")
        return None
    if options.algorithm in IMITATORS:
        if options.demonstrations is None:
            raise InputError(f"{options.algorithm} learns from demonstrations. Give --demonstrations FILE.")
        if env.family == "atari" and options.demonstrations.endswith(".npz"):
            env.add_preprocessing_of(tfrl.Episodes.load(options.demonstrations).spaces)
        return tfrl.Episodes.load(options.demonstrations, spaces=env.spaces, **given)
    if given or options.demonstrations:
        raise InputError(f"Demonstrations are for {' and '.join(IMITATORS)}, not for {options.algorithm}.")
    return None


def _names(text: str) -> Any:
    return json.loads(text) if text.lstrip().startswith(("{", "[")) else text.split(",")
