"""Learning curves, from the folders of runs."""

import collections
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from tfrl.cli.config import Config
from tfrl.cli.run_folder import HISTORY
from tfrl.cli.settings import ALGORITHMS
from tfrl.core import InputError, suggest
from tfrl.core.files import staged
from tfrl.core.folders import SETTINGS

_STEPS = "env_steps"
_MOST_COLUMNS = 4


class Run(NamedTuple):
    """Runs that are equal in all but their history are seeds of one experiment."""

    env: str
    name: str
    settings: dict[str, Any]
    history: pd.DataFrame


def read_runs(paths: Sequence[Path]) -> list[Run]:
    """Reads each log, and every run in or under each folder."""
    logs: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        found = sorted(path.rglob(HISTORY)) if path.is_dir() else [path]
        if not (found := [log for log in found if log.stat().st_size]):
            raise InputError(f"{path} has no epoch to draw. Give the folder of a run, or the file of a CSVLogger.")
        logs |= {log.resolve(): log for log in found}
    return list(map(_read, logs.values()))


def _read(log: Path) -> Run:
    try:
        history = pd.read_csv(log, encoding="utf-8-sig", dtype=float).dropna(subset=_STEPS).sort_values(_STEPS)
    except (KeyError, ValueError) as error:
        raise InputError(
            f"{log} is not a log as CSVLogger writes it, with commas, numbers and a column {_STEPS}: {error}"
        ) from error
    if log.name != HISTORY or not log.with_name(SETTINGS).exists():
        return Run("", str(log), {}, history)
    config = Config(log.with_name(SETTINGS))
    env, algorithm = str(config.run.get("env", "")), str(config.run.get("algorithm", log.parent))
    settings = config.choose([], algorithm, None, env) | config.run.get("options", {})
    return Run(env, ALGORITHMS.get(algorithm, algorithm), settings | {"seed": None}, history)


def draw(runs: Sequence[Run], path: Path, metric: str = "episode_return") -> None:
    """Writes a panel for each env. Seeds become their mean, within a band from the lowest to the highest."""
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"{path} is no picture's name. End it in .png, .svg or .pdf.")
    columns = {column for run in runs for column in run.history}
    if not columns & {metric, f"val_{metric}"}:
        raise InputError(f"No run has logged {metric!r}. {suggest(metric, columns)}")
    envs = sorted({run.env for run in runs})
    width, height = min(len(envs), _MOST_COLUMNS), math.ceil(len(envs) / _MOST_COLUMNS)
    figure = Figure(figsize=(max(7, 4 * width), max(4, 3 * height)), layout="constrained")
    colors: dict[str, str] = {}
    for number, env in enumerate(envs, 1):
        axes = figure.add_subplot(height, width, number)
        for label, histories in experiments([run for run in runs if run.env == env]).items():
            _draw_experiment(axes, label, histories, metric, colors.setdefault(label, f"C{len(colors)}"))
        axes.set_title(env, parse_math=False)
        axes.set_xlabel("env steps")
        axes.set_ylabel(metric, parse_math=False)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        for text in axes.legend(axes.lines, [str(line.get_label()) for line in axes.lines], fontsize="x-small").texts:
            text.set_parse_math(False)
    with staged(path) as draft:
        figure.savefig(draft, dpi=100)


def experiments(runs: Sequence[Run]) -> dict[str, list[pd.DataFrame]]:
    """Returns the seeds' histories by label. A label names the settings that set its runs apart from their kind."""
    grouped = collections.defaultdict(list)
    for run in runs:
        kin = [other.settings for other in runs if other.name == run.name]
        own = [f"{key}={value}" for key, value in sorted(run.settings.items()) if any(k.get(key) != value for k in kin)]
        grouped[" ".join([run.name, *own])].append(run.history)
    return grouped


def aligned(histories: Sequence[pd.DataFrame], column: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns the steps that all the runs span, and a row of the column's values there for each run that has it."""
    curves = [history[[_STEPS, column]].dropna() for history in histories if column in history]
    if not (curves := [curve for curve in curves if len(curve)]):
        return np.zeros(0), np.zeros((0, 0))
    steps = np.unique(np.concatenate([curve[_STEPS] for curve in curves]))
    first, last = max(curve[_STEPS].min() for curve in curves), min(curve[_STEPS].max() for curve in curves)
    steps = steps[(first <= steps) & (steps <= last)]
    return steps, np.array([np.interp(steps, curve[_STEPS], curve[column]) for curve in curves])


def _draw_experiment(axes: Any, label: str, histories: Sequence[pd.DataFrame], metric: str, color: str) -> None:
    curves = {"validation": aligned(histories, f"val_{metric}"), "training": aligned(histories, metric)}
    for rank, (kind, (steps, values)) in enumerate(item for item in curves.items() if item[1][1].size):
        seeds = f", {len(values)} seeds" * (len(values) > 1)
        style = {"linestyle": ":" if rank else "-", "marker": "." if len(steps) == 1 else ""}
        axes.plot(steps, values.mean(0), color=color, label=f"{label}, {kind}{seeds}", **style)
        if not rank:
            axes.fill_between(steps, values.min(0), values.max(0), color=color, alpha=0.2, linewidth=0)
