"""`tfrl.tune`: from its arguments to a search, and from that to a file of settings."""

import dataclasses
import importlib.util
import json
import os
import statistics
import time
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.core import InputError, missing_extra, real_number, settings_file, whole_number
from tfrl.core.folders import SETTINGS
from tfrl.envs.factory import EnvSource, open_envs
from tfrl.envs.fingerprint import fingerprinter
from tfrl.tuning import processes
from tfrl.tuning.scoring import Scoring
from tfrl.tuning.search import Search, beats, plan
from tfrl.tuning.space import SearchSpace, checked_algorithm
from tfrl.tuning.study import Study, claimed
from tfrl.tuning.trial import Task, registered_envs


@dataclasses.dataclass
class TuneResult:
    """What `tfrl.tune` found.

    Attributes:
        settings: Keywords for the constructor: those that you fixed, and the winner's if it beat the defaults.
        improved: Whether it did.
        steps: How many steps these settings were judged on, which is a length to give to `fit`.
        scores: The winner's score on each fresh seed, or None where its run failed.
        default_scores: The defaults' scores on the same seeds.
        path: The `settings.toml`, for `tfrl train --config`. Beside it, `tuning.json` has every trial.
    """

    settings: dict[str, Any]
    improved: bool
    steps: int
    scores: list[float | None]
    default_scores: list[float | None]
    path: Path


def tune(
    algorithm: str | type,
    env: EnvSource,
    minutes: float = 10,
    *,
    out: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    trials: int | None = None,
    steps: int | None = None,
    max_episode_steps: int | None = None,
    seed: int = 0,
    verbose: bool = True,
    **fixed: Any,
) -> TuneResult:
    """Searches for settings, and compares the best with the defaults on fresh seeds. It needs the `tune` extra.

    Args:
        algorithm: A class such as `tfrl.PPO`, your subclass of one, or a name such as "ppo".
        env: An id, or a function that makes an env.
        minutes: The time for all of it. The same call goes on after an interruption, with the time that is left.
        out: The search's folder. By default it is a new or unfinished one in `runs/`.
        workers: How many trials run at once. By default one on each core, of this machine or of your Ray cluster.
        trials: The most trials before the comparison.
        steps: The most env steps in a trial. Otherwise it trains for its share of the time.
        max_episode_steps: Truncates episodes.
        seed: The seed of the search. The comparison takes the next three.
        verbose: Whether to print each trial.
        **fixed: Settings that every trial gets, and that are not searched.
    """
    request = Request(minutes, out, workers, trials, steps, max_episode_steps, seed, verbose)
    if not (isinstance(env, str) or callable(env)):
        raise InputError("Each trial makes its own envs, so env must be an id or a function that makes one.")
    spelled = {name: _spelled(value, name) for name, value in fixed.items()}
    return request.run(checked_algorithm(algorithm), env, env if isinstance(env, str) else "env", fixed, spelled)


@dataclasses.dataclass
class Request:
    """The arguments of `tune` that can be checked without Keras. The minutes count from when this is made."""

    minutes: float
    out: str | os.PathLike[str] | None
    workers: int | None
    trials: int | None
    steps: int | None
    max_episode_steps: int | None
    seed: int
    verbose: bool

    def __post_init__(self) -> None:
        self._started = time.monotonic()
        if not importlib.util.find_spec("optuna"):
            raise missing_extra("Tuning", "tune")
        self.minutes, self.seed = real_number("minutes", self.minutes), whole_number("seed", self.seed, 0)
        for name in "workers", "trials", "steps", "max_episode_steps":
            if (value := getattr(self, name)) is not None:
                setattr(self, name, whole_number(name, value, 2 if name == "trials" else 1))
        if self.workers:
            plan(self.minutes, self.workers)  # Too short a time is refused before Keras has loaded.

    def run(
        self, algorithm: Any, env: EnvSource, name: str, fixed: dict[str, Any], spelled: dict[str, Any]
    ) -> TuneResult:
        """Runs the search. `name` is the env's, and `spelled` has the fixed settings as a file has them."""
        report, limit = (lambda line: print(line, flush=True) if self.verbose else None), self.max_episode_steps
        processes.packed((algorithm, env, fixed))  # What cannot be sent is refused before there is a folder.
        agent = algorithm(env, **fixed, seed=self.seed)
        if agent.cost_rule().is_needed:
            raise InputError(
                "tune ranks trials by their return, so it would favour settings that break cost_limit. Tune without "
                "the limit, and then train with it."
            )
        space, about = SearchSpace.of(agent, fixed), {"algorithm": algorithm.__name__.lower(), "env": name}
        command = about | {
            key: getattr(self, key) for key in ("minutes", "trials", "steps", "max_episode_steps", "seed")
        }
        command |= {"settings": spelled, "weights": agent.count_params()}
        with open_envs(env, default_num_envs=2, max_episode_steps=limit) as envs:
            command |= {
                f"env's {key}": each for key, each in fingerprinter(envs.members, limit, are_new=True)().items()
            }
        scoring = Scoring.of(env, self.seed, limit)
        with processes.opened(self.workers) as (submit, workers):
            new = Study(command, scoring, *plan(self.minutes, workers))
            with claimed(Path(self.out).expanduser() if self.out else None, new) as (folder, study):
                report(f"Tuning {', '.join(space.defaults)} in {folder}, with workers={workers}.")
                report(str(study.scoring))
                task = Task(algorithm, env, fixed, self.steps, limit, study.scoring, registered_envs())
                search = Search(study, folder, task, submit, workers, self._started - study.spent_seconds, report)
                pairs = search.confirm(winner) if (winner := search.explore(space)) else []
                improved = beats(pairs)
                found = pairs[0][0].settings if improved else {}
                runs = [run for pair in pairs if (run := pair[not improved]).score is not None]
                runs = runs or [trial for trial in study.trials if trial.score is not None]
                steps = self.steps or int(statistics.median(run.steps for run in runs))
                keys = (
                    spelled | found | {"steps": steps} | ({"env_kwargs": {"max_episode_steps": limit}} if limit else {})
                )
                options = agent.spaces.env_options
                settings_file.save(
                    folder / SETTINGS, keys, about | ({"env_options": json.dumps(options)} if options else {})
                )
        verdict = f"Trial {pairs[0][0].number} {'beat' if improved else 'did not beat'}" if pairs else ""
        report(f"{verdict or 'No trial could be compared with'} the defaults on fresh seeds.")
        report(f"Wrote {folder / SETTINGS}, with {found or 'the defaults'}")
        scores = [own.score for own, _ in pairs], [other.score for _, other in pairs]
        return TuneResult(fixed | found, improved, steps, *scores, folder / SETTINGS)


def _spelled(value: Any, name: str) -> Any:
    """Returns a setting as a file has it. What has no such form becomes text that `tfrl train` refuses."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [_spelled(each, name) for each in value]
    if isinstance(value, Mapping):
        return {str(key): _spelled(each, name) for key, each in value.items()}
    if value is None or (dataclasses.is_dataclass(value) and type(value).__module__.startswith("tfrl.")):
        return repr(value)
    kind = type(value).__name__
    warnings.warn(f"{SETTINGS} cannot hold the {kind} in {name}, so tfrl train will need --set {name}=.", stacklevel=1)
    return f"<your {kind}, which --set {name}= must give>"
