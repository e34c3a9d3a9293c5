"""Lets an actor play in an env, and scores its episodes."""

import collections
import contextlib
import itertools
import math
import os
import statistics
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfrl.core import InputError, Space, whole_number
from tfrl.core.costs import COST_KEY, CostRule
from tfrl.core.leaf import side_by_side
from tfrl.core.noise import Noise, NoiseShape
from tfrl.envs.batch import EnvBatch, Step
from tfrl.envs.factory import EnvSource, open_envs
from tfrl.envs.scores import Episode, as_keys, mean_scores
from tfrl.envs.team_envs import TeamEnvs
from tfrl.evaluation.actors import Controller, as_batch, probability_of, spaces_of_actor
from tfrl.evaluation.video import filming
from tfrl.runtime import Actor

PATIENCE = 30_000
"""Steps without the end of an episode before a warning. An Atari game ends by 27,000."""
_MANY_STEPS = 1500
"""After so many, an agent has lost as much time in its backend as it takes to compile a quicker form of itself."""


class Move(NamedTuple):
    """One step of every env. Of n envs, env `i` plays the episodes with the numbers `i`, `i + n`, and so on."""

    numbers: list[int]
    """For each row."""
    observations: list[np.ndarray]
    actions: list[np.ndarray]
    step: Step
    finished: dict[int, list[Episode]]
    """The episodes that the step ended, by number, each with the figures of every agent that was in it."""
    log_probs: np.ndarray | None


class Player:
    """An actor or a controller that chooses actions for some envs, and carries its memory through their episodes."""

    def __init__(self, actor: Actor | Controller, envs: EnvBatch, *, with_log_probs: bool = False) -> None:
        if isinstance(actor, Actor):
            actor.begin_episodes()
        elif envs.size > 1:
            raise InputError(
                f"A controller plays one episode at a time, but the env runs {envs.size}. "
                "Give a single env, and of several agents let tfrl.envs.team name one."
            )
        self._actor, self._envs, self._steps = actor, envs, itertools.count()
        self._state: np.ndarray | None = None
        self._with_log_probs = with_log_probs
        self.log_probs: np.ndarray | None = None
        """The log-probabilities of the latest actions, if they were sampled by an actor that can tell."""

    def actions(self, noise: np.ndarray | None = None) -> list[np.ndarray]:
        """Returns the leaves of the actions for the envs' present observations. Call it once for each step."""
        actor, envs, spaces = self._actor, self._envs, self._envs.spaces
        observations = envs.observe()
        if not isinstance(actor, Actor):
            if envs.starts[0]:
                actor.reset()
            own_copy = spaces.observation.rows([leaf.copy() for leaf in observations])[0]
            actions = as_batch(spaces.action, action := actor.act(own_copy))
            if self._with_log_probs and hasattr(actor, "probability"):
                self.log_probs = np.log([probability_of(actor, own_copy, action)])
            return actions
        if next(self._steps) == _MANY_STEPS:
            actor = self._actor = actor.for_many_steps()
        state = None if self._state is None else np.where(np.array(envs.starts)[:, None], 0, self._state)
        batch = spaces.observation.unflatten(observations)
        if self._with_log_probs and noise is not None and actor.gives_log_probs:
            chosen, self._state, self.log_probs = actor.sample_batch(batch, state, noise=noise)
        else:
            chosen, self._state = actor.act_batch(batch, state, noise=noise)
        return spaces.action.flatten(chosen)


