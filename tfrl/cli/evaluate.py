"""Play episodes with a saved agent or an exported policy, and print the scores."""

import argparse
import json
from pathlib import Path

import tfrl
from tfrl.cli import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    arguments.add_env(parser)
    parser.add_argument("--episodes", type=int, default=10, metavar="N", help="episodes to play; default: %(default)s")
    arguments.add_playing(parser)
    drawing = parser.add_mutually_exclusive_group()
    drawing.add_argument("--render", action="store_true", help="show the episodes on the screen")
    drawing.add_argument("--video", type=Path, metavar="FILE", help="film the episodes into a .gif or .mp4 file")
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")


def run(options: argparse.Namespace) -> None:
    from tfrl.cli.envs import EnvMaker
    from tfrl.evaluation import video

    make = EnvMaker(options)
    drawing = {"render_mode": "human"} if options.render else {}
    if options.video:
        video.check_path(options.video)
        drawing = {"render_mode": "rgb_array"}
    actor = arguments.load_actor(options.model)
    scores = tfrl.evaluate(
        actor,
        make.for_actor(actor, whole_episodes=True, **drawing),
        options.episodes,
        deterministic=not options.sample,
        seed=options.seed,
        render=options.render,
        video=options.video,
        cost_key=options.cost_key,
    )
    if options.json:
        print(json.dumps(scores))
        return
    print("Returns:", " ".join(f"{score:.6g}" for score in scores["episode_returns"]))
    for name, own in scores.get("by_agent", {}).items():
        print(f"{name}: mean return {own['episode_return']:.4g} ± {own['episode_return_std']:.2g}")
    if "episode_costs" in scores:
        print(f"Mean cost of an episode: {scores['episode_cost']:.4g}, and at most {max(scores['episode_costs']):.4g}")
    if "action_change" in scores:
        print(f"Mean change of action: {scores['action_change']:.3g}")
    print(
        f"{options.model}: mean return {scores['episode_return']:.1f} ± {scores['episode_return_std']:.1f} "
        f"over {options.episodes} episodes of {scores['episode_length']:.0f} steps"
    )
