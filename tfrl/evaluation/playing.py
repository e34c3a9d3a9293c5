"""Letting an actor play, one step at a time."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tfrl.envs.batch import EnvBatch, Episode, Step
from tfrl.errors import InputError, whole_number
from tfrl.evaluation.controllers import Controller, as_batch
from tfrl.runtime import Actor
from tfrl.runtime.noise import Noise, NoiseShape

PATIENCE = 30_000
"""Steps without the end of an episode before a warning. An Atari game ends by 27,000."""


class Move(NamedTuple):
    """One step of every env. Env `i` plays the episodes with the numbers `i`, `i + envs.size`, and so on."""

    numbers: list[int]
    observations: list[np.ndarray]
    actions: list[np.ndarray]
    step: Step
    finished: dict[int, Episode]
    """The episodes that the step ended, by number."""


def moves(actor: Actor | Controller, envs: EnvBatch, *, deterministic: bool, seed: int | None) -> Iterator[Move]:
    """Starts new episodes, number `i` from `seed + i`, and plays for as long as the caller asks."""
    if not isinstance(actor, Actor) and envs.size > 1:
        raise InputError(f"A controller plays one episode at a time, but the env runs {envs.size}. Give a single env.")
    seed = None if seed is None else whole_number("seed", seed, minimum=0)
    observation_space, action_space = envs.spaces.observation, envs.spaces.action
    random = np.random.default_rng(seed).spawn(1)[0]  # Not the stream that the first env draws from.
    numbers = list(range(envs.size))
    if isinstance(actor, Actor):
        actor.begin_episodes()
        noise = Noise(random, envs.size, NoiseShape.of(actor))
    envs.start(seed, seed_every_episode=True)
    waited, state = 0, None
    while True:
        observations = envs.observe()
        if isinstance(actor, Actor):
            batch = observation_space.unflatten(observations)
            chosen, state = actor.act_batch(batch, state, noise=None if deterministic else noise.draw())
            actions = action_space.flatten(chosen)
        else:
            if not waited:
                actor.reset()
            own_copy = observation_space.rows([leaf.copy() for leaf in observations])[0]
            actions = as_batch(action_space, actor.act(own_copy))
        step = envs.step(actions)
        if isinstance(actor, Actor):
            noise.end(step.terminations, step.truncations)
            state = None if state is None else step.carry(state)
        finished = {numbers[episode.env]: episode for episode in envs.pop_finished()}
        yield Move(numbers, observations, actions, step, finished)
        numbers = [number + envs.size * (number in finished) for number in numbers]
        waited = 0 if finished else waited + 1
        if waited == PATIENCE:
            message = f"No episode has ended in {PATIENCE:,} steps."
            warnings.warn(f"{message} If the env has no time limit, give max_episode_steps.", stacklevel=1)
