"""Train an agent, and export the version that validated best."""

import argparse
import itertools
import re
from pathlib import Path

from tfrl.cli import arguments, demonstrations
from tfrl.cli.settings import parse_settings
from tfrl.errors import InputError, suggest, whole_number

DEFAULT_STEPS, BC_EPOCHS = 100_000, 50
# What a run leaves in its folder.
AGENT, TFLITE, SAVED_MODEL, HISTORY, CURVE = "agent.keras", "policy.tflite", "saved_model", "history.csv", "curve.png"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "algorithm", type=str.lower, metavar="ALGORITHM", help="ppo, a2c, dqn, c51, sac, td3, gail or bc"
    )
    arguments.add_env(parser)
    parser.add_argument("--steps", type=float, metavar="N", help=f"env steps; default: {DEFAULT_STEPS:,}")
    parser.add_argument(
        "--epochs", type=int, metavar="N", help=f"parts of the steps, or for bc passes; default: 10, or {BC_EPOCHS}"
    )
    parser.add_argument("--envs", type=int, metavar="N", help="how many envs run side by side; default: 8")
    parser.add_argument("--seed", type=int, metavar="S", help="default: a random one, which is printed")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="such as network=128,128, 'memory=GRUCell(64)' or 'learning_rate=Linear(3e-4, 0, 100_000)'",
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: a new folder under runs/")
    parser.add_argument("--policy", type=Path, metavar="AGENT", help="start from the policy in this .keras file")
    demonstrations.add_arguments(parser)


def run(options: argparse.Namespace) -> None:
    from tfrl.cli.envs import EnvMaker

    steps = whole_number("--steps", DEFAULT_STEPS if options.steps is None else options.steps)
    if options.algorithm == "bc" and (options.steps, options.envs) != (None, None):
        raise InputError("bc learns without stepping an env. Give --epochs in place of --steps and --envs.")
    env = EnvMaker(options)
    episodes = demonstrations.read(options, env.spaces)
    out = _folder(options)
    print("Loading Keras...", flush=True)

    import keras

    import tfrl
    from tfrl.agents import ALGORITHMS
    from tfrl.cli.outputs import SaveBest, draw_curve
    from tfrl.training.settings import Settings

    if options.algorithm not in ALGORITHMS:
        raise InputError(f"There is no algorithm {options.algorithm!r}. {suggest(options.algorithm, ALGORITHMS)}")
    algorithm = ALGORITHMS[options.algorithm]
    settings = {"seed": options.seed, **parse_settings(options.set)}
    Settings(algorithm, settings)  # Names such as `env` are the constructor's, but no settings.
    agent = algorithm(env.spaces, policy=options.policy and tfrl.load(options.policy), **settings)
    validation_env = env.for_actor(agent, whole_episodes=True)
    title = f"{type(agent).__name__} on {options.env}, seed {agent.seed}"
    print(f"Training {title}, into {out}")
    out.mkdir(parents=True, exist_ok=True)
    best = SaveBest(out / AGENT)
    callbacks = [best, keras.callbacks.CSVLogger(str(out / HISTORY))]
    if options.algorithm == "bc":
        task = {"episodes": episodes, "epochs": BC_EPOCHS if options.epochs is None else options.epochs}
    else:
        task = {"env": env, "steps": steps, "epochs": options.epochs, "num_envs": options.envs}
        task |= {} if episodes is None else {"demonstrations": episodes}
    history = agent.fit(**task, validation_env=validation_env, callbacks=callbacks)

    draw_curve(history.history, title, out / CURVE)
    agent = tfrl.load(out / AGENT)
    print(f"Best validation return: {best.best:.1f}, after {agent.env_steps:,} steps")
    print(f"Wrote {out / AGENT}, with {HISTORY} and {CURVE}")
    for name in SAVED_MODEL, TFLITE:
        agent.export(out / name)


def _folder(options: argparse.Namespace) -> Path:
    """Returns a folder that holds no other run's agent."""
    if options.out is None:
        stem = re.sub(r"[^\w.-]+", "-", f"{options.algorithm}-{options.env}")
        folders = (Path("runs", f"{stem}-{number}") for number in itertools.count(1))
        return next(folder for folder in folders if not _holds_run(folder))
    if _holds_run(options.out):
        raise InputError(f"{options.out} already holds a run. Give another --out, or delete that folder.")
    return options.out


def _holds_run(folder: Path) -> bool:
    """A run that failed before its first epoch leaves an empty history, which does not count."""
    paths = [folder / name for name in (AGENT, TFLITE, SAVED_MODEL, HISTORY, CURVE)]
    return any(path.exists() and path.stat().st_size for path in paths)
