"""Train an agent, and export the version that validated best."""

import argparse
import json
import os
import platform
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tfrl
from tfrl.cli import arguments, config, demonstrations, run_folder, settings, study
from tfrl.cli.run_folder import AGENT, BACKUP, CURVE, HISTORY, SAVED_MODEL, SETTINGS, TFLITE
from tfrl.core import InputError, suggest, whole_number
from tfrl.episodes.loading import names_episodes

if TYPE_CHECKING:
    from tfrl.agents.agent import Agent

ALGORITHMS = {name.lower(): name for name in tfrl.ALGORITHMS}
DEFAULT_STEPS, OFFLINE_EPOCHS, HELD_OUT = 100_000, 50, 0.2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("algorithm", type=str.lower, metavar="ALGORITHM", help=", ".join(ALGORITHMS))
    parser.add_argument("env", nargs="?", metavar="ENV", help="a Gymnasium id or module:id; for bc and iql, or a log")
    arguments.add_env_options(parser)
    parser.add_argument("--steps", type=float, metavar="N", help=f"env steps; default: as tuned, or {DEFAULT_STEPS:,}")
    parser.add_argument(
        "--epochs",
        type=int,
        metavar="N",
        help=f"parts of the steps, or for bc and iql passes; default: 10, or {OFFLINE_EPOCHS}",
    )
    parser.add_argument("--validation-episodes", type=int, metavar="N", help="after each epoch; default: 10")
    parser.add_argument("--validation-env", metavar="ENV", help="validate there; default: in the training env")
    parser.add_argument(
        "--validation-env-kwargs", type=arguments.json_object, default={}, metavar="JSON", help="arguments for that"
    )
    parser.add_argument(
        "--validation-split", type=float, metavar="SHARE", help=f"of a log in the place of ENV; default: {HELD_OUT}"
    )
    parser.add_argument("--envs", type=int, metavar="N", help="how many envs run side by side; default: 8")
    apart = parser.add_mutually_exclusive_group()
    apart.add_argument("--workers", type=int, default=0, metavar="N", help="share the envs among so many Ray actors")
    apart.add_argument("--async", action="store_true", dest="asynchronous", help="run each env in a process of its own")
    parser.add_argument("--seed", type=int, metavar="S", help="default: a random one, which is printed")
    study.add_arguments(parser)
    parser.add_argument("--config", type=Path, metavar="FILE", help="settings in TOML, in place of the tuned ones")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="such as network=128,128, 'memory=GRUCell(64)' or 'learning_rate=Linear(3e-4, 0, steps)'",
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="default: under runs/, a new folder or this command's unfinished one"
    )
    parser.add_argument("--policy", type=Path, metavar="AGENT", help="start from the policy in this .keras file")
    demonstrations.add_arguments(parser)


def run(options: argparse.Namespace) -> None:
    if options.algorithm not in ALGORITHMS:
        raise InputError(f"There is no algorithm {options.algorithm!r}. {suggest(options.algorithm, ALGORITHMS)}")
    if options.seeds:
        study.run(options, _run_once)
    elif options.test_episodes is not None:
        raise InputError("--test-episodes scores the runs of --seeds. For one run, use tfrl evaluate.")
    else:
        _run_once(options)


def _run_once(options: argparse.Namespace, finish: study.Finish | None = None) -> None:
    """Calls `finish` with the run's folder and its validation env, while the run still counts as unfinished."""
    from tfrl.cli.envs import EnvMaker

    env = None if options.env is None or names_episodes(options.env) else EnvMaker(options)
    earlier, name = None if options.config else run_folder.earlier_settings(options), _name(options)
    file = config.Config(options.config or earlier or config.TUNED)
    family = env.family if env else None
    filed = file.choose(ALGORITHMS, options.algorithm, family, name, has_policy=bool(options.policy))
    if earlier:
        filed.pop("seed", None)  # The backup brings it.
    env_kwargs = _env_kwargs(options, filed.pop(config.ENV_KWARGS, {}))
    flags = {key: getattr(options, key) for key in (*config.RUN_KEYS, "seed") if getattr(options, key) is not None}
    typed = settings.from_assignments(options.set) | flags
    if env and options.validation_split is not None:
        raise InputError("--validation-split holds out part of a log, but here the env validates. Leave it out.")
    lengths = _lengths(options, filed | typed)
    if options.out:
        run_folder.check_free(options)
    if family == "atari":
        _turn_on_onednn()
    before = options.policy and tfrl.load(options.policy)
    start, teacher = before and before.policy, demonstrations.teacher(options) if env else None
    if env:
        env.add_defaults(env_kwargs)
        for source in filter(None, [start, teacher]):
            env.add_preprocessing_of(source.spaces)
            env.recall(source.spaces.env_options)
        env.recall(file.run.get("env_options"))
        episodes = demonstrations.read(options, env)
        validation = env.for_validation()
    else:
        episodes = demonstrations.read_alone(options, before and before.env_spaces)
    print("Loading Keras...", flush=True)
    classes = {word: getattr(tfrl, name) for word, name in ALGORITHMS.items()}

    from tfrl.evaluation.estimator import can_compare
    from tfrl.settings import Settings, declared_settings

    file.check_keys({name: declared_settings(each) for name, each in classes.items()}, options.algorithm, name)
    algorithm = classes[options.algorithm]
    overruled = set() if options.config else _overruled(typed, start.agent_settings() if start else {})
    keys = config.merged({key: value for key, value in filed.items() if key not in overruled}, typed, lengths)
    keys = settings.with_numbers(keys, {name: each.kind for name, each in declared_settings(algorithm).items()})
    values = settings.values_of({key: keys[key] for key in keys if key not in lengths}, steps=lengths.get("steps"))
    Settings(algorithm, values)  # Names such as `env` are the constructor's, but no settings.
    task: dict[str, Any] = {"num_envs" if key == "envs" else key: value for key, value in lengths.items()}
    if env is None:
        agent = algorithm(episodes, policy=start, **values)
        usual = HELD_OUT if can_compare(agent.spaces) or not agent.needs_rewards() else 0
        split = usual if options.validation_split is None else options.validation_split
        task |= {"episodes": episodes, "validation_split": split, "max_episode_steps": options.max_episode_steps}
    else:
        agent = algorithm(env, policy=start, **values)
        task["validation_env"] = validation.for_actor(agent, whole_episodes=True)
        if _learns_offline(options):
            task["episodes"] = episodes
        else:
            count = lengths.get("envs", agent.learner.default_num_envs)
            task |= {"env": env.asynchronous(count) if options.asynchronous else env, "workers": options.workers}
            task |= {key: value for key, value in {"demonstrations": episodes, "teacher": teacher}.items() if value}
    description = _description(options)
    if agent.spaces.env_options:
        description["env_options"] = json.dumps(agent.spaces.env_options)  # TOML has no null.
    with run_folder.claimed(options) as out:
        _train(agent, task, out, keys | ({config.ENV_KWARGS: env_kwargs} if env_kwargs else {}), description)
        if finish:
            finish(out, task.get("validation_env"))


