"""Learning from a fixed set of demonstrations."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfrl.agents.agent import Agent
from tfrl.agents.learner import Learner
from tfrl.agents.minibatches import take_minibatch
from tfrl.backend import Logs, Tensor
from tfrl.backend.batch import Batch
from tfrl.evaluation.actors import replay
from tfrl.learners.dataset_feed import DatasetFeed, DatasetInputs
from tfrl.learners.demonstrations import Demonstrations
from tfrl.learners.minibatches import Minibatches, pooled_logs
from tfrl.learners.trainer import Trainer
from tfrl.runtime.learning.plan import Plan

_MINIBATCHES_A_CALL = 64


class DatasetLearner(Learner):
    """Makes passes over demonstrations, and returns the means of the logs."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    def learn(self, data: Demonstrations) -> dict[str, float]:
        return self._one_pass(self._learn_call, data, self._agent.update_generator())

    def assess(self, data: Demonstrations) -> dict[str, float]:
        return self._one_pass(self._assess_call, data, np.random.default_rng(0))

    def learn_minibatches(self, inputs: DatasetInputs) -> dict[str, float]:
        return self._agent.engine.run(self._learn_call, *inputs)[0]

    def for_device(self, plan: Plan) -> tuple[Plan, Callable[..., Any]]:
        settings = {"batch_size": self._agent.batch_size, "minibatches": _MINIBATCHES_A_CALL}
        return plan._replace(family="demonstrations", settings=settings), self._learn_call

    def _one_pass(
        self, call: Callable[..., Any], data: Demonstrations, random: np.random.Generator
    ) -> dict[str, float]:
        agent = self._agent
        feed = DatasetFeed(agent.spaces, agent.batch_size, agent.sequence_length if agent.state_size else 1)
        bytes_each = agent.batch_size * agent.spaces.observation.tensor_nbytes
        per_call = agent.engine.minibatches_per_call(_MINIBATCHES_A_CALL, bytes_each)
        logs, counts = [], []
        state = replay(agent, data.observations, data.ends).states[0] if agent.state_size else None
        for inputs in feed.one_pass(data, per_call, random, state):
            logs.append(agent.engine.run(call, *inputs)[0])
            counts.append(int(inputs.minibatches.per_pass))
        return pooled_logs(logs, counts)

    def _learn_call(self, *inputs: Any) -> tuple[Logs]:
        return self._over_minibatches(self._agent.train_step, *inputs)

    def _assess_call(self, *inputs: Any) -> tuple[Logs]:
        def assess(batch: Batch) -> Logs:
            loss, logs = self._agent.compute_loss(batch)
            return {"loss": loss, **logs}

        return self._over_minibatches(assess, *inputs)

    def _over_minibatches(
        self, step: Callable[[Batch], Logs], fields: dict[str, Any], fresh: Tensor, minibatches: Minibatches
    ) -> tuple[Logs]:
        agent, space, batch = self._agent, self._agent.spaces.action, Batch(**fields)
        head, actions = agent.policy.head, space.flatten(batch.actions)
        batch = batch.replace(
            actions=space.unflatten(head.to_targets(actions)), exact_actions=space.unflatten(head.to_samples(actions))
        )

        def one(index: Tensor) -> Logs:
            return step(take_minibatch(batch, minibatches, index, fresh))

        return (agent.engine.repeat(one, minibatches.per_pass, minibatches.rows.shape[0])[0],)


class DatasetTrainer(Trainer):
    """An update is one pass over the demonstrations."""

    def __init__(self, learner: DatasetLearner, agent: Agent, data: Demonstrations) -> None:
        self._learner, self._agent, self._data = learner, agent, data
        self.steps_per_update = self.latest_steps = len(data)

    def restart(self) -> None:
        observations = self._data.observations
        self._agent.observe(observations)
        self._agent.observation_sample.add(observations)

    def update(self) -> dict[str, float]:
        logs = self._learner.learn(self._data)
        self._agent.set_env_steps(self._agent.env_steps + self.steps_per_update)
        return logs
