"""Learning from one rollout at a time: collect it, prepare it, and make some passes over it in minibatches."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tfrl.agents import reward_updates as applying
from tfrl.agents.agent import Agent
from tfrl.agents.learner import Learner
from tfrl.agents.minibatches import take_minibatch
from tfrl.agents.policy_calls import KerasPolicyCalls
from tfrl.agents.reward_model import RewardModel
from tfrl.agents.rollout_algorithm import RolloutAlgorithm
from tfrl.backend import Logs, Tensor
from tfrl.backend.batch import Batch
from tfrl.backend.variables import batch_statistics
from tfrl.core import InputError, Transitions
from tfrl.core.noise import NoiseShape
from tfrl.envs.source import Rollout, Source
from tfrl.learners.minibatches import Minibatches
from tfrl.learners.outcomes import LearnedOutcomes
from tfrl.learners.recorded_rollouts import RecordedRollouts
from tfrl.learners.rollout_feed import RolloutFeed
from tfrl.learners.trainer import EnvTrainer, Trainer
from tfrl.ops import explained_variance, running_returns
from tfrl.policies import FlatPolicy
from tfrl.runtime.learning.plan import Plan

DEFAULT_ROLLOUT = 2048


class RolloutLearner(Learner):
    def __init__(self, agent: Agent, algorithm: RolloutAlgorithm) -> None:
        self._agent, self._algorithm = agent, algorithm
        calls, noise = KerasPolicyCalls(agent.policy, agent), NoiseShape.of(agent.policy)
        self._recorded = RecordedRollouts(calls, agent.spaces, noise, checks=algorithm.needs_own_samples)

    @property
    def _feed(self) -> RolloutFeed:
        """Follows the settings, which a backup may change as `fit` begins."""
        agent, algorithm = self._agent, self._algorithm
        return RolloutFeed(
            agent.env_spaces,
            LearnedOutcomes(agent.clip_rewards, agent.end_on_life_loss),
            agent.reward_limit,
            algorithm.extra_rollout_fields,
            agent.batch_size,
            agent.sequence_length if agent.state_size else 1,
            algorithm.passes,
        )

    def trainer(self, source: Source, info_keys: Sequence[str]) -> Trainer:
        steps = self._algorithm.rollout_steps or math.ceil(DEFAULT_ROLLOUT / source.size)
        return _RolloutTrainer(self, self._agent, source, info_keys, steps, self._algorithm.corrects_for_lag)

    def learn_recorded(self, transitions: Transitions, steps: int) -> dict[str, float]:
        random = self._agent.update_generator()
        rollout = self._recorded.rollout(transitions, random)
        logs, _ = self.learn(rollout, len(transitions.rewards), np.zeros(1, "float32"), random)
        self._agent.set_env_steps(self._agent.env_steps + steps)
        return logs

    def learn(
        self,
        steps: Transitions,
        rows: int,
        returns: np.ndarray,
        random: np.random.Generator,
        acted_log_probs: np.ndarray | None = None,
    ) -> tuple[dict[str, float], np.ndarray]:
        """Learns from the first `rows` steps of a rollout. `returns` are each env's running ones, before and after."""
        agent = self._agent
        fields, fresh, minibatches, seen = self._feed.inputs(steps, rows, random, acted_log_probs)
        moments, trust = agent.moments(seen, steps.rewards.shape[1]), agent.reward_limit.pop_trust()
        logs, (returns,) = agent.engine.run(self._update, fields, fresh, minibatches, returns, moments, trust)
        agent.observation_sample.add(seen)
        return agent.review_logs(logs), returns

    def for_device(self, plan: Plan) -> tuple[Plan, Callable[..., Any]]:
        algorithm, feed = self._algorithm, self._feed
        settings = {
            "outcomes": dataclasses.asdict(feed.outcomes),
            "batch_size": feed.batch_size,
            "passes": feed.passes,
            "rollout_steps": algorithm.rollout_steps or DEFAULT_ROLLOUT,
            "needs_own_samples": algorithm.needs_own_samples,
        }
        return plan._replace(family="rollouts", settings=settings, noise=algorithm.noise_fields()), self._update

    def acted_log_probs(self, part: Rollout) -> np.ndarray:
        """Computes them here, with the weights that acted, since a worker's LiteRT has no ops for some densities."""
        rows = part.transitions.map(lambda array: array.reshape(-1, *array.shape[2:]))
        inputs = [*self._agent.spaces.observation.as_tensors(rows.observations), *rows.states]
        _, (log_probs,) = self._agent.engine.run(self._log_probs_under, part.weights, inputs, rows.samples)
        return log_probs.reshape(part.transitions.rewards.shape)

    def _log_probs_under(
        self, weights: list[Tensor], inputs: list[Tensor], samples: list[Tensor]
    ) -> tuple[Logs, Tensor]:
        policy = self._agent.policy
        with keras.StatelessScope(list(zip(policy.variables, weights, strict=True))):
            distribution = policy.distribution(*FlatPolicy(policy).split(inputs)[:2])
            return {}, distribution.log_prob(policy.spaces.action.unflatten(samples))

    def _update(
        self,
        fields: dict[str, Tensor],
        fresh: Tensor,
        minibatches: Minibatches,
        returns: Tensor,
        moments: Any,
        trust: Tensor,
    ) -> tuple[Logs, Tensor]:
        """The whole of one update, which is one compiled call."""
        agent, algorithm, rollout = self._agent, self._algorithm, Batch(**fields)
        logs: Logs = {}
        for model in agent.reward_models:
            rewards, model_logs = self._run_reward_model(model, rollout, minibatches)
            rollout, logs = rollout.replace(rewards=rewards), logs | model_logs
        if (scaler := algorithm.reward_scaler) is not None:
            ends = ops.logical_or(rollout.terminations, rollout.truncations)
            all_returns, returns = running_returns(rollout.rewards, ends, returns * trust, gamma=agent.gamma)
            scaler.observe(all_returns, trust)
            rollout = rollout.replace(rewards=scaler(rollout.rewards))
        batch = algorithm.prepare(rollout)
        _check_rows(batch, math.prod(rollout.rewards.shape))
        if {"values", "returns"} <= vars(batch).keys():
            logs["explained_variance"] = explained_variance(batch.values, batch.returns)

        def step(index: Tensor) -> Logs:
            return agent.train_step(take_minibatch(batch, minibatches, index, fresh))

        count, most = minibatches.per_pass * self._feed.passes, minibatches.rows.shape[0]
        logs |= agent.engine.repeat(step, count, most, until=algorithm.ends_update)[0]
        # The statistics change last, so that learning sees the observations as the policy that acted on them did.
        agent.add_moments(moments)
        if agent.training_mode and agent.policy in agent.engine.in_inference and batch_statistics(agent.policy.torso):
            agent.policy.torso(agent.policy.encoder.encode(rollout.flatten().observations), training=True)
        return logs, returns

    def _run_reward_model(self, model: RewardModel, rollout: Batch, minibatches: Minibatches) -> tuple[Tensor, Logs]:
        """Returns the model's rewards and logs. It learns from the rollout after it has rewarded it."""
        batch, space, passes = rollout.flatten(), self._agent.spaces.action, self._feed.passes
        batch = batch.replace(actions=space.unflatten(self._agent.policy.head.to_actions(space.flatten(batch.actions))))
        rewards, logs = applying.rewards_of(model, batch)

        def minibatch(index: Tensor) -> Batch:
            return take_minibatch(batch, minibatches, index % (minibatches.per_pass * passes), None)

        most = minibatches.rows.shape[0] // passes
        logs |= applying.train(model, self._agent.engine, minibatch, minibatches.per_pass, most)
        return ops.reshape(rewards, rollout.rewards.shape), logs


