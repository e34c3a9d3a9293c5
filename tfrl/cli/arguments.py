"""Arguments that commands share, and how they are read."""

import argparse
import json
from typing import Any

import tfrl
from tfrl.cli import wrappers


def add_env(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "env", metavar="ENV", help="a Gymnasium id, module:id, or gymnax:, playground: or pettingzoo: and a name"
    )
    add_env_options(parser)


def add_env_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--env-kwargs", type=json_object, default={}, metavar="JSON", help="arguments for the env")
    parser.add_argument(
        "--wrapper",
        action="append",
        type=wrappers.checked,
        default=[],
        metavar="CALL",
        help="one of Gymnasium's, such as 'FrameStackObservation(4)', or module:Name; repeat it for more",
    )
    parser.add_argument("--max-episode-steps", type=int, metavar="N", help="truncate episodes")
    parser.add_argument(
        "--mask-actions", action="store_true", help="use the env's info['action_mask'] or action_masks()"
    )
    parser.add_argument("--agents", nargs="+", metavar="NAME", help="in a PettingZoo env, those that share the policy")
    parser.add_argument("--others", metavar="MODEL", help="plays the env's other agents")
    parser.add_argument("--identity", action="store_true", help="add each agent's place to its observation")
    parser.add_argument(
        "--forget-env-options", action="store_true", help="leave out the options that a model or a recording remembers"
    )


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="a .keras, .tflite, .c, .h or .onnx file, a SavedModel folder, or a Serving URL"
    )


def add_playing(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="of the first episode; default: %(default)s")
    parser.add_argument("--sample", action="store_true", help="sample actions instead of taking the likeliest")


def load_actor(model: str) -> Any:
    return tfrl.load(model) if model.rstrip("/").endswith(".keras") else tfrl.runtime.load(model)


def json_object(text: str) -> dict[str, Any]:
    try:
        if isinstance(value := json.loads(text), dict):
            return value
    except json.JSONDecodeError:
        pass
    raise argparse.ArgumentTypeError(f"""{text} is not a JSON object. Write it like '{{"g": 9.81}}'.""")
