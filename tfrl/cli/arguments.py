"""Arguments that commands share, and how they are read."""

import argparse
import contextlib
import json
from typing import Any

import tfrl
from tfrl.cli import literals


def add_env(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "env", metavar="ENV", help="a Gymnasium id, module:id, or gymnax:, playground: or pettingzoo: and a name"
    )
    add_env_options(parser)


def add_env_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--env-kwargs", type=keywords, default={}, metavar="JSON", help="keyword arguments for the env")
    parser.add_argument(
        "--wrapper",
        action="append",
        type=_wrapper,
        default=[],
        metavar="CALL",
        help="a wrapper of Gymnasium's, such as 'FrameStackObservation(4)', or module:Name; repeat it for more",
    )
    parser.add_argument("--max-episode-steps", type=int, metavar="N", help="truncate episodes after so many steps")
    parser.add_argument(
        "--mask-actions", action="store_true", help="use the env's info['action_mask'] or action_masks()"
    )
    parser.add_argument("--agents", nargs="+", metavar="NAME", help="in a PettingZoo env, those that share the policy")
    parser.add_argument("--others", metavar="MODEL", help="the policy of the env's other agents")
    parser.add_argument("--identity", action="store_true", help="add each agent's place to its observation")
    parser.add_argument(
        "--forget-env-options", action="store_true", help="leave out the options that a model or a recording remembers"
    )


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="a .keras, .tflite, .c, .h or .onnx file, a SavedModel folder, or a Serving URL"
    )


def add_playing(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="the first episode's seed; default: 0")
    parser.add_argument("--sample", action="store_true", help="sample actions instead of taking the likeliest")
    parser.add_argument("--cost-key", metavar="KEY", help="the info's entry with a step's cost; default: cost")


def load_actor(model: str) -> Any:
    """Opens a saved agent, an export or a served model."""
    return tfrl.load(model) if model.rstrip("/").endswith(".keras") else tfrl.runtime.load(model)


def keywords(text: str) -> dict[str, Any]:
    """Reads an env's arguments. They are stored as JSON, so they must be what JSON can hold."""
    with contextlib.suppress(TypeError, ValueError):
        if isinstance(value := literals.parse(text), dict) and json.loads(json.dumps(value)) == value:
            return value
    raise argparse.ArgumentTypeError(f"""{text} is not a JSON object. Write it like '{{"g": 9.81}}'.""")


def _wrapper(text: str) -> str:
    """Checks a wrapper, and keeps the text, which is what a run's folder records."""
    try:
        literals.parse_wrapper(text)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"cannot read {text}. Write a name with Python literals as its arguments, without the env, "
            "as in 'FrameStackObservation(4)' or 'my_module:Noisy(scale=0.1)'."
        ) from None
    return text
