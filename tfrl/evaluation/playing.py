"""Playing whole episodes with an actor."""

import statistics
import warnings
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from tfrl.envs.batch import EnvBatch, Episode
from tfrl.envs.opening import EnvSource, open_envs
from tfrl.errors import InputError, whole_number
from tfrl.evaluation.scores import as_keys, mean_scores
from tfrl.runtime import Actor
from tfrl.spaces import Nest

MOST_ENVS = 10
"""How many envs play side by side, when they can be made."""
PATIENCE = 30_000
"""Steps without the end of an episode before a warning. An Atari game ends by 27,000."""


class Controller(Protocol):
    """A user's own way to play one episode at a time."""

    def act(self, observation: Nest, /) -> Nest: ...

    def reset(self) -> None: ...


def evaluate(
    actor: Actor | Controller,
    env: EnvSource,
    episodes: int = 10,
    *,
    deterministic: bool = True,
    seed: int | None = None,
    info_keys: Sequence[str] = (),
    max_episode_steps: int | None = None,
    render: bool = False,
) -> dict[str, Any]:
    """Plays whole episodes and returns their scores, in the env's own units.

    Args:
        actor: An agent, an actor from `tfrl.runtime.load`, or any object with `act(observation)` and `reset()`.
        env: An id, an env, a vector env, or a function that makes either. An env that you give is not closed.
        episodes: How many to play.
        deterministic: Whether to take the likeliest actions or to sample them.
        seed: Episode `i` starts from `seed + i`; a vector env is seeded once. It also seeds the sampling.
        info_keys: Entries of each episode's last info to average, such as `is_success`.
        max_episode_steps: Truncates episodes.
        render: Whether to show the episodes on the screen.

    Returns:
        `episode_return`, `episode_return_std`, `episode_length`, the list `episode_returns`, and each of `info_keys`.
    """
    if not (hasattr(actor, "act") and hasattr(actor, "reset")):
        raise InputError(
            f"actor is {actor!r}, but must have `act` and `reset`. Open a file with tfrl.load or tfrl.runtime.load."
        )
    episodes = whole_number("episodes", episodes)
    seed = None if seed is None else whole_number("seed", seed, minimum=0)
    count = min(episodes, MOST_ENVS) if isinstance(actor, Actor) and not render else 1
    with open_envs(env, default_num_envs=count, max_episode_steps=max_episode_steps, render=render) as envs:
        played = play(actor, envs, episodes, deterministic=deterministic, seed=seed)
    returns = [episode.total_reward for episode in played]
    spread = {"episode_return_std": statistics.pstdev(returns), "episode_returns": returns}
    return {**mean_scores(played, as_keys(info_keys)), **spread}


def play(
    actor: Actor | Controller, envs: EnvBatch, episodes: int, *, deterministic: bool, seed: int | None
) -> list[Episode]:
    """Plays episode `i` in env `i % envs.size`. Taking the first ones to end would favour short episodes."""
    if isinstance(actor, Actor):
        actor.spaces.check_env(envs.spaces)
    elif envs.size > 1:
        raise InputError(f"A controller plays one episode at a time, but the env runs {envs.size}. Give a single env.")
    observation_space, action_space = envs.spaces.observation, envs.spaces.action
    random = np.random.default_rng(seed).spawn(1)[0]  # Not the stream that the first env draws from.
    playing = list(range(envs.size))
    played: dict[int, Episode] = {}
    envs.start(seed, seed_every_episode=True)
    waited = 0
    while len(played) < episodes:
        observations = envs.observe()
        if isinstance(actor, Actor):
            batch = observation_space.unflatten(observations)
            actions = action_space.flatten(actor.act_batch(batch, deterministic=deterministic, seed=random)[0])
        else:
            if not waited:
                actor.reset()
            action = action_space.flatten(actor.act(observation_space.rows(observations)[0]))
            actions = [np.asarray([part], leaf.dtype) for leaf, part in zip(action_space.leaves, action, strict=True)]
        envs.step(actions)
        finished = envs.pop_finished()
        waited = 0 if finished else waited + 1
        if waited == PATIENCE:
            message = (
                f"No episode has ended in {PATIENCE:,} steps. If the env has no time limit, give max_episode_steps."
            )
            warnings.warn(message, stacklevel=1)
        for episode in finished:
            if playing[episode.env] < episodes:
                played[playing[episode.env]] = episode
            playing[episode.env] += envs.size
    return [played[index] for index in range(episodes)]
