"""The options that say what to imitate, and how any command reads a table of episodes."""

import argparse
import contextlib
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import tfrl
from tfrl.cli.arguments import load_actor
from tfrl.core import InputError, Spaces, migrations
from tfrl.episodes import lerobot, loading, log

if TYPE_CHECKING:
    from tfrl.cli.envs import EnvMaker

OFFLINE = "bc", "flowbc", "iql", "bandit"
IMITATORS = "gail", "bc", "flowbc", "iql"
"""These need demonstrations, and the next may have some."""
TAKE_EPISODES = "bandit", "dqn", "c51", "sac", "td3", "td7"
_FOR_ENVS = "teacher", "env_kwargs", "mask_actions", "wrapper", "validation_env", "validation_env_kwargs"
_FOR_LOGS = "missing_reward", "rewards"
_HELP = {
    "observation_columns": "names or patterns, with commas between, or for a nested space a JSON object; default: obs*",
    "action_columns": "names, patterns or a JSON object, as for the observations; default: action*",
    "episode_column": "the episodes' labels; default: episode, episode_id or the like",
    "termination_column": "the flags of terminations; default: terminated, terminal or the like",
    "truncation_column": "the flags of truncations; default: truncated, timeouts or the like",
    "reward_column": "the rewards; default: reward, rewards or the like",
    "cost_column": "costs to subtract from the rewards; default: cost, if there are no rewards",
    "probability_column": "how likely each action was; default: probability, propensity or the like",
    "ignored_columns": "columns that have the name of a reward, a label or an end, but mean something else; or cameras",
    "action_words": "an action's words in the order of its choices, with commas between, or a JSON object",
    "id_columns": "observations whose numbers are ids; default: whole numbers under a name such as user_id",
    "observation_words": "a JSON object from columns to the order of their words, which then become numbers",
    "decimal": "the decimal mark, . or , where the numbers leave it in doubt",
    "time_column": "times that sort the rows, and end an episode where steps are missing",
    "max_gap": "the most seconds between two steps of an episode; default: 1.5 times the median, or 20 if irregular",
    "time_limit": "the length at which the log's episodes were truncated; default: a round length that recurs",
    "empty_cells": "what to do with a row that has one: refuse, skip or previous; default: refuse",
    "missing_reward": "for an actor's log: what a step without a reward earned, or skip; default: unknown",
    "image_size": "for a LeRobot dataset: the most pixels on a frame's longer side; default: 96",
    "rewards": "for an actor's log: a table with the columns id and reward",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for learning from demonstrations")
    group.add_argument(
        "--demonstrations", metavar="FILE", help="an .npz file, a table, a log's folder, or a Minari or LeRobot dataset"
    )
    group.add_argument("--teacher", metavar="MODEL", help="for bc: an agent or an export to learn from, in the env")
    add_table_options(parser)


def add_table_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for reading a log")
    kinds: dict[str, Any] = {"max_gap": float, "time_limit": int, "image_size": int, "missing_reward": _number_or_skip}
    for name, text in _HELP.items():
        kind = kinds.get(name, _names if name.endswith(("columns", "words")) else str)
        group.add_argument(
            f"--{name.replace('_', '-')}", type=kind, metavar="N" if name in kinds else "TEXT", help=text
        )
    group.add_argument("--one-step", action="store_true", default=None, help="each row is a decision by itself")


def table_options(options: argparse.Namespace) -> dict[str, Any]:
    """Returns those that were given, as keywords of `Episodes.load`."""
    return {name: getattr(options, name) for name in (*_HELP, "one_step") if getattr(options, name) is not None}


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
        if recorded := _spaces_in(options.demonstrations):
            env.add_preprocessing_of(recorded)
            env.recall(recorded.env_options)
        return _announced(tfrl.Episodes.load(options.demonstrations, spaces=env.spaces, **given))
    if given or options.demonstrations:
        raise InputError(
            f"{options.algorithm} has no demonstrations to read. Give --demonstrations FILE to one of "
            f"{', '.join((*IMITATORS, *TAKE_EPISODES))}."
        )
    return None


def _spaces_in(path: str) -> Spaces | None:
    """Returns those of a file that tfrl recorded, without reading its steps. `Episodes.load` reports any fault."""
    with contextlib.suppress(Exception), np.load(Path(path).expanduser(), allow_pickle=False) as file:
        return Spaces.from_json(json.loads(str(file["description"]))["spaces"])
    return None


def _number_or_skip(text: str) -> float | str:
    return text if text == "skip" else float(text)


def _announced(episodes: Any) -> Any:
    print(episodes.describe(short=True), flush=True)
    return episodes


def _names(text: str) -> Any:
    return json.loads(text) if text.lstrip().startswith(("{", "[")) else text.split(",")


def read_alone(options: argparse.Namespace, spaces: Any, version: int) -> Any:
    """Returns the log in the place of the env, and then any demonstrations, as settings of that version read them."""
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
    parts: list[Any] = []
    for source in sources:
        given = table_options(options)
        if len(sources) > 1:  # Each source gets the options that are for its kind.
            path = Path(source).expanduser()
            is_table, is_log = loading.is_table(source) or lerobot.is_dataset(path), log.is_log(path)
            given = {name: each for name, each in given.items() if (is_log if name in _FOR_LOGS else is_table)}
        if version <= migrations.LAST_WITHOUT_STRINGS and loading.is_table(source) and not spaces:
            given = {"observation_words": {}} | given
        given |= {"one_step": True} if options.algorithm == "bandit" else {}
        parts.append(tfrl.Episodes.load(source, spaces=spaces or (parts[0].spaces if parts else None), **given))
    if len(parts) > 1 and len({part.final_observations is None for part in parts}) > 1:
        for part in parts:
            part.final_observations = None
    return _announced(parts[0] if len(parts) == 1 else tfrl.Episodes.concatenate(parts))
