"""Train an agent, and export the version that validated best."""

import argparse
import json
import os
import platform
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import tfrl
from tfrl.cli import arguments, demonstrations, run_folder, study
from tfrl.cli.run_folder import AGENT, BACKUP, CURVE, HISTORY, SAVED_MODEL, TFLITE
from tfrl.cli.settings import ALGORITHMS, DEFAULT_STEPS, OFFLINE_EPOCHS, RunSettings, learns_offline
from tfrl.core import ExportError, InputError, migrations, suggest
from tfrl.core.folders import SETTINGS
from tfrl.episodes.loading import names_episodes
from tfrl.export.modes import NAMES

if TYPE_CHECKING:
    from tfrl.agents.episode_agent import EpisodeAgent

Task = dict[str, Any]
"""The keywords of `fit` that say what to learn from and where to validate."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("algorithm", type=str.lower, metavar="ALGORITHM", help=", ".join(ALGORITHMS))
    parser.add_argument("env", nargs="?", metavar="ENV", help="a Gymnasium id, module:id, or a log")
    arguments.add_env_options(parser)
    parser.add_argument("--steps", type=float, metavar="N", help=f"env steps; default: as tuned, or {DEFAULT_STEPS:,}")
    parser.add_argument(
        "--epochs",
        type=int,
        metavar="N",
        help=f"parts of the steps, or passes over a log; default: 10, or {OFFLINE_EPOCHS}",
    )
    parser.add_argument("--validation-episodes", type=int, metavar="N", help="episodes after each epoch; default: 10")
    parser.add_argument("--validation-env", metavar="ENV", help="the env to validate in; default: the training env")
    parser.add_argument(
        "--validation-env-kwargs",
        type=arguments.keywords,
        default={},
        metavar="JSON",
        help="keyword arguments for the validation env",
    )
    parser.add_argument("--validation-split", type=float, metavar="SHARE", help="the share of a log to hold out")
    parser.add_argument("--envs", type=int, metavar="N", help="how many envs run side by side; default: 8")
    apart = parser.add_mutually_exclusive_group()
    apart.add_argument("--workers", type=int, default=0, metavar="N", help="share the envs among so many Ray actors")
    apart.add_argument("--async", action="store_true", dest="asynchronous", help="run each env in a process of its own")
    parser.add_argument("--seed", type=int, metavar="S", help="the random seed; default: one is drawn and printed")
    study.add_arguments(parser)
    parser.add_argument("--config", type=Path, metavar="FILE", help="settings in TOML, in place of the tuned ones")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a setting, such as network=128,128, 'memory=GRUCell(64)' or 'learning_rate=Linear(3e-4, 0, steps)'",
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="the run's folder; default: a new or unfinished one in runs/"
    )
    parser.add_argument("--policy", type=Path, metavar="AGENT", help="start from the policy in this .keras file")
    parser.add_argument("--export", metavar="NAME", help="one more export in the run's folder, such as policy.c")
    parser.add_argument("--quantize", choices=NAMES, metavar="MODE", help=f"for that export: {', '.join(NAMES)}")
    parser.add_argument("--min-agreement", type=float, metavar="SHARE", help="the share of its steps that must agree")
    demonstrations.add_arguments(parser)


def run(options: argparse.Namespace) -> None:
    if options.algorithm not in ALGORITHMS:
        raise InputError(f"There is no algorithm {options.algorithm!r}. {suggest(options.algorithm, ALGORITHMS)}")
    if (options.quantize or options.min_agreement is not None) and not options.export:
        raise InputError("--quantize and --min-agreement are for one more export. Add, for example, --export policy.c.")
    if options.seeds:
        study.run(options, _run_once)
    elif options.test_episodes is not None or options.jobs is not None:
        raise InputError("--test-episodes and --jobs are for the runs of --seeds. To score one run, use tfrl evaluate.")
    else:
        _run_once(options)


def _run_once(options: argparse.Namespace) -> None:
    with run_folder.claimed(options) as out:
        earlier = out / SETTINGS if run_folder.has_backup(out) and (out / SETTINGS).exists() else None
        prepare = _prepare_for_log if options.env is None or names_episodes(options.env) else _prepare_for_env
        settings, agent, task = prepare(options, earlier)
        task |= {"num_envs" if key == "envs" else key: value for key, value in settings.lengths.items()}
        _train(agent, task, out, settings.keys, options)
        if options.seeds:
            study.write_score(options, out, task.get("validation_env"))

    from tfrl.callbacks import backup_folder

    backup_folder.delete(out / BACKUP)  # Only now, so that a run that is stopped while it exports or scores goes on.


def _prepare_for_env(options: argparse.Namespace, earlier: Path | None) -> tuple[RunSettings, "tfrl.Agent", Task]:
    from tfrl.cli.envs import EnvMaker

    env = EnvMaker(options)
    settings = RunSettings(options, env.family, earlier)
    if options.validation_split is not None:
        raise InputError("--validation-split holds out part of a log, but here the env validates. Leave it out.")
    if env.family == "atari":
        _turn_on_onednn()
    policy, teacher = options.policy and tfrl.load(options.policy).policy, demonstrations.teacher(options)
    env.add_defaults(settings.env_kwargs)
    for model in filter(None, [policy, teacher]):
        env.follow(model.spaces)
    env.recall(settings.file.run.get("env_options"))
    episodes, validation = demonstrations.read(options, env), env.for_validation()
    agent = settings.make_agent(env, policy)
    task: Task = {"validation_env": validation.for_actor(agent, whole_episodes=True)}
    if learns_offline(options):
        return settings, agent, task | {"episodes": episodes}
    count = settings.lengths.get("envs", agent.learner.default_num_envs)
    task |= {"env": env.asynchronous(count) if options.asynchronous else env, "workers": options.workers}
    task |= {key: value for key, value in {"demonstrations": episodes, "teacher": teacher}.items() if value}
    return settings, agent, task


def _prepare_for_log(options: argparse.Namespace, earlier: Path | None) -> tuple[RunSettings, "tfrl.Agent", Task]:
    settings, start = RunSettings(options, None, earlier), options.policy and tfrl.load(options.policy)
    defaults = migrations.reading_defaults(settings.file.version)
    episodes = demonstrations.read_alone(options, start and start.env_spaces, defaults)
    agent = cast("EpisodeAgent", settings.make_agent(episodes, start and start.policy))
    split = agent.usual_split(episodes) if options.validation_split is None else options.validation_split
    task = {"episodes": episodes, "validation_split": split, "max_episode_steps": options.max_episode_steps}
    return settings, agent, task


def _exports(options: argparse.Namespace, task: Task, out: Path) -> list[dict[str, Any]]:
    """Returns the keywords of each export, and refuses bad ones before the training."""
    from tfrl.export.exporter import Exporter

    exports: list[dict[str, Any]] = [{"path": out / SAVED_MODEL}, {"path": out / TFLITE}]
    if options.export:
        data = {"calibration": task.get("episodes"), "validation_env": task.get("validation_env")}
        bars = {"quantize": options.quantize, "min_agreement": options.min_agreement}
        exports.append({"path": out / options.export, **data, **bars})
        Exporter(**exports[-1])
    return exports


def _turn_on_onednn() -> None:
    """TensorFlow learns from images faster with oneDNN, but by itself uses it only on the newest x86 processors.

    The choice holds for the whole process, so the library leaves it to the user, and only this command makes it.
    """
    if platform.machine() in ("x86_64", "AMD64") and "tensorflow" not in sys.modules:
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def _description(options: argparse.Namespace, agent: "tfrl.Agent") -> dict[str, Any]:
    """Returns the table `run` of the settings file. TOML has no null, so dicts are in JSON."""
    names: tuple[str, ...] = "env_kwargs", "max_episode_steps", "mask_actions", "policy", "demonstrations", "teacher"
    names += "agents", "others", "identity", "wrapper", "validation_env", "validation_env_kwargs"
    given = {name: value for name in names if (value := getattr(options, name))}
    description = {
        "algorithm": options.algorithm,
        "env": options.env or options.demonstrations,
        "options": {name: json.dumps(each) if isinstance(each, dict) else str(each) for name, each in given.items()},
        "env_options": agent.spaces.env_options and json.dumps(agent.spaces.env_options),
    }
    return {name: value for name, value in description.items() if value}


def _train(agent: "tfrl.Agent", task: Task, out: Path, keys: dict[str, Any], options: argparse.Namespace) -> None:
    import keras

    from tfrl.cli import curves
    from tfrl.cli.callbacks import Announce, SaveBest

    exports, description = _exports(options, task, out), _description(options, agent)
    figure = "episode_return" if "validation_env" in task else cast("EpisodeAgent", agent).held_out_figure
    monitor = f"val_{figure}"
    if task.get("validation_split") == 0:
        figure, monitor = "loss", "env_steps"
    best, log = SaveBest(out / AGENT, monitor), keras.callbacks.CSVLogger(str(out / HISTORY))
    backup = tfrl.callbacks.Backup(out / BACKUP, keep=True)
    history = agent.fit(**task, callbacks=[Announce(out, keys, description), best, log, backup]).history
    curves.draw(curves.read_runs([out / HISTORY]), out / CURVE, figure)
    kept = tfrl.load(out / AGENT)
    print(best.summary(history, kept.env_steps))
    print(f"Wrote {out / AGENT}, with {SETTINGS}, {HISTORY} and {CURVE}")
    if best.is_over_limit() and not options.seeds:  # A study scores every seed's export, and marks those over it.
        raise ExportError(
            "No epoch met the cost limit, so nothing was exported. To go on, run the same command with more --steps. "
            f"To ship the agent as it is, run: tfrl export {out / AGENT} {out / TFLITE}"
        )
    for export in exports:
        kept.export(**export)
