"""An agent as its learner sees it: NumPy arrays go in, and the engine runs the agent's update on them."""

import contextlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
from keras import ops

from tfrl import backend
from tfrl.backend import Logs, Tensor
from tfrl.backend.cache import Cache
from tfrl.core import Transitions
from tfrl.core.noise import NoiseShape
from tfrl.envs.scores import Episode
from tfrl.evaluation.actors import replay
from tfrl.learners.learner import Figures, Leaves, Moments, Trainable
from tfrl.policies import FlatPolicy

if TYPE_CHECKING:
    from tfrl.agents.agent import Agent


class TrainableAgent(Trainable):
    """Implements `Trainable` with an agent's engine.

    Args:
        settings: Returns the learner's settings.
    """

    def __init__(self, agent: "Agent", settings: Callable[[], Any]) -> None:
        self._agent, self._settings, self._compiled = agent, settings, Cache()
        self.spaces, self.env_spaces = agent.spaces, agent.env_spaces
        self.reward_limit = agent.reward_glitch_limit
        self.noise, self.state_size = NoiseShape.of(agent), agent.state_size

    @property
    def settings(self) -> Any:
        return self._settings()

    @property
    def seed(self) -> int:
        return self._agent.seed

    @property
    def env_steps(self) -> int:
        return self._agent.env_steps

    def update(self, arrays: Any) -> tuple[Figures, Leaves]:
        return self._agent.engine.run(self._agent.train_on_arrays, arrays, rate_share=self.rate_share)

    def advance(self, steps: int, learn: Callable[[], Figures]) -> Figures:
        agent = self._agent
        if not agent.env_steps:
            agent.reset_targets()
        logs = learn()
        agent.set_env_steps(agent.env_steps + steps)
        return agent.review_logs(dict(logs))

    def changing_nothing(self) -> contextlib.AbstractContextManager[None]:
        return self._agent.engine.changing_nothing()

    def minibatches_per_call(self, wanted: int, bytes_each: int) -> int:
        return self._agent.engine.minibatches_per_call(wanted, bytes_each)

    def moments(self, observations: Leaves, envs: int = 1) -> Moments:
        return [encoder.moments(observations, envs) for encoder in self._agent.normalizing_encoders()]

    def note_ids(self, observations: Leaves) -> None:
        for encoder in self._agent.encoders():
            if encoder.vocabularies:
                encoder.learn_ids(observations)

    def add_moments(self, moments: Moments) -> None:
        self._agent.engine.run(self._agent.add_moments, moments)

    def keep_observations(self, observations: Leaves) -> None:
        self._agent.observation_sample.add(observations)

    def note_episodes(self, finished: Sequence[Episode]) -> None:
        self._agent.note_episodes(finished)

    def has_blank_policy(self) -> bool:
        return self._agent.has_blank_policy()

    def to_samples(self, actions: Leaves) -> Leaves:
        return list(map(ops.convert_to_numpy, self._agent.policy.head.to_samples(actions)))

    def sample(self, *inputs_and_noise: np.ndarray) -> Leaves:
        def make() -> backend.HostFunction:
            flat = FlatPolicy(self._agent.policy)
            return backend.live_function(flat.actions_and_samples, flat.variables, flat.input_specs(noise=True))

        return self._compiled.get("sample", make)(*inputs_and_noise)

    def surprise(self, inputs: Leaves, samples: Leaves) -> np.ndarray:
        def make() -> backend.HostFunction:
            flat = FlatPolicy(self._agent.policy)
            return backend.compiled(flat.surprise, flat.variables, jit=False)

        return self._compiled.get("surprise", make)(inputs, samples)[0]

    def states(self, observations: Leaves, ends: np.ndarray, first: np.ndarray | None = None) -> tuple[Leaves, Leaves]:
        return replay(self._agent, observations, ends, first)[1:] if self.state_size else ([], [])

    def log_probs_under(self, weights: Leaves, steps: Transitions) -> np.ndarray:
        """Computes the log-probabilities in Keras, because a worker's LiteRT has no ops for some densities."""
        rows = steps.map(lambda array: array.reshape(-1, *array.shape[2:]))
        inputs = [*self.spaces.observation.as_tensors(rows.observations), *rows.states]
        _, (log_probs,) = self._agent.engine.run(self._log_probs_under, weights, inputs, rows.samples)
        return log_probs.reshape(steps.rewards.shape)

    def _log_probs_under(
        self, weights: list[Tensor], inputs: list[Tensor], samples: list[Tensor]
    ) -> tuple[Logs, Tensor]:
        policy = self._agent.policy
        with keras.StatelessScope(list(zip(policy.variables, weights, strict=True))):
            distribution = policy.distribution(*FlatPolicy(policy).split(inputs)[:2])
            return {}, distribution.log_prob(policy.spaces.action.unflatten(samples))
