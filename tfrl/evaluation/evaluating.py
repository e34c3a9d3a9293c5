"""Scoring an actor on whole episodes."""

import contextlib
import os
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tfrl.core import InputError, whole_number
from tfrl.envs.agent_rows import AgentRows
from tfrl.envs.batch import EnvBatch, Episode
from tfrl.envs.opening import EnvSource, open_envs
from tfrl.envs.scores import as_keys, mean_scores
from tfrl.evaluation.action_change import ActionChange
from tfrl.evaluation.controllers import Controller, spaces_of_actor
from tfrl.evaluation.playing import Move, moves
from tfrl.evaluation.video import filming
from tfrl.runtime import Actor

MOST_ENVS = 10
"""How many envs play side by side, when they can be made."""


def evaluate(
    actor: Actor | Controller,
    env: EnvSource,
    episodes: int = 10,
    *,
    deterministic: bool = True,
    seed: int | None = None,
    num_envs: int | None = None,
    info_keys: Sequence[str] = (),
    max_episode_steps: int | None = None,
    render: bool = False,
    video: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Plays whole episodes and returns their scores, in the env's own units.

    Args:
        actor: An agent, an actor from `tfrl.runtime.load`, or any object with `act(observation)` and `reset()`.
        env: An id, an env, a vector env, or a function that makes either. An env that you give is not closed.
        episodes: How many to play.
        deterministic: Whether to take the likeliest actions or to sample them.
        seed: Episode `i` starts from `seed + i`; a vector env is seeded once. It also seeds the sampling.
        num_envs: How many envs play side by side, if they can be made. By default up to 10.
        info_keys: Entries of each episode's last info to average, such as `is_success`.
        max_episode_steps: Truncates episodes.
        render: Whether to show the episodes on the screen.
        video: A `.gif` or `.mp4` file to film the episodes into.

    Returns:
        `episode_return`, `episode_return_std`, `episode_length`, the list `episode_returns`, and each of `info_keys`.
        With Box actions also `action_change`: how far an element of those moves from one step to the next, on average.
        In a PettingZoo env each agent's part in an episode counts as one, and `by_agent` has each name's own scores.
    """
    spaces = spaces_of_actor(actor)
    episodes, info_keys = whole_number("episodes", episodes), as_keys(info_keys)
    if render and video is not None:
        raise InputError("An env draws either on the screen or into a video. Leave out render or video.")
    if (render or video is not None) and num_envs not in (None, 1):
        raise InputError(f"num_envs is {num_envs}, but only one env can be shown or filmed. Leave it out.")
    mode = "human" if render else None if video is None else "rgb_array"
    with contextlib.ExitStack() as stack:
        envs = stack.enter_context(
            open_envs(
                env,
                spaces=spaces,
                num_envs=num_envs,
                default_num_envs=min(episodes, MOST_ENVS) if spaces and not mode else 1,
                max_episode_steps=max_episode_steps,
                render_mode=mode,
                scoring=True,
                wrap=None if video is None else stack.enter_context(filming(Path(video).expanduser())),
            )
        )
        change = ActionChange(envs.spaces.action, episodes)
        played = play(actor, envs, episodes, deterministic=deterministic, seed=seed, watch=change.watch)
    scores = change.scores() | _scores(played, info_keys)
    if isinstance(envs, AgentRows):
        width = len(envs.agents)
        shares = {name: [each for each in played if each.env % width == row] for row, name in enumerate(envs.agents)}
        scores["by_agent"] = {name: _scores(share, info_keys) for name, share in shares.items() if share}
    return scores


def _scores(played: Sequence[Episode], info_keys: Sequence[str]) -> dict[str, Any]:
    returns = [episode.total_reward for episode in played]
    return mean_scores(played, info_keys) | {
        "episode_return_std": statistics.pstdev(returns),
        "episode_returns": returns,
    }


def play(
    actor: Actor | Controller,
    envs: EnvBatch,
    episodes: int,
    *,
    deterministic: bool,
    seed: int | None,
    watch: Callable[[Move], None] = lambda _: None,
) -> list[Episode]:
    """Returns the figures of the first episodes by their numbers. Taking the first to end would favour short ones."""
    played: dict[int, list[Episode]] = {}
    for move in moves(actor, envs, deterministic=deterministic, seed=seed):
        watch(move)
        played |= {number: episode for number, episode in move.finished.items() if number < episodes}
        if len(played) == episodes:
            break
    return [episode for number in range(episodes) for episode in played[number]]
