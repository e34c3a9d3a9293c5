"""The host's side of training: env steps, random numbers and counts."""

import abc
from typing import Any

import numpy as np

from tfrl import backend
from tfrl.collection import Collector, Sampler
from tfrl.envs.batch import EnvBatch


class Learner(abc.ABC):
    """One family of algorithms' way to step envs and learn from them, during one call of `fit`."""

    def __init__(self, agent: Any, envs: EnvBatch, steps_of_each_env: int) -> None:
        self._agent = agent
        self._envs = envs
        self._steps = steps_of_each_env
        self.steps_per_update = steps_of_each_env * envs.size

    def restart(self) -> None:
        """Starts new episodes in all envs."""
        self._random: np.random.Generator = self._agent._generator()
        policy = self._agent.policy
        self._collector = Collector(
            self._envs, self._random, noise_size=policy.noise_size, state_size=policy.state_size
        )

    def expect(self, steps: int) -> None:  # noqa: B027
        """Hears how many env steps are planned."""

    @abc.abstractmethod
    def update(self) -> dict[str, float]:
        """Takes `steps_per_update` env steps, learns, and returns the logs."""

    def _sampler(self) -> Sampler:
        """Returns the policy as it is now, in the form that is cheapest to call."""
        policy, size = self._agent.policy, self._envs.size

        def make() -> Any:
            specs = policy.input_specs(size, noise=True)
            return backend.snapshot_function(policy.flat_samples, policy.variables, specs)

        return self._agent._inference.get(("collect", size), make)()
