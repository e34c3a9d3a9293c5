"""What runs in each Ray actor."""

import contextlib
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import load_env_creator

from tfrl.core import InputError, Spaces
from tfrl.core.litert import WeightedModel
from tfrl.envs.batch import Episode
from tfrl.envs.opening import EnvSource, open_envs
from tfrl.envs.source import LocalSource, PolicyShape


class Assignment(NamedTuple):
    """All that a worker needs to start."""

    env: EnvSource
    spec: Any
    """The id's entry in the learner's registry. A worker has not run the code that registered it."""
    num_envs: int
    max_episode_steps: int | None
    env_spaces: Spaces
    model: bytes
    weight_count: int
    policy: PolicyShape


class Delivery(NamedTuple):
    steps: Any
    finished: list[Episode]
    running: list[Episode]


class Worker:
    """Opens its envs at the first call, not in the constructor, so that an env's error reaches the caller as it is."""

    _model: WeightedModel

    def __init__(self, references: list[Any], random: np.random.Generator) -> None:
        """The assignment's reference comes in a list. Ray would unpickle a bare one itself, and die if it cannot."""
        (self._reference,), self._random = references, random
        self._stack = contextlib.ExitStack()
        self._source: LocalSource | None = None

    def collect(self, weights: list[np.ndarray], method: str, count: int, options: dict[str, bool]) -> Delivery:
        """Calls one of the source's methods."""
        source = self._source = self._source or self._open()
        self._model.load(weights)
        return Delivery(getattr(source, method)(count, **options), source.pop_finished(), source.running())

    def close(self) -> None:
        self._stack.close()

    def _open(self) -> LocalSource:
        job = _fetched(self._reference)
        self._model = WeightedModel(job.model, job.weight_count)
        if job.spec is not None:
            if isinstance(job.spec.entry_point, str):  # Its package may register the id, and warn if that is taken.
                load_env_creator(job.spec.entry_point)
            gym.registry.setdefault(job.spec.id, job.spec)
        opening = open_envs(
            job.env, spaces=job.env_spaces, num_envs=job.num_envs, max_episode_steps=job.max_episode_steps, exact=True
        )
        if (envs := self._stack.enter_context(opening)).size != job.num_envs:
            raise InputError("workers cannot run an env with several agents. Leave out workers.")
        source = LocalSource(envs, lambda: self._model, job.policy)
        source.restart(self._random)
        return source


def _fetched(reference: Any) -> Assignment:
    import ray

    try:
        return ray.get(reference)
    except ray.exceptions.RaySystemError as error:
        raise InputError(
            "A worker could not unpickle the env function. Install the modules that it uses on each machine, and let "
            f"it make all that it needs itself. The cause: {error.client_exc!r}"
        ) from None
