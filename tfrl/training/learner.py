"""The host's side of training on envs: their steps, random numbers and scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrl import backend
from tfrl.collection import Collector, Sampler
from tfrl.envs.batch import EnvBatch
from tfrl.evaluation.scores import mean_scores
from tfrl.training.epochs import Course
from tfrl.training.validation import Validation


class Learner(Course):
    """A family of algorithms adds `update`."""

    def __init__(self, agent: Any, envs: EnvBatch, info_keys: Sequence[str], steps_of_each_env: int) -> None:
        self._agent = agent
        self._envs = envs
        self._info_keys = info_keys
        self._steps = steps_of_each_env
        self.steps_per_update = self.steps_of_update = steps_of_each_env * envs.size
        self._episodes = 0
        self._latest: dict[str, float] = {}

    def restart(self) -> None:
        policy = self._agent.policy
        self._random: np.random.Generator = self._agent._generator()
        self._collector = Collector(
            self._envs,
            self._random,
            noise_size=policy.noise_size,
            noise_steps=policy.noise_steps,
            state_size=policy.state_size,
        )

    def scores(self, *, new_epoch: bool) -> dict[str, float]:
        """The means over the epoch's episodes, with something finite to say when it has none."""
        if new_epoch:
            self._episodes = 0
        if finished := self._envs.pop_finished():
            self._episodes += len(finished)
            share = len(finished) / self._episodes
            for name, mean in mean_scores(finished, self._info_keys).items():
                self._latest[name] = (1 - share) * self._latest.get(name, 0.0) + share * mean
        scores = self._latest or mean_scores(self._envs.running(), ()) | dict.fromkeys(self._info_keys, 0.0)
        return {**scores, "episodes": self._episodes}

    def shares_envs_with(self, validation: Validation) -> bool:
        return validation.envs is not None and validation.envs.origin is self._envs.origin

    def _try_sampler(self) -> None:
        """Compiles it. Some backends wait for the first call to do that."""
        specs = self._agent.policy.input_specs(self._envs.size, noise=True)
        self._sampler()(*(np.zeros(spec.shape, spec.dtype) for spec in specs))

    def _sampler(self) -> Sampler:
        """Returns the policy as it is now, in the form that is cheapest to call."""
        policy, size = self._agent.policy, self._envs.size

        def make() -> Any:
            specs = policy.input_specs(size, noise=True)
            return backend.snapshot_function(policy.flat_samples, policy.variables, specs)

        return self._agent._inference.get(("collect", size), make)()