def _turn_on_onednn() -> None:
    """TensorFlow learns from images faster with oneDNN, but by itself uses it only on the newest x86 processors.

    The choice holds for the whole process, so the library leaves it to the user, and only this command makes it.
    """
    if platform.machine() in ("x86_64", "AMD64") and "tensorflow" not in sys.modules:
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def _name(options: argparse.Namespace) -> str:
    return options.env or options.demonstrations or ""


def _env_kwargs(options: argparse.Namespace, filed: Any) -> dict[str, Any]:
    """Returns those of a file's arguments for the env that hold. Tuned ones yield to a policy's own preprocessing."""
    if not isinstance(filed, dict):
        raise InputError(f"env_kwargs is {filed!r}, but must be a table. Write it like env_kwargs.screen_size = 42.")
    if options.policy and not options.config:
        return {}
    return {name: value for name, value in filed.items() if name not in options.env_kwargs}


def _overruled(typed: dict[str, Any], inherited: dict[str, Any]) -> set[str]:
    """Returns the tuned settings that yield to those of a starting policy, or that contradict a typed one."""
    has_own_critic = typed.keys() & {"value_network", "privileged"}
    return {*inherited, "share_network"} if has_own_critic else {*inherited}


def _learns_offline(options: argparse.Namespace) -> bool:
    return options.algorithm in demonstrations.OFFLINE and options.teacher is None


def _lengths(options: argparse.Namespace, keys: dict[str, Any]) -> dict[str, int]:
    """Returns those of the keys that are not the agent's, checked."""
    is_offline = _learns_offline(options)
    if is_offline and (keys.keys() & {"steps", "envs"} or options.workers or options.asynchronous):
        raise InputError(
            f"{options.algorithm} learns from these episodes without stepping an env. Give --epochs in place of "
            "--steps, and no options for envs."
        )
    keys = settings.with_numbers(keys, dict.fromkeys(config.RUN_KEYS, int))
    keys = ({"epochs": OFFLINE_EPOCHS} if is_offline else {"steps": DEFAULT_STEPS}) | keys
    return {key: whole_number(key, keys[key]) for key in config.RUN_KEYS if key in keys}


def _description(options: argparse.Namespace) -> dict[str, Any]:
    names: tuple[str, ...] = "env_kwargs", "max_episode_steps", "mask_actions", "policy", "demonstrations", "teacher"
    names += "agents", "others", "identity", "wrapper", "validation_env", "validation_env_kwargs"
    given = {name: value for name in names if (value := getattr(options, name))}
    spelled = {name: json.dumps(value) if isinstance(value, dict) else str(value) for name, value in given.items()}
    return {"algorithm": options.algorithm, "env": _name(options)} | ({"options": spelled} if spelled else {})


def _train(agent: "Agent", task: dict[str, Any], out: Path, keys: dict[str, Any], description: dict[str, Any]) -> None:
    import keras

    from tfrl.callbacks import backup_folder
    from tfrl.cli import curves
    from tfrl.cli.outputs import Announce, SaveBest

    figure = "episode_return" if "validation_env" in task else "estimated_return" if agent.needs_rewards() else "loss"
    monitor = f"val_{figure}"
    if "validation_env" not in task and not task["validation_split"]:
        figure, monitor = "loss", "env_steps"
    best, log = SaveBest(out / AGENT, monitor), keras.callbacks.CSVLogger(str(out / HISTORY))
    backup = tfrl.callbacks.Backup(out / BACKUP, keep=True)
    history = agent.fit(**task, callbacks=[Announce(out, keys, description), best, log, backup]).history
    curves.draw(curves.read_runs([out / HISTORY]), out / CURVE, figure)
    agent = tfrl.load(out / AGENT)
    print(best.summary(history, agent.env_steps))
    print(f"Wrote {out / AGENT}, with {SETTINGS}, {HISTORY} and {CURVE}")
    for name in SAVED_MODEL, TFLITE:
        agent.export(out / name)
    backup_folder.delete(out / BACKUP)
