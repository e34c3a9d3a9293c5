"""Play episodes with a saved agent or an exported policy, and print the scores."""

import argparse
import functools
import json
from pathlib import Path

import tfrl
from tfrl.cli import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", type=Path, metavar="MODEL", help="a .keras file, a .tflite file or a SavedModel folder"
    )
    arguments.add_env(parser)
    parser.add_argument("--episodes", type=int, default=10, metavar="N", help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="of the first episode; default: %(default)s")
    parser.add_argument("--sample", action="store_true", help="sample actions instead of taking the likeliest")
    parser.add_argument("--render", action="store_true", help="show the episodes on the screen")
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")


def run(options: argparse.Namespace) -> None:
    _, env = arguments.env_sources(options)
    if options.render:
        env = functools.partial(env, render_mode="human")
    actor = arguments.load_actor(options.model)
    scores = tfrl.evaluate(
        actor, env, options.episodes, deterministic=not options.sample, seed=options.seed, render=options.render
    )
    if options.json:
        print(json.dumps(scores))
        return
    print("Returns:", " ".join(f"{score:.6g}" for score in scores["episode_returns"]))
    print(
        f"{options.model}: mean return {scores['episode_return']:.1f} ± {scores['episode_return_std']:.1f} "
        f"over {options.episodes} episodes of {scores['episode_length']:.0f} steps"
    )