class _RolloutTrainer(EnvTrainer):
    def __init__(
        self, learner: RolloutLearner, agent: Agent, source: Source, info_keys: Sequence[str], steps: int, may_lag: bool
    ) -> None:
        super().__init__(source, info_keys, steps)
        self._learner, self._agent, self._steps, self._may_lag = learner, agent, steps, may_lag

    def restart(self) -> None:
        self._random = self._agent.update_generator()
        self.source.restart(self._random)
        self._returns = np.zeros(self.source.size, "float32")

    def update(self) -> dict[str, float]:
        parts = self.source.rollouts(self._steps, may_lag=self._may_lag)
        rollout = Transitions.joined([part.transitions for part in parts], axis=1)
        envs = np.concatenate([np.arange(self.source.size)[part.envs] for part in parts])
        acted = None
        if parts[0].weights is not None:
            acted = np.concatenate(list(map(self._learner.acted_log_probs, parts)), axis=1)
        logs, self._returns[envs] = self._learner.learn(
            rollout, self.steps_per_update, self._returns[envs], self._random, acted
        )
        self._agent.set_env_steps(self._agent.env_steps + self.steps_per_update)
        return logs


def _check_rows(batch: Batch, rows: int) -> None:
    """XLA would quietly clamp the minibatches' indices to a field that is too short."""
    if not isinstance(batch, Batch):
        raise InputError(f"prepare returned a {type(batch).__name__}, but must return a batch. Use batch.replace.")
    for name, field in vars(batch).items():
        for tensor in keras.tree.flatten(field):
            if tensor is not None and tuple(tensor.shape[:1]) != (rows,):
                raise InputError(
                    f"prepare returned {name} of shape {tuple(tensor.shape)}, but every field needs {rows} rows, "
                    "one for each step of each env. rollout.flatten() merges those two axes."
                )
