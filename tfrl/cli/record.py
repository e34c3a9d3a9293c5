"""Play with a saved agent or an exported policy, and keep everything that it sees and does."""

import argparse
from pathlib import Path

import tfrl
from tfrl.cli import arguments
from tfrl.core import InputError
from tfrl.episodes import npz, raw


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    arguments.add_env(parser)
    parser.add_argument("out", type=Path, metavar="OUT", help="a new .npz file")
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--episodes", type=int, metavar="N", help="whole episodes to record; default: 10")
    length.add_argument("--steps", type=float, metavar="N", help="steps to record, in place of whole episodes")
    arguments.add_playing(parser)
    parser.add_argument("--raw", type=Path, metavar="DIR", help="also write a binary file for each step and tensor")


def run(options: argparse.Namespace) -> None:
    from tfrl.cli.envs import EnvMaker

    npz.check_path(options.out)
    _check_free(options.out)
    if options.raw:
        raw.check_folder(options.raw)
    make = EnvMaker(options)
    actor = arguments.load_actor(options.model)
    episodes = tfrl.record(
        actor,
        make.for_actor(actor, whole_episodes=options.steps is None),
        options.episodes,
        steps=options.steps,
        deterministic=not options.sample,
        seed=options.seed,
        by_agent=make.is_team,
        cost_key=options.cost_key,
    )
    if make.is_team:
        print("\n".join(f"{name}: {own}" for name, own in episodes.items()))
        episodes = tfrl.Episodes.concatenate(episodes.values())
    _check_free(options.out)
    if options.raw:  # First, since OUT may be inside it.
        episodes.save_raw(options.raw)
        print(f"Wrote {options.raw}: a file for each step and tensor, input_list.txt and tensors.json")
    episodes.save(options.out)
    print(f"Wrote {options.out}: {episodes}")
    if episodes.episode_costs is not None:
        print(f"Mean cost of an episode: {episodes.episode_costs.mean():.4g}")


def _check_free(path: Path) -> None:
    if path.exists() and path.stat().st_size:
        raise InputError(f"{path} exists, and a recording replaces no file. Choose another name, or move it away.")
