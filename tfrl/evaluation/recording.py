"""Keeping what an actor sees and does."""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.core import InputError, Nest, Space, Spaces, whole_number
from tfrl.envs.batch import EnvBatch
from tfrl.envs.factory import EnvSource, open_envs
from tfrl.envs.team_envs import TeamEnvs
from tfrl.episodes import Episodes
from tfrl.evaluation.actors import Controller, spaces_of_actor
from tfrl.evaluation.rollouts import Move, cost_rule_for, moves
from tfrl.runtime import Actor

DEFAULT_EPISODES = 10


class _Row(NamedTuple):
    observation: list[np.ndarray]
    action: list[np.ndarray]
    reward: float
    terminated: bool
    log_prob: float | None
    cost: float


def record(
    actor: Actor | Controller,
    env: EnvSource,
    episodes: int | None = None,
    *,
    steps: int | None = None,
    deterministic: bool = True,
    seed: int | None = None,
    max_episode_steps: int | None = None,
    by_agent: bool = False,
    cost_key: str | None = None,
) -> Any:
    """Plays, and returns every observation, action and reward as the env had them, in a `tfrl.Episodes`.

    Args:
        actor: An agent, an actor from `tfrl.runtime.load`, or any object with `act(observation)` and `reset()`.
        env: An id, an env, a vector env, or a function that makes either. An env that you give is not closed.
        episodes: How many whole episodes to play. Without `steps` the default is 10.
        steps: How many steps to play instead. An episode that is cut short ends in a truncation.
        deterministic: Whether to take the likeliest actions or to sample them. Sampled ones come with `log_probs`,
            as do those of a controller that has `probability(observation, action)`.
        seed: Episode `i` starts from `seed + i`, as in `tfrl.evaluate`. It also seeds the sampling.
        max_episode_steps: Truncates episodes.
        by_agent: In a PettingZoo env, returns a dict with each agent's `Episodes`, in place of all in one.
        cost_key: As in `tfrl.evaluate`. Where the env gives costs, the episodes have `costs` and `episode_costs`.
    """
    if steps is None:
        episodes = whole_number("episodes", DEFAULT_EPISODES if episodes is None else episodes)
    elif episodes is None:
        steps = whole_number("steps", steps)
    else:
        raise InputError(f"episodes is {episodes} and steps is {steps}, but a recording has one length. Give one.")
    played: dict[tuple[int, int, int], list[_Row]] = collections.defaultdict(list)
    latest: dict[tuple[int, int, int], list[np.ndarray]] = {}
    taken = finished = 0
    with open_envs(
        env,
        spaces=spaces_of_actor(actor),
        max_episode_steps=max_episode_steps,
        cost_rule=cost_rule_for(actor, cost_key),
    ) as envs:
        if by_agent and not isinstance(envs, TeamEnvs):
            raise InputError("by_agent is for a PettingZoo env, but this one has a single agent. Leave it out.")
        ends = [0] * envs.size  # An agent may leave an episode and join it again.
        for move in moves(actor, envs, deterministic=deterministic, seed=seed, with_log_probs=True):
            for index, number in enumerate(move.numbers):
                if move.step.real[index] and taken != steps and (episodes is None or number < episodes):
                    played[key := (number, index, ends[index])].append(_row(move, index, envs))
                    latest[key], taken = [leaf[index] for leaf in move.step.next_observations], taken + 1
                    ends[index] += move.step.terminations[index] or move.step.truncations[index]
            finished += sum(number < (episodes or 0) for number in move.finished)
            if taken == steps or finished == episodes:
                break

    def gathered(keys: list[tuple[int, int, int]]) -> Episodes:
        return _episodes(envs.spaces, [played[key] for key in keys], [latest[key] for key in keys])

    if not by_agent:
        return gathered(sorted(played))
    shares = ([key for key in sorted(played) if key[1] % len(envs.agents) == row] for row in range(len(envs.agents)))
    return {name: gathered(keys) for name, keys in zip(envs.agents, shares, strict=True) if keys}


def _row(move: Move, env: int, envs: EnvBatch) -> _Row:
    observation, action = ([leaf[env] for leaf in leaves] for leaves in (move.observations, move.actions))
    log_prob = None if move.log_probs is None else move.log_probs[env]
    return _Row(observation, action, envs.true_rewards[env], move.step.terminations[env], log_prob, envs.costs[env])


def _episodes(spaces: Spaces, played: list[list[_Row]], final_observations: list[list[np.ndarray]]) -> Episodes:
    rows = (row for episode in played for row in episode)
    observations, actions, rewards, terminations, log_probs, costs = zip(*rows, strict=True)
    truncations = [row is episode[-1] and not row.terminated for episode in played for row in episode]
    return Episodes(
        _stacked(spaces.observation, observations),
        _stacked(spaces.action, actions),
        rewards,
        terminations,
        truncations,
        _stacked(spaces.observation, final_observations),
        spaces=spaces,
        log_probs=None if log_probs[0] is None else log_probs,
        costs=None if np.isnan(costs).all() else np.nan_to_num(costs),
    )


def _stacked(space: Space, rows: Sequence[list[np.ndarray]]) -> Nest:
    return space.unflatten(map(np.array, zip(*rows, strict=True)))
