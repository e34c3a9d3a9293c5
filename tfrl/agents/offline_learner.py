"""Learning from a log, which is kept like a replay buffer that never changes."""

import math
import operator
from typing import Any

import numpy as np

from tfrl.agents.agent import Agent
from tfrl.agents.learner import Learner
from tfrl.backend import Logs, Tensor
from tfrl.backend.batch import Batch
from tfrl.core.noise import draw_fields
from tfrl.episodes import Episodes
from tfrl.episodes.checking import shaped_leaves
from tfrl.episodes.transitions import transitions_of
from tfrl.learners.demonstrations import check_within_bounds
from tfrl.learners.minibatches import pooled_logs
from tfrl.learners.outcomes import LearnedOutcomes
from tfrl.learners.replay_feed import ReplayFeed, SequenceShape
from tfrl.learners.trainer import Trainer
from tfrl.replay import Replay
from tfrl.replay.samplers import Draw, n_steps

_MINIBATCHES_A_CALL = 50
_STEPS_AT_ONCE = 100_000
_SAMPLED_RETURNS, _LONGEST_RETURN = 2000, 1000


class OfflineLearner(Learner):
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        sequences = SequenceShape(agent.sequence_length, agent.burn_in) if agent.state_size else None
        self.feed = ReplayFeed(LearnedOutcomes(False, False), agent.batch_size, 1, agent.gamma, sequences, False)

    def learn(self, log: Replay, rows: np.ndarray, random: np.random.Generator) -> dict[str, float]:
        """Takes a gradient step for each row of `rows`, which are the steps drawn for it."""
        agent = self._agent
        size = self.feed.observations_per_minibatch * agent.env_spaces.observation.tensor_nbytes
        per_call, logs, counts = agent.engine.minibatches_per_call(_MINIBATCHES_A_CALL, size), [], []
        for start in range(0, len(rows), per_call):
            batches = self.feed.minibatches(log, Draw(rows[(start + np.arange(per_call)) % len(rows)], None), random)
            fields = vars(batches) | draw_fields(agent.sensor_noise_fields(), batches.rewards.shape, random)
            counts.append(min(per_call, len(rows) - start))
            logs.append(agent.engine.run(self._update, fields, np.array(counts[-1], "int32"))[0])
        return pooled_logs(logs, counts)

    def _update(self, fields: dict[str, Any], count: Tensor) -> tuple[Logs]:
        agent, action, batches = self._agent, self._agent.spaces.action, Batch(**fields)

        def step(index: Tensor) -> Logs:
            batch = batches.take(index)
            samples = action.unflatten(agent.policy.head.to_samples(action.flatten(batch.actions)))
            rewards = agent.value_units.learned_rewards(batch.rewards, batch.discounts)
            logs = agent.train_step(batch.replace(actions=samples, rewards=rewards))
            agent.target.follow(None, agent.tau)
            return logs

        return (agent.engine.repeat(step, count, batches.rewards.shape[0])[0],)


class OfflineTrainer(Trainer):
    """An update is one pass over the log in a random order, or several over a short one."""

    def __init__(self, learner: OfflineLearner, agent: Agent, episodes: Episodes) -> None:
        self._learner, self._agent, spaces = learner, agent, agent.env_spaces
        transitions = transitions_of(episodes, spaces)
        check_within_bounds(spaces.action, shaped_leaves(spaces.action, episodes.actions))
        episodes.warn_outside(spaces.observation)
        self._log = Replay(spaces, count := len(transitions.rewards), state_size=agent.state_size)
        self._parts = np.array_split(np.arange(count), math.ceil(count / _STEPS_AT_ONCE))
        for rows in self._parts:
            self._log.append(transitions.map(operator.itemgetter(rows)), [0] * len(rows))
        self._minibatches = max(agent.min_minibatches, math.ceil(count / agent.batch_size))
        self.steps_per_update = self.latest_steps = self._minibatches * agent.batch_size

    def restart(self) -> None:
        """The first log sets the statistics. A later one, or a run that goes on from a backup, keeps them."""
        agent, log = self._agent, self._log
        if agent.env_steps:
            return
        for rows in self._parts:
            agent.observe(log.observations(rows, after=False))
        sample = np.random.default_rng(0).integers(len(log), size=_SAMPLED_RETURNS)
        agent.observation_sample.add(log.observations(sample[:256], after=False))
        agent.value_units.adapt(self._returns_from(sample))
        agent.target.copy()

    def update(self) -> dict[str, float]:
        agent, random = self._agent, self._agent.update_generator()
        shape = self._minibatches, self._learner.feed.draws_per_minibatch
        passes = [random.permutation(len(self._log)) for _ in range(math.ceil(math.prod(shape) / len(self._log)))]
        logs = self._learner.learn(self._log, np.concatenate(passes)[: math.prod(shape)].reshape(shape), random)
        agent.set_env_steps(agent.env_steps + self.steps_per_update)
        return agent.review_logs(logs)

    def _returns_from(self, rows: np.ndarray) -> np.ndarray:
        """Returns the discounted returns. What follows the end of an episode that was cut off counts as the mean."""
        log = self._log
        steps = n_steps(
            log, rows, n=_LONGEST_RETURN, gamma=self._agent.gamma, outcomes_at=lambda at: log.outcomes(at)[:2]
        )
        return steps.returns + steps.discounts * steps.returns.mean() / max(1 - steps.discounts.mean(), 1e-3)
