"""Learning a teacher's actions on the observations that the student's own play leads to."""

import contextlib
import math
from collections.abc import Iterator, Sequence

from tfrl.agents.agent import Agent
from tfrl.agents.dataset_learner import DatasetLearner
from tfrl.agents.lessons import Teacher, lesson
from tfrl.agents.rollout_learner import DEFAULT_ROLLOUT
from tfrl.core import InputError
from tfrl.envs.source import LocalSource, Source
from tfrl.evaluation.actors import Controller, spaces_of_actor
from tfrl.learners.trainer import EnvTrainer, Trainer
from tfrl.runtime import Actor


class TaughtLearner(DatasetLearner):
    """Learns from demonstrations, and within `taught_by` from envs."""

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._student = agent

    @contextlib.contextmanager
    def taught_by(self, teacher: Actor | Controller) -> Iterator[None]:
        self.default_num_envs = DatasetLearner.default_num_envs if spaces_of_actor(teacher, "teacher") else 1
        self._teacher = teacher
        try:
            yield
        finally:
            del self._teacher

    def trainer(self, source: Source, info_keys: Sequence[str]) -> Trainer:
        return DistillationTrainer(self, self._student, self._teacher, source, info_keys)


class DistillationTrainer(EnvTrainer):
    """An update is a rollout of the student's sampled actions, and some passes over the teacher's for those steps."""

    def __init__(
        self,
        learner: DatasetLearner,
        agent: Agent,
        teacher: Actor | Controller,
        source: Source,
        info_keys: Sequence[str],
    ) -> None:
        if not isinstance(source, LocalSource):
            raise InputError("A teacher cannot follow the envs of workers. Use gymnasium's AsyncVectorEnv instead.")
        self._steps = agent.rollout_steps or math.ceil(DEFAULT_ROLLOUT / source.size)
        super().__init__(source.with_sampler(Teacher(teacher, source.envs).beside), info_keys, self._steps)
        self._learner, self._agent = learner, agent

    def restart(self) -> None:
        self._random = self._agent.update_generator()
        self.source.restart(self._random)

    def update(self) -> dict[str, float]:
        agent, (rollout,) = self._agent, self.source.rollouts(self._steps, may_lag=False)
        length = agent.sequence_length if agent.state_size else 1
        inputs = lesson(
            rollout.transitions,
            agent.spaces,
            size=agent.batch_size,
            length=length,
            passes=agent.passes,
            random=self._random,
        )
        seen = agent.spaces.observation.flatten(inputs.fields["observations"])
        agent.observe(seen)
        agent.observation_sample.add(seen)
        logs = self._learner.learn_minibatches(inputs)
        agent.set_env_steps(agent.env_steps + self.steps_per_update)
        return logs
