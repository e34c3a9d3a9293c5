"""Letting an actor play, one step at a time."""

import collections
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tfrl.core import InputError, whole_number
from tfrl.core.noise import Noise, NoiseShape
from tfrl.envs.batch import EnvBatch, Episode, Step
from tfrl.evaluation.controllers import Controller, as_batch
from tfrl.runtime import Actor

PATIENCE = 30_000
"""Steps without the end of an episode before a warning. An Atari game ends by 27,000."""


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
        self._actor, self._envs = actor, envs
        self._state: np.ndarray | None = None
        self._with_log_probs = with_log_probs
        self.log_probs: np.ndarray | None = None
        """Those of the latest actions, if they were sampled by an actor that can tell."""

    def actions(self, noise: np.ndarray | None = None) -> list[np.ndarray]:
        """Returns the leaves of the actions for the envs' present observations. Call it once for each step."""
        actor, envs, spaces = self._actor, self._envs, self._envs.spaces
        observations = envs.observe()
        if not isinstance(actor, Actor):
            if envs.starts[0]:
                actor.reset()
            own_copy = spaces.observation.rows([leaf.copy() for leaf in observations])[0]
            return as_batch(spaces.action, actor.act(own_copy))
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
