"""The options that say what to imitate, and how any command reads a table of episodes."""

import argparse
import inspect
import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfrl.cli import literals
from tfrl.cli.arguments import load_actor
from tfrl.core import InputError
from tfrl.episodes import Episodes, loading, npz

if TYPE_CHECKING:
    from tfrl.cli.envs import EnvMaker

OFFLINE = "bc", "flowbc", "iql", "bandit"
IMITATORS = "gail", "bc", "flowbc", "iql"
"""These need demonstrations, and the next may have some."""
TAKE_EPISODES = "bandit", "dqn", "c51", "sac", "td3", "td7"
_FOR_ENVS = "teacher", "env_kwargs", "mask_actions", "wrapper", "validation_env", "validation_env_kwargs"
_KEYWORDS = [key for key in inspect.signature(Episodes.load).parameters if key not in ("path", "spaces", "max_bytes")]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for learning from demonstrations")
    group.add_argument(
        "--demonstrations", metavar="FILE", help="an .npz file, a table, a log's folder, or a Minari or LeRobot dataset"
    )
    group.add_argument("--teacher", metavar="MODEL", help="for bc: an agent or an export to learn from, in the env")
    add_table_options(parser)


def add_table_options(parser: argparse.ArgumentParser) -> None:
    """Adds the keywords of `Episodes.load`, with the text that its docstring has for each."""
    group = parser.add_argument_group("for reading a log", "A list has commas between its names. A mapping is JSON.")
    texts = dict(re.findall(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", inspect.getdoc(Episodes.load) or "", re.MULTILINE))
    numbers = {"max_gap": float, "time_limit": int, "image_size": literals.parse, "missing_reward": _number_or_skip}
    for name in _KEYWORDS:
        kind = numbers.get(name, _names if name.endswith(("columns", "words")) else str)
        how: Any = {"type": kind, "metavar": "N" if name in numbers else "TEXT"}
        how = {"action": "store_true"} if name == "one_step" else how
        group.add_argument(f"--{name.replace('_', '-')}", default=None, help=texts.get(name), **how)


def table_options(options: argparse.Namespace) -> dict[str, Any]:
    """Returns those that were given, as keywords of `Episodes.load`."""
    return {name: getattr(options, name) for name in _KEYWORDS if getattr(options, name) is not None}


def teacher(options: argparse.Namespace) -> Any:
    if options.teacher is None:
        return None
    if options.algorithm != "bc" or table_options(options) or options.demonstrations:
        raise InputError("--teacher is for bc, in place of --demonstrations. Leave out one of them.")
    return load_actor(options.teacher)


def read(options: argparse.Namespace, env: "EnvMaker") -> Any:
    """Returns the episodes, or None for an algorithm that takes none. The env is made as it was for the recording."""
    given = table_options(options)
    if options.teacher is not None:
        return None
    if options.algorithm in IMITATORS or (options.demonstrations and options.algorithm in TAKE_EPISODES):
        if options.demonstrations is None:
            raise InputError(f"{options.algorithm} learns from demonstrations. Give --demonstrations FILE.")
        if recorded := npz.spaces_in(Path(options.demonstrations).expanduser()):
            env.follow(recorded)
        return _announced(Episodes.load(options.demonstrations, spaces=env.spaces, **given))
    if given or options.demonstrations:
        raise InputError(
            f"{options.algorithm} has no demonstrations to read. Give --demonstrations FILE to one of "
            f"{', '.join((*IMITATORS, *TAKE_EPISODES))}."
        )
    return None


def _number_or_skip(text: str) -> float | str:
    return text if text == "skip" else float(text)


def _announced(episodes: Any) -> Any:
    print(episodes.describe(short=True), flush=True)
    return episodes


def _names(text: str) -> Any:
    return json.loads(text) if text.lstrip().startswith(("{", "[")) else text.split(",")


def read_alone(options: argparse.Namespace, spaces: Any, defaults: dict[str, Any]) -> Any:
    """Returns the log in the place of the env, and then any demonstrations. `defaults` are for `Episodes.load`."""
    if options.algorithm not in OFFLINE:
        raise InputError(
            f"{options.algorithm} learns in an env, so give a Gymnasium id. These take a log: {', '.join(OFFLINE)}."
        )
    for name in filter(vars(options).get, _FOR_ENVS):
        flag = f"--{name.replace('_', '-')}"
        raise InputError(f"{flag} needs an env. Give one as ENV, with the log as --demonstrations, or leave it out.")
    sources = list(filter(None, [options.env, options.demonstrations]))
    if not sources:
        raise InputError(f"{options.algorithm} needs something to learn from. Give a log in the place of ENV.")
    parts: list[Episodes] = []
    given = defaults | table_options(options) | ({"one_step": True} if options.algorithm == "bandit" else {})
    # Each source gets the keywords that are for its kind. A typed one that is for none goes to all, to be refused.
    stray = [name for name in table_options(options) if not any(loading.takes(each, name) for each in sources)]
    for source in sources:
        own: Any = {name: value for name, value in given.items() if name in stray or loading.takes(source, name)}
        parts.append(Episodes.load(source, spaces=spaces or (parts[0].spaces if parts else None), **own))
    if len(parts) > 1 and len({part.final_observations is None for part in parts}) > 1:
        for part in parts:
            part.final_observations = None
    return _announced(parts[0] if len(parts) == 1 else Episodes.concatenate(parts))
