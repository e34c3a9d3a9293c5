"""Arguments that commands share, and how they are read."""

import argparse
import ast
import functools
import json
from pathlib import Path
from typing import Any

import tfrl
from tfrl.errors import InputError, whole_number

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def add_env(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("env", metavar="ENV", help="a Gymnasium id, or module:id")
    parser.add_argument("--env-kwargs", type=_json_object, default={}, metavar="JSON", help="arguments for the env")
    parser.add_argument("--max-episode-steps", type=int, metavar="N", help="truncate episodes")


def env_source(options: argparse.Namespace, *, render: bool = False) -> Any:
    """Returns a function that makes the env. An unknown id fails here, before TensorFlow has taken its time to load."""
    kwargs = dict(options.env_kwargs)
    if options.max_episode_steps is not None:
        kwargs["max_episode_steps"] = whole_number("--max-episode-steps", options.max_episode_steps)
    tfrl.envs.make(options.env, **kwargs).close()
    if render:
        kwargs["render_mode"] = "human"
    return functools.partial(tfrl.envs.make, options.env, **kwargs)


def load_actor(model: Path) -> Any:
    return tfrl.load(model) if model.suffix == ".keras" else tfrl.runtime.load(model)


def parse_settings(assignments: list[str]) -> dict[str, Any]:
    """Reads `NAME=VALUE`, where a value is a Python literal, a word such as `true`, or a schedule."""
    settings = {}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set {assignment} has no value. Write --set NAME=VALUE.")
        settings[name.replace("-", "_")] = _value(text)
    return settings


def _value(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        node = ast.parse(text, mode="eval").body
        schedules = {name.lower(): getattr(tfrl.schedules, name) for name in tfrl.schedules.__all__}
        if isinstance(node, ast.Call) and (schedule := schedules.get(ast.unparse(node.func).lower())):
            keywords = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in node.keywords}
            return schedule(*map(ast.literal_eval, node.args), **keywords)
        return ast.literal_eval(node)
    except InputError:
        raise
    except TypeError as error:
        raise InputError(f"Cannot read {text}. Write a schedule as Linear(start, end, steps).") from error
    except (SyntaxError, ValueError):
        return text  # The setting itself says what it takes.


def _json_object(text: str) -> dict[str, Any]:
    try:
        if isinstance(value := json.loads(text), dict):
            return value
    except json.JSONDecodeError:
        pass
    raise argparse.ArgumentTypeError(f"""{text} is not a JSON object. Write it like '{{"g": 9.81}}'.""")
