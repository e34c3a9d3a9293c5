"""`tfrl train --seeds`: one run for each seed, and a summary that a lucky or an unlucky run cannot sway."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tfrl
from tfrl.cli import jobs, run_folder
from tfrl.cli.run_folder import STUDY
from tfrl.core import ExportError, InputError, folders, whole_number
from tfrl.core.costs import COST_KEY, CostRule

FORMAT_VERSION = 1
SCORE, CURVES = "score.json", "curves.png"
TEST_EPISODES, MOST_SEEDS = 100, 1000
_FEW_SEEDS = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--seeds", nargs="+", metavar="N", help="train so many runs, or one for each of several seeds, and sum them up"
    )
    parser.add_argument("--jobs", type=int, metavar="N", help="seeds that train at once; default: one for each core")
    parser.add_argument(
        "--test-episodes", type=int, metavar="N", help=f"episodes that score each run; default: {TEST_EPISODES}"
    )


def run(options: argparse.Namespace, train: jobs.Train) -> None:
    """Trains the seeds that the study's folder does not have yet."""
    from tfrl.cli import curves

    seeds = _seeds(options)
    episodes = _test_episodes(options)
    command = run_folder.command_of(options) | {name: getattr(options, name) for name in ("steps", "epochs", "envs")}
    command |= {"seed": None, "test_episodes": episodes}
    study, name = {"format_version": FORMAT_VERSION, "command": command}, f"{run_folder.name_of(options)}-study"
    with folders.claimed(options.out, name, _is_unfinished, lambda each: _obstacle(each, command, options)) as folder:
        runs = {seed: folder / f"seed-{seed}" for seed in seeds}
        folders.write_json(folder / STUDY, study)
        try:
            due = [{"seed": seed, "out": out} for seed, out in runs.items() if not run_folder.is_finished(out)]
            jobs.run(train, [argparse.Namespace(**vars(options) | each) for each in due], jobs.count(options))
        finally:
            if not any(path.name in (run_folder.BACKUP, run_folder.AGENT) for path in folder.glob("seed-*/*")):
                (folder / STUDY).unlink()  # The command was wrong, and a corrected one may have the folder.
        scores = {seed: folders.read_json(out / SCORE, FORMAT_VERSION) for seed, out in runs.items()}
        figure, values = scores[seeds[0]]["figure"], {seed: each["value"] for seed, each in scores.items()}
        found = summary(list(values.values()))
        folders.write_json(folder / STUDY, study | {"figure": figure, "scores": values, "summary": found})
    curves.draw(curves.read_runs(list(runs.values())), folder / CURVES, figure.removeprefix("val_"))
    _report(figure, scores, found, episodes)
    print(f"Wrote {folder / STUDY} and {CURVES}")
    if options.export and (lacking := [out.name for out in runs.values() if not (out / options.export).exists()]):
        raise ExportError(f"{', '.join(lacking)} had finished before, and got no {options.export}. Use tfrl export.")


def summary(scores: Sequence[float | None]) -> dict[str, float] | None:
    """Returns the mean of the middle half and its 95% bootstrap interval, or None if a run has no score."""
    from scipy import stats

    if None in scores:
        return None

    def middle(sample: Any, axis: int = -1) -> Any:
        return stats.trim_mean(sample, 0.25, axis=axis)

    low, high = stats.bootstrap([scores], middle, method="percentile", random_state=0).confidence_interval
    return {"interquartile_mean": float(middle(scores)), "low": float(low), "high": float(high)}


def _seeds(options: argparse.Namespace) -> list[int]:
    words = " ".join(options.seeds).replace(",", " ").split()
    if all(map(str.isdecimal, words)) and words:
        first, numbers = options.seed or 0, list(map(int, words))
        seeds = numbers if numbers[1:] else range(first, first + numbers[0])
        if numbers[1:] and options.seed is not None:
            raise InputError("--seed is the first of a count of --seeds, but here they are listed. Leave it out.")
        if 2 <= len(seeds) <= MOST_SEEDS and len(set(seeds)) == len(seeds):
            return list(seeds)
    raise InputError(
        f"--seeds is {' '.join(options.seeds)}. Give a count from 2 to {MOST_SEEDS:,}, as in --seeds 5, "
        "or several different seeds, as in --seeds 1 2 3."
    )


def _is_unfinished(folder: Path) -> bool:
    return (folder / STUDY).exists() and "scores" not in folders.read_json(folder / STUDY, FORMAT_VERSION)


def _obstacle(folder: Path, command: dict[str, Any], options: argparse.Namespace) -> str | None:
    """A finished study takes more seeds only if `--out` names it."""
    if not (folder / STUDY).exists():
        return "already holds other runs" if any(folder.rglob(run_folder.AGENT)) else None
    if changed := folders.changed(folders.read_json(folder / STUDY, FORMAT_VERSION)["command"], command):
        return f"holds a study with another {' and '.join(changed)}"
    return None if options.out or _is_unfinished(folder) else "holds a finished study"


def write_score(options: argparse.Namespace, out: Path, env: Any) -> None:
    """Scores a run. Its best validation is flattered by having been chosen, so its export plays new episodes."""
    import pandas as pd

    history, cost = pd.read_csv(out / run_folder.HISTORY), {}
    if env is not None:
        actor, figure = tfrl.runtime.load(out / run_folder.TFLITE), "episode_return"
        rule = tfrl.load(out / run_folder.AGENT).cost_rule() if "val_episode_cost" in history else CostRule()
        key = rule.key if rule.key != COST_KEY else None  # An export does not remember it.
        scores = tfrl.evaluate(actor, env, _test_episodes(options), seed=0, cost_key=key)
        value = scores[figure]
        if "episode_cost" in scores:
            cost = {"cost": scores["episode_cost"], "cost_limit": rule.limit}
    elif (figure := "val_estimated_return") in history:
        value = history[figure].max()
    elif (figure := "val_loss") in history:
        value = history[figure].min()
    else:
        figure, value = "loss", history["loss"].iloc[-1]
    score = {"figure": figure, "value": None if math.isnan(value) else float(value)}
    folders.write_json(out / SCORE, {"format_version": FORMAT_VERSION, **score, **cost})


def _test_episodes(options: argparse.Namespace) -> int:
    return whole_number("--test-episodes", TEST_EPISODES if options.test_episodes is None else options.test_episodes)


def _report(figure: str, scores: dict[int, dict[str, Any]], found: dict[str, float] | None, episodes: int) -> None:
    print(f"\nMean return over {episodes} new episodes:" if figure == "episode_return" else f"\nThe kept {figure}:")
    for seed, score in scores.items():
        text = "the log cannot tell" if score["value"] is None else f"{score['value']:.5g}"
        if "cost" in score:
            is_over = score["cost"] > (score["cost_limit"] or math.inf)
            text += f", at a cost of {score['cost']:.4g}{', which is over the limit' * is_over}"
        print(f"  seed {seed}: {text}")
    if found:
        middle, low, high = found["interquartile_mean"], found["low"], found["high"]
        print(f"Interquartile mean {middle:.5g}, with a 95% interval of {low:.5g} to {high:.5g}")
    if found and len(scores) < _FEW_SEEDS:
        print(f"With fewer than {_FEW_SEEDS} seeds, that interval is too narrow.")
