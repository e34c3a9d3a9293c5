"""Agents that learn from demonstrations or a teacher alone."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from tfrl.agents.agent import Agent
from tfrl.agents.episode_agent import EpisodeAgent
from tfrl.agents.fitting import with_keyword
from tfrl.agents.trainable import TrainableAgent
from tfrl.backend import Logs, Tensor
from tfrl.backend.batch import Batch, take_minibatch
from tfrl.backend.variables import Untracked
from tfrl.core import InputError, Nest, internal
from tfrl.envs.batch import EnvBatch
from tfrl.envs.source import LocalSource, Sampler, Source
from tfrl.episodes import Episodes
from tfrl.evaluation.actors import Controller, spaces_of_actor
from tfrl.evaluation.rollouts import Player
from tfrl.learners.dataset import DatasetArrays, DatasetLearner, DatasetSettings, Demonstrations
from tfrl.learners.learner import Training
from tfrl.policies import StochasticPolicy
from tfrl.runtime import Actor
from tfrl.settings import Setting


class SupervisedAgent(EpisodeAgent):
    """A minibatch has `observations`, `actions` as samples of `policy.distribution`, and `state`.

    Its `env_steps`, on which schedules run, counts each demonstrated step once for each epoch, and each
    step with a teacher once.
    """

    gamma = None  # It is no setting here, since the agent sees no rewards.
    rollout_steps = Setting(
        None, "With a teacher, steps of each env between updates. None makes 2,048 in all.", kind=int, minimum=1
    )
    passes = Setting(10, "With a teacher, how many times each step is learned from.", minimum=1)

    learner: DatasetLearner

    def build_networks(self) -> None:
        self.policy = StochasticPolicy(self.spaces, gaussian=self.gaussian, **self.policy_options())

    def fit(
        self, *arguments: Any, teacher: Actor | Controller | None = None, **options: Any
    ) -> keras.callbacks.History:
        """Trains on demonstrations, or in an env with a teacher. Other keywords are as for other agents.

        Args:
            episodes: A `tfrl.Episodes`, the path of one, or a data frame.
            epochs: How many times each step is learned from. To a callback an epoch is one batch.
            teacher: Makes the call `fit(env, steps, teacher=...)`, with the keywords of other agents. This agent then
                plays, and learns what the teacher would have done at each step (DAgger, Ross et al. 2011). A teacher is
                an agent, an export, or any object with `act(observation)` and `reset()`.
            validation_split: The share of the episodes, the last ones, that is held out for `val_loss` and
                `val_accuracy`. Of one long run, it is the last steps.
        """
        if teacher is None:
            return super().fit(*arguments, **options)
        self.check_teacher()
        self.check_can_learn(options.get("callbacks"))  # This comes first, since it may build the agent anew.
        self.learner.default_num_envs = DatasetLearner.default_num_envs if spaces_of_actor(teacher, "teacher") else 1
        self._teacher = Untracked(teacher)
        try:
            return Agent.fit(self, *arguments, **options)
        finally:
            del self._teacher

    fit.__signature__ = with_keyword(EpisodeAgent.fit, "teacher")  # type: ignore[attr-defined]

    def value(self, observations: Nest, state: np.ndarray | None = None) -> np.ndarray:
        raise InputError(f"{type(self).__name__} learns no values. Start tfrl.PPO from it with policy=agent.policy.")

    @internal
    def check_teacher(self) -> None:
        """Refuses a teacher, in an agent that cannot learn from one."""

    @internal
    def needs_rewards(self) -> bool:
        return False

    @internal
    def make_learner(self) -> DatasetLearner:
        return DatasetLearner(TrainableAgent(self, self._learner_settings))

    def _learner_settings(self) -> DatasetSettings:
        length = self.sequence_length if self.state_size else 1
        return DatasetSettings(self.batch_size, length, self.rollout_steps, self.passes)

    @internal
    def training_in(self, source: Source) -> Training:
        if not isinstance(source, LocalSource):
            raise InputError("A teacher cannot follow the envs of workers. Use gymnasium's AsyncVectorEnv instead.")
        return super().training_in(source.with_sampler(_Teacher(self._teacher.value, source.envs).beside))

    @internal
    def held_out_scorer(self, held_out: Episodes, horizon: int | None) -> Callable[[], dict[str, float]]:
        data, test = Demonstrations(held_out, self.spaces), functools.partial(self.engine.run, self._test_on_arrays)
        return lambda: self.learner.one_pass(data, test, np.random.default_rng(0))

    @internal
    def train_on_arrays(self, arrays: DatasetArrays) -> tuple[Logs]:
        return self._over_minibatches(self.train_step, arrays)

    def _test_on_arrays(self, arrays: DatasetArrays) -> tuple[Logs]:
        return self._over_minibatches(self.test_step, arrays)

    @internal
    def as_targets(self, batch: Batch) -> Batch:
        """Returns the batch with its actions as `compute_loss` takes them, from those in the env's units."""
        return batch.replace(actions=self.policy.head.samples_of(batch.actions))

    def _over_minibatches(self, step: Callable[[Batch], Logs], arrays: DatasetArrays) -> tuple[Logs]:
        batch, minibatches = self.as_targets(Batch(**arrays.fields)), arrays.minibatches

        def one(index: Tensor) -> Logs:
            return step(take_minibatch(batch, minibatches, index, arrays.fresh))

        return (self.engine.repeat(one, minibatches.per_pass, minibatches.rows.shape[0])[0],)


class _Teacher:
    """Labels the student's steps. It is asked before each step, so a controller may also read the env itself."""

    def __init__(self, teacher: Actor | Controller, envs: EnvBatch) -> None:
        if spaces := spaces_of_actor(teacher, "teacher"):
            try:
                spaces.extended_to(envs.spaces).check_env(envs.spaces)
            except InputError as error:
                raise InputError(f"The teacher cannot act in this env. {error}") from None
        self._player, self._envs = Player(teacher, envs), envs

    def beside(self, student: Sampler) -> Sampler:
        """Returns a sampler whose raw samples end with the leaves of the teacher's greedy actions."""
        return lambda *inputs: [*student(*inputs), *self._labels()]

    def _labels(self) -> Sequence[np.ndarray]:
        spaces, observations = self._envs.spaces, self._envs.observe()
        try:
            labels = spaces.action.from_tensors(
                spaces.action.to_tensors(spaces.action.unflatten(self._player.actions()))
            )
            if spaces.mask:
                spaces.mask.check_actions(observations, labels)
        except InputError as error:
            raise InputError(f"The teacher gave no action that the env takes. {error}") from error
        return labels