def moves(
    actor: Actor | Controller, envs: EnvBatch, *, deterministic: bool, seed: int | None, with_log_probs: bool = False
) -> Iterator[Move]:
    """Starts new episodes, number `i` from `seed + i`, and plays for as long as the caller asks."""
    seed = None if seed is None else whole_number("seed", seed, minimum=0)
    random = np.random.default_rng(seed).spawn(1)[0]  # Not the stream that the first env draws from.
    player, width, waited = Player(actor, envs, with_log_probs=with_log_probs), len(envs.agents), 0
    numbers, left = [row // width for row in range(envs.size)], collections.defaultdict(list)
    noise = Noise(random, envs.size, NoiseShape.of(actor)) if isinstance(actor, Actor) and not deterministic else None
    envs.start(seed, seed_every_episode=True)
    while True:
        observations = envs.observe()
        actions = player.actions(noise.draw() if noise else None)
        step = envs.step(actions)
        if noise:
            noise.end(step.terminations, step.truncations)
        for episode in envs.pop_finished():
            left[numbers[episode.env]].append(episode)
        finished = {numbers[env * width]: left.pop(numbers[env * width], []) for env in envs.ended_envs()}
        yield Move(numbers, observations, actions, step, finished, player.log_probs)
        numbers = [number + envs.size // width * (number in finished) for number in numbers]
        waited = 0 if finished else waited + 1
        if waited == PATIENCE:
            message = f"No episode has ended in {PATIENCE:,} steps."
            warnings.warn(f"{message} If the env has no time limit, give max_episode_steps.", stacklevel=1)


class ActionChange:
    """The mean absolute change of the action's Box elements, within the episodes that have the first numbers."""

    def __init__(self, space: Space, episodes: int) -> None:
        self._boxes = [index for index, leaf in enumerate(space.leaves) if leaf.kind == "Box"]
        self._episodes, self._total, self._count = episodes, 0.0, 0
        self._latest: Any = 0.0
        self._numbers: Any = -1

    def watch(self, move: Move) -> None:
        if not self._boxes:
            return
        rows = side_by_side(move.actions[index] for index in self._boxes)
        numbers, real = np.array(move.numbers), np.array(move.step.real)
        changes = abs(rows - self._latest)[real & (numbers == self._numbers) & (numbers < self._episodes)]
        self._total, self._count = self._total + float(changes.sum()), self._count + changes.size
        self._latest = np.where(real[:, None], rows, self._latest)
        self._numbers = np.where(real, numbers, self._numbers)

    def scores(self) -> dict[str, float]:
        return {"action_change": self._total / max(1, self._count)} if self._boxes else {}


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
    cost_key: str | None = None,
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
        cost_key: The entry of each step's info that holds its cost. By default an agent's own, or else "cost".

    Returns:
        `episode_return`, `episode_return_std`, `episode_length`, the list `episode_returns`, and each of `info_keys`.
        Where the env gives costs, also the mean of the episodes' sums, `episode_cost`, and the list `episode_costs`.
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
                allow_normalized=True,
                cost_rule=cost_rule_for(actor, cost_key),
                wrap=None if video is None else stack.enter_context(filming(Path(video).expanduser())),
            )
        )
        change = ActionChange(envs.spaces.action, episodes)
        played = play(actor, envs, episodes, deterministic=deterministic, seed=seed, watch=change.watch)
    scores = change.scores() | _scores(played, info_keys)
    if isinstance(envs, TeamEnvs):
        width = len(envs.agents)
        shares = {name: [each for each in played if each.env % width == row] for row, name in enumerate(envs.agents)}
        scores["by_agent"] = {name: _scores(share, info_keys) for name, share in shares.items() if share}
    return scores


def _scores(played: Sequence[Episode], info_keys: Sequence[str]) -> dict[str, Any]:
    returns = [episode.total_reward for episode in played]
    scores = mean_scores(played, info_keys) | {
        "episode_return_std": statistics.pstdev(returns),
        "episode_returns": returns,
    }
    has_costs = any(episode.cost is not None for episode in played)
    return ({"episode_costs": [episode.cost or 0.0 for episode in played]} if has_costs else {}) | scores


def cost_rule_for(actor: Actor | Controller, key: str | None) -> CostRule:
    """A key that the user names must be there. An agent's own need not, since it may play in another env."""
    if key is None:
        return CostRule(actor.cost_rule().key if isinstance(actor, Actor) else COST_KEY)
    return CostRule(key, math.inf)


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
