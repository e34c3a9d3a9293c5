"""Train an agent, and export the version that validated best."""

import argparse
from pathlib import Path
from typing import Any

from tfrl.cli import arguments, demonstrations, run_folder
from tfrl.cli.run_folder import AGENT, BACKUP, CURVE, HISTORY, SAVED_MODEL, TFLITE
from tfrl.cli.settings import parse_settings
from tfrl.errors import InputError, suggest, whole_number

DEFAULT_STEPS, BC_EPOCHS = 100_000, 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "algorithm", type=str.lower, metavar="ALGORITHM", help="ppo, a2c, impala, dqn, c51, sac, td3, gail or bc"
    )
    arguments.add_env(parser)
    parser.add_argument("--steps", type=float, metavar="N", help=f"env steps; default: {DEFAULT_STEPS:,}")
    parser.add_argument(
        "--epochs", type=int, metavar="N", help=f"parts of the steps, or for bc passes; default: 10, or {BC_EPOCHS}"
    )
    parser.add_argument("--envs", type=int, metavar="N", help="how many envs run side by side; default: 8")
    apart = parser.add_mutually_exclusive_group()
    apart.add_argument("--workers", type=int, default=0, metavar="N", help="share the envs among so many Ray actors")
    apart.add_argument("--async", action="store_true", dest="asynchronous", help="run each env in a process of its own")
    parser.add_argument("--seed", type=int, metavar="S", help="default: a random one, which is printed")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="such as network=128,128, 'memory=GRUCell(64)' or 'learning_rate=Linear(3e-4, 0, 100_000)'",
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="default: under runs/, a new folder or this command's unfinished one"
    )
    parser.add_argument("--policy", type=Path, metavar="AGENT", help="start from the policy in this .keras file")
    demonstrations.add_arguments(parser)


def run(options: argparse.Namespace) -> None:
    from tfrl.cli.envs import EnvMaker

    steps = whole_number("--steps", DEFAULT_STEPS if options.steps is None else options.steps)
    if options.algorithm == "bc" and (options.steps or options.envs or options.workers or options.asynchronous):
        raise InputError(
            "bc learns without stepping an env. Give --epochs in place of --steps, and no options for envs."
        )
    env = EnvMaker(options)
    episodes = demonstrations.read(options, env.spaces)
    if options.out:
        run_folder.check_free(options)
    print("Loading Keras...", flush=True)

    import tfrl
    from tfrl.agents import ALGORITHMS
    from tfrl.training.settings import Settings

    if options.algorithm not in ALGORITHMS:
        raise InputError(f"There is no algorithm {options.algorithm!r}. {suggest(options.algorithm, ALGORITHMS)}")
    algorithm = ALGORITHMS[options.algorithm]
    settings = {"seed": options.seed, **parse_settings(options.set)}
    Settings(algorithm, settings)  # Names such as `env` are the constructor's, but no settings.
    agent = algorithm(env.spaces, policy=options.policy and tfrl.load(options.policy), **settings)
    if options.algorithm == "bc":
        task = {"episodes": episodes, "epochs": BC_EPOCHS if options.epochs is None else options.epochs}
    else:
        task = {
            "env": env,
            "steps": steps,
            "epochs": options.epochs,
            "num_envs": options.envs,
            "workers": options.workers,
        }
        if options.asynchronous:
            task["env"] = env.asynchronous(agent._default_num_envs() if options.envs is None else options.envs)
        task |= {} if episodes is None else {"demonstrations": episodes}
    with run_folder.claimed(options) as out:
        _train(agent, task | {"validation_env": env.for_actor(agent, whole_episodes=True)}, options.env, out)


def _train(agent: Any, task: dict[str, Any], env_name: str, out: Path) -> None:
    import keras

    import tfrl
    from tfrl.callbacks import backup_folder
    from tfrl.cli.outputs import Announce, SaveBest, draw_curve

    best, backup = SaveBest(out / AGENT), tfrl.callbacks.Backup(out / BACKUP, keep=True)
    is_new = not run_folder.has_backup(out)
    announce = Announce(env_name, out, is_new=is_new)
    try:
        history = agent.fit(**task, callbacks=[announce, best, keras.callbacks.CSVLogger(str(out / HISTORY)), backup])
    except BaseException:
        if is_new and not agent.env_steps and (out / BACKUP).exists():
            backup_folder.delete(out / BACKUP)  # It holds nothing, and would bar a corrected command.
        raise
    draw_curve(history.history, announce.title, out / CURVE)
    agent = tfrl.load(out / AGENT)
    print(f"Best validation return: {best.best:.1f}, after {agent.env_steps:,} steps")
    print(f"Wrote {out / AGENT}, with {HISTORY} and {CURVE}")
    for name in SAVED_MODEL, TFLITE:
        agent.export(out / name)
    backup_folder.delete(out / BACKUP)
