"""Estimate a model's return from a log, without an env, beside that of the logged controller."""

import argparse
import json
import math
from typing import Any

import tfrl
from tfrl.cli import arguments, demonstrations

_EVIDENCE = {
    "inverse_propensity": "inverse propensity",
    "self_normalized": "self-normalised",
    "doubly_robust": "doubly robust",
    "fitted_q": "fitted Q",
    "effective_sample_size": "effective sample size",
    "uncovered_share": "share of steps uncovered",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    parser.add_argument("log", metavar="LOG", help="an .npz, .csv or .parquet file, or the folder of an actor's log")
    parser.add_argument("--max-episode-steps", type=int, metavar="N", help="default: the log's longest episode")
    parser.add_argument("--sample", action="store_true", help="judge sampled actions instead of the likeliest")
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="default: %(default)s")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    demonstrations.add_table_options(parser)


def run(options: argparse.Namespace) -> int:
    """Returns the exit status, which is 1 if the log cannot tell."""
    actor = arguments.load_actor(options.model)
    log = tfrl.Episodes.load(options.log, spaces=actor.spaces, **demonstrations.table_options(options))
    found = tfrl.estimate(
        actor, log, deterministic=not options.sample, max_episode_steps=options.max_episode_steps, seed=options.seed
    )
    known = {key: None if isinstance(each, float) and not math.isfinite(each) else each for key, each in found.items()}
    print(json.dumps(known) if options.json else summary(options.model, found))
    return 1 if found["reason"] else 0


def summary(name: str, found: dict[str, Any]) -> str:
    """Returns the answer beside the logged controller's return, and then the evidence."""
    logged = f"{found['logged_return']:.5g}, from {found['logged_low']:.5g} to {found['logged_high']:.5g}"
    length = "one step" if found["max_episode_steps"] == 1 else f"up to {found['max_episode_steps']:,} steps"
    lines = [
        f"The log has {found['episodes']:,} episodes of {length}.",
        f"The logged controller: mean return {logged}.",
    ]
    if found["reason"]:
        return "\n".join([*lines, f"{name}: the log cannot tell. {found['reason']}"])
    estimated = f"{found['episode_return']:.5g}, from {found['low']:.5g} to {found['high']:.5g}"
    lines.append(f"{name}: estimated mean return {estimated} ({found['method']}).")
    if found["low"] > found["logged_high"] or found["high"] < found["logged_low"]:
        lines.append(
            f"That is {'better' if found['low'] > found['logged_high'] else 'worse'} than the logged controller."
        )
    else:
        lines.append("The two 95% intervals overlap, so the log does not show which is better.")
    evidence = (f"  {label:<26}{found[key]:.5g}" for key, label in _EVIDENCE.items() if math.isfinite(found[key]))
    return "\n".join([*lines, "", *evidence])
