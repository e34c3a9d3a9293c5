"""Train an agent, and export the version that validated best."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tfrl
from tfrl.cli import arguments, config, demonstrations, run_folder, settings
from tfrl.cli.run_folder import AGENT, BACKUP, CURVE, HISTORY, SAVED_MODEL, SETTINGS, TFLITE
from tfrl.errors import InputError, suggest, whole_number

if TYPE_CHECKING:
    from tfrl.agent import Agent

ALGORITHMS = "ppo", "a2c", "impala", "dqn", "c51", "pqn", "sac", "td3", "td7", "gail", "bc"
DEFAULT_STEPS, BC_EPOCHS = 100_000, 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("algorithm", type=str.lower, metavar="ALGORITHM", help=", ".join(ALGORITHMS))
    arguments.add_env(parser)
    parser.add_argument("--steps", type=float, metavar="N", help=f"env steps; default: as tuned, or {DEFAULT_STEPS:,}")
    parser.add_argument(
        "--epochs", type=int, metavar="N", help=f"parts of the steps, or for bc passes; default: 10, or {BC_EPOCHS}"
    )
    parser.add_argument("--validation-episodes", type=int, metavar="N", help="after each epoch; default: 10")
    parser.add_argument("--envs", type=int, metavar="N", help="how many envs run side by side; default: 8")
    apart = parser.add_mutually_exclusive_group()
    apart.add_argument("--workers", type=int, default=0, metavar="N", help="share the envs among so many Ray actors")
    apart.add_argument("--async", action="store_true", dest="asynchronous", help="run each env in a process of its own")
    parser.add_argument("--seed", type=int, metavar="S", help="default: a random one, which is printed")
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
    from tfrl.cli.envs import EnvMaker

    if options.algorithm not in ALGORITHMS:
        raise InputError(f"There is no algorithm {options.algorithm!r}. {suggest(options.algorithm, ALGORITHMS)}")
    env, earlier = EnvMaker(options), None if options.config else run_folder.earlier_settings(options)
    file = config.Config(options.config or earlier or config.TUNED)
    filed = file.choose(ALGORITHMS, options.algorithm, env.family, options.env, has_policy=bool(options.policy))
    if earlier:
        filed.pop("seed", None)  # The backup brings it.
    env_kwargs = _env_kwargs(options, filed.pop(config.ENV_KWARGS, {}))
    env.add_defaults(env_kwargs)
    flags = {key: getattr(options, key) for key in (*config.RUN_KEYS, "seed") if getattr(options, key) is not None}
    typed = settings.from_assignments(options.set) | flags
    lengths = _lengths(options, filed | typed)
    episodes = demonstrations.read(options, env)
    if options.out:
        run_folder.check_free(options)
    print("Loading Keras...", flush=True)
    classes = {name: getattr(tfrl, name.upper()) for name in ALGORITHMS}

    from tfrl.settings import Settings, declared_settings

    file.check_keys({name: declared_settings(each) for name, each in classes.items()}, options.algorithm, options.env)
    algorithm, start = classes[options.algorithm], options.policy and tfrl.load(options.policy).policy
    teacher = options.teacher and arguments.load_actor(options.teacher)
    for source in filter(None, [start, teacher]):
        env.add_preprocessing_of(source.spaces)
    inherited = start.agent_settings() if start and not options.config else {}
    keys = config.merged({key: value for key, value in filed.items() if key not in inherited}, typed, lengths)
    keys = settings.with_numbers(keys, {name: each.kind for name, each in declared_settings(algorithm).items()})
    values = settings.values_of({key: keys[key] for key in keys if key not in lengths}, steps=lengths.get("steps"))
    Settings(algorithm, values)  # Names such as `env` are the constructor's, but no settings.
    agent = algorithm(env.spaces, policy=start, **values)

    task: dict[str, Any] = {"num_envs" if key == "envs" else key: value for key, value in lengths.items()}
    task["validation_env"] = env.for_actor(agent, whole_episodes=True)
    if _learns_offline(options):
        task["episodes"] = episodes
    else:
        count = lengths.get("envs", agent.learner.default_num_envs)
        task |= {"env": env.asynchronous(count) if options.asynchronous else env, "workers": options.workers}
        task |= {} if episodes is None else {"demonstrations": episodes}
        task |= {} if options.teacher is None else {"teacher": teacher}
    with run_folder.claimed(options) as out:
        _train(agent, task, out, keys | ({config.ENV_KWARGS: env_kwargs} if env_kwargs else {}), _description(options))


def _env_kwargs(options: argparse.Namespace, filed: Any) -> dict[str, Any]:
    """Returns those of a file's arguments for the env that hold. Tuned ones yield to a policy's own preprocessing."""
    if not isinstance(filed, dict):
        raise InputError(f"env_kwargs is {filed!r}, but must be a table. Write it like env_kwargs.screen_size = 42.")
    if options.policy and not options.config:
        return {}
    return {name: value for name, value in filed.items() if name not in options.env_kwargs}


def _learns_offline(options: argparse.Namespace) -> bool:
    return options.algorithm == "bc" and options.teacher is None


def _lengths(options: argparse.Namespace, keys: dict[str, Any]) -> dict[str, int]:
    """Returns those of the keys that are not the agent's, checked."""
    is_bc = _learns_offline(options)
    if is_bc and (keys.keys() & {"steps", "envs"} or options.workers or options.asynchronous):
        raise InputError(
            "Without --teacher, bc steps no env. Give --epochs in place of --steps, and no options for envs."
        )
    keys = settings.with_numbers(keys, dict.fromkeys(config.RUN_KEYS, int))
    keys = ({"epochs": BC_EPOCHS} if is_bc else {"steps": DEFAULT_STEPS}) | keys
    return {key: whole_number(key, keys[key]) for key in config.RUN_KEYS if key in keys}


def _description(options: argparse.Namespace) -> dict[str, Any]:
    names = "env_kwargs", "max_episode_steps", "mask_actions", "policy", "demonstrations", "teacher"
    given = {name: value for name in names if (value := getattr(options, name))}
    spelled = {name: json.dumps(value) if isinstance(value, dict) else str(value) for name, value in given.items()}
    return {"algorithm": options.algorithm, "env": options.env} | ({"options": spelled} if spelled else {})


def _train(agent: "Agent", task: dict[str, Any], out: Path, keys: dict[str, Any], description: dict[str, Any]) -> None:
    import keras

    from tfrl.callbacks import backup_folder
    from tfrl.cli import curves
    from tfrl.cli.outputs import Announce, SaveBest

    best, log = SaveBest(out / AGENT), keras.callbacks.CSVLogger(str(out / HISTORY))
    backup = tfrl.callbacks.Backup(out / BACKUP, keep=True)
    agent.fit(**task, callbacks=[Announce(out, keys, description), best, log, backup])
    curves.draw(curves.read_runs([out / HISTORY]), out / CURVE)
    agent = tfrl.load(out / AGENT)
    print(f"Best validation return: {best.best:.1f}, after {agent.env_steps:,} steps")
    print(f"Wrote {out / AGENT}, with {SETTINGS}, {HISTORY} and {CURVE}")
    for name in SAVED_MODEL, TFLITE:
        agent.export(out / name)
    backup_folder.delete(out / BACKUP)
