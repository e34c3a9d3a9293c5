"""Estimate a model's return from a log, without an env, beside that of the logged controller."""

import argparse
import json
import math
from typing import Any

import tfrl
from tfrl.cli import arguments, demonstrations


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    parser.add_argument("log", metavar="LOG", help="an .npz, .csv or .parquet file, or the folder of an actor's log")
    parser.add_argument("--max-episode-steps", type=int, metavar="N", help="default: the log's longest episode")
    parser.add_argument("--sample", action="store_true", help="judge sampled actions instead of the likeliest")
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="default: %(default)s")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    demonstrations.add_table_options(parser)


def run(options: argparse.Namespace) -> int:
    """A log that cannot tell is a failed check."""
    actor = arguments.load_actor(options.model)
    log = tfrl.Episodes.load(options.log, spaces=actor.spaces, **demonstrations.table_options(options))
    found = tfrl.estimate(
        actor, log, deterministic=not options.sample, max_episode_steps=options.max_episode_steps, seed=options.seed
    )
    known = {key: None if isinstance(each, float) and not math.isfinite(each) else each for key, each in found.items()}
    print(json.dumps(known) if options.json else summary(options.model, found))
    return 1 if found["reason"] else 0


def summary(name: str, found: dict[str, Any]) -> str:
    logged = f"{found['logged_return']:.5g}, from {found['logged_low']:.5g} to {found['logged_high']:.5g}"
    lines = [
        f"The log has {found['episodes']:,} episodes of up to {found['max_episode_steps']:,} steps.",
        f"The logged controller: mean return {logged}.",
    ]
    if not math.isnan(size := found["effective_sample_size"]):
        lines.append(f"Doubly robust: {found['doubly_robust']:.5g}, with an effective sample size of {size:,.1f}.")
    if found["reason"]:
        return "\n".join([*lines, f"{name}: the log cannot tell. {found['reason']}"])
    estimated = f"{found['episode_return']:.5g}, from {found['low']:.5g} to {found['high']:.5g}"
    return "\n".join([*lines, f"{name}: estimated mean return {estimated} ({found['method']})."])
