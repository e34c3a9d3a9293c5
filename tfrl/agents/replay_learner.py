"""Learning from a replay buffer: when gradient steps are due, and the compiled call that takes many of them."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tfrl import backend
from tfrl.agents import reward_updates as applying
from tfrl.agents.agent import Agent
from tfrl.agents.learner import Learner
from tfrl.agents.replay_algorithm import EPISODE, ReplayAlgorithm
from tfrl.agents.replay_trainer import USUAL_EPISODE, ReplayTrainer
from tfrl.backend import Logs, Tensor
from tfrl.backend.batch import Batch
from tfrl.core import InputError, Transitions
from tfrl.core.noise import draw_actions, draw_fields
from tfrl.envs.goals import GoalRules
from tfrl.envs.source import Source
from tfrl.export.sample import ObservationSample
from tfrl.learners.minibatches import pooled_logs
from tfrl.learners.outcomes import LearnedOutcomes
from tfrl.learners.replay_feed import Cadence, ReplayFeed, SequenceShape, new_observations
from tfrl.learners.trainer import Trainer
from tfrl.replay import Replay
from tfrl.replay.hindsight import Hindsight
from tfrl.replay.samplers import Draw, PrioritizedSampler, UniformSampler
from tfrl.runtime.learning.plan import Plan

_KEEP_OBSERVATIONS_EVERY = 256


class ReplayLearner(Learner):
    replay: Replay

    def __init__(self, agent: Agent, algorithm: ReplayAlgorithm) -> None:
        self._agent, self._algorithm = agent, algorithm
        self.replay = Replay(
            agent.env_spaces,
            algorithm.replay_size,
            state_size=agent.state_size,
            on_add=self._note_added,
            reward_limit=agent.reward_limit,
        )
        if not algorithm.follows_reward_size():
            algorithm.reward_unit.forget()
        if algorithm.prioritized:
            self.priorities = PrioritizedSampler(self.replay, algorithm.priority_exponent, algorithm.priority_floor)
        self._sampler = self.priorities or UniformSampler(self.replay)
        self._hindsight = Hindsight(self.replay, algorithm.hindsight_share) if algorithm.hindsight else None
        if self._hindsight and agent.state_size:
            raise InputError(
                "hindsight=True changes the goal of single steps, but with memory an agent learns from sequences. "
                "Leave out one, and for a short history use gymnasium's FrameStackObservation on the other entries."
            )
        self._feed = ReplayFeed(
            LearnedOutcomes(agent.clip_rewards, agent.end_on_life_loss, algorithm.reward_scale or 1.0),
            agent.batch_size,
            algorithm.n_step,
            agent.gamma,
            SequenceShape(agent.sequence_length, algorithm.burn_in) if agent.state_size else None,
            bool(agent.reward_models),
            algorithm.needs_successors(),
        )
        self._cadence = Cadence(algorithm.updates_per_step, algorithm.policy_period(), algorithm.target_update_every)
        self._minibatch_bytes = self._feed.observations_per_minibatch * agent.env_spaces.observation.tensor_nbytes
        if algorithm.update_every == EPISODE:
            self.default_num_envs = 1
        self._logs: dict[str, float] = {}
        self._measured_at = 0
        """How many steps the buffer had when the loss was last measured without learning."""

    @property
    def warmup_left(self) -> int:
        return max(0, min(self._algorithm.warmup_steps, self.replay.capacity) - len(self.replay))

    def examine(self, example_env: Callable[[], Any]) -> None:
        if self._hindsight:
            self._hindsight.rules = GoalRules(example_env(), self._hindsight.entries.space)

    def trainer(self, source: Source, info_keys: Sequence[str]) -> Trainer:
        self.replay.check_fits()
        trainer = ReplayTrainer(self, self._agent, self._algorithm, source, info_keys)
        self._compile(trainer.usual_steps)
        return trainer

    def learn_recorded(self, transitions: Transitions, steps: int) -> dict[str, float]:
        if self._algorithm.checkpoint:
            raise InputError("With checkpoints=True, the policy that learns plays only within fit. Use fit instead.")
        if self._hindsight and not self._hindsight.rules:
            raise InputError(
                "hindsight=True needs an env's compute_reward, and this agent has seen no env since it was made from "
                "spaces or loaded. Make a new agent from the env, and give it any saved file with load_weights."
            )
        self.replay.append_recorded(transitions)
        return self.learn(transitions, steps, USUAL_EPISODE, self._agent.update_generator())

    def learn(self, added: Transitions, steps: int, usual_steps: int, random: np.random.Generator) -> dict[str, float]:
        """Takes the gradient steps that so many more env steps allow, once the buffer holds those.

        Returns the latest logs. During the warm-up they are measured on the buffer without learning from it, each time
        that it has doubled, since callbacks need every figure from the start.
        """
        agent, size = self._agent, self._minibatches_per_call(usual_steps)
        if observations := new_observations(self.replay, added.observations, agent.env_steps):
            agent.observe(self._for_statistics(observations), self.replay.envs)
        if not agent.env_steps:
            self._algorithm.reset_targets()
        if (calls := self._cadence.calls(agent.env_steps, steps, size)) and not self.warmup_left:
            keep = agent.env_steps % _KEEP_OBSERVATIONS_EVERY < steps or not self._logs
            logs = [self._learn_once(*call, size, random, keep=keep and call == calls[0]) for call in calls]
            self._logs = pooled_logs(logs, [count for _, count in calls])
        elif not self._logs or (self.warmup_left and len(self.replay) >= 2 * self._measured_at):
            self._logs, self._measured_at = self._measure(self.replay, size, keep=True), len(self.replay)
        agent.set_env_steps(agent.env_steps + steps)
        return agent.review_logs(dict(self._logs))

    def for_device(self, plan: Plan) -> tuple[Plan, Callable[..., Any]]:
        algorithm, feed = self._algorithm, self._feed
        every = USUAL_EPISODE if algorithm.update_every == EPISODE else algorithm.update_every
        if not self._agent.env_steps:
            algorithm.reset_targets()
        settings = {name: getattr(feed, name) for name in ("batch_size", "n_step", "gamma", "includes_successors")}
        settings |= {
            "outcomes": dataclasses.asdict(feed.outcomes),
            "cadence": self._cadence._asdict(),
            "update_every": None if algorithm.update_every == EPISODE else every,
            "minibatches": self._minibatches_per_call(min(every, USUAL_EPISODE)),
            "replay_size": algorithm.replay_size,
            "warmup_steps": algorithm.warmup_steps,
            "warms_up_at_random": self._agent.has_blank_policy(),
        }
        return plan._replace(family="replay", settings=settings, noise=algorithm.noise_fields()), self._update

    def _minibatches_per_call(self, usual_steps: int) -> int:
        wanted = math.ceil(usual_steps * self._algorithm.updates_per_step)
        return self._agent.engine.minibatches_per_call(wanted, self._minibatch_bytes)

    def _learn_once(
        self, first: int, count: int, size: int, random: np.random.Generator, *, keep: bool
    ) -> dict[str, float]:
        """Takes `count` gradient steps from number `first` on, in a call that has room for `size`."""
        draw = self._sampler.draw((size, self._feed.draws_per_minibatch), random, self._algorithm.importance_exponent)
        if self._hindsight:
            draw = draw._replace(relabelled=self._hindsight.relabel(draw.rows, random))
        trust = self._agent.reward_limit.pop_trust()
        logs, errors = self._call(self.replay, draw, first, count, random, trust, keep=keep)
        if self.priorities:
            self.priorities.update(draw.rows[:count], errors[0][:count].reshape(count, -1, draw.rows.shape[1]))
        return logs

    def _measure(self, replay: Replay, size: int, *, keep: bool) -> dict[str, float]:
        """Returns the logs of one minibatch, and leaves the agent and the priorities as they are."""
        random, shape = np.random.default_rng(0), (size, self._feed.draws_per_minibatch)
        draw = Draw(random.integers(len(replay), size=shape), np.ones(shape, "float32") if self.priorities else None)
        with self._agent.engine.changing_nothing():
            return self._call(replay, draw, 0, 1, random, np.ones((), "float32"), keep=keep)[0]

    def _compile(self, usual_steps: int) -> None:
        """Compiles before the first env step, so that a robot is never kept waiting. XLA needs a call for that."""
        agent, size = self._agent, self._minibatches_per_call(usual_steps)

        def call_once() -> None:
            spaces = agent.env_spaces
            seen = [leaf[:1] for leaf in spaces.observation.flatten(ObservationSample(spaces).get())]
            actions, no = draw_actions(spaces, seen, np.random.default_rng(0)), np.zeros(1, bool)
            scratch = Replay(spaces, 1, state_size=agent.state_size)
            scratch.append(Transitions(seen, actions, [], np.zeros(1), seen, no, no, no, [], []), [0])
            with agent.engine.changing_nothing():
                agent.observe(seen)
            self._measure(scratch, size, keep=False)

        agent.engine.once((self, size), call_once)

    def _call(
        self,
        replay: Replay,
        draw: Draw,
        first: int,
        count: int,
        random: np.random.Generator,
        trust: np.ndarray,
        *,
        keep: bool,
    ) -> tuple[dict[str, float], list[np.ndarray]]:
        """Returns the logs, and with priorities each row's error. `keep` saves observations to check exports on."""
        agent, algorithm, batches = self._agent, self._algorithm, self._feed.minibatches(replay, draw, random)
        if keep:
            agent.observation_sample.add([leaf[0] for leaf in agent.spaces.observation.flatten(batches.observations)])
        policy_is_due, targets_due = self._cadence.due(first, len(draw.rows))
        fields = vars(batches) | draw_fields(algorithm.noise_fields(), batches.rewards.shape, random)
        fields["policy_is_due"] = policy_is_due
        return agent.engine.run(self._update, fields, targets_due, np.array(count, "int32"), trust)

    def _update(self, fields: dict[str, Any], targets_due: Tensor, count: Tensor, trust: Tensor) -> tuple[Any, ...]:
        """One compiled call. The arrays have one minibatch in each row."""
        agent, algorithm, action, batches = self._agent, self._algorithm, self._agent.spaces.action, Batch(**fields)
        always_due = algorithm.target_update_every is None and algorithm.policy_period() == 1
        if not agent.reward_models:
            self._follow_rewards(batches, count, trust)

        def step(index: Tensor) -> Logs:
            batch, logs = self._rewarded(batches.take(index))
            if agent.reward_models:
                self._follow_rewards(batch, 1, trust)
            unit = algorithm.reward_unit.value
            samples = action.unflatten(agent.policy.head.to_samples(action.flatten(batch.actions)))
            learned = agent.train_step(batch.replace(actions=samples, rewards=batch.rewards / unit))
            algorithm.move_targets(None if always_due else backend.take(targets_due, index, axis=0))
            if not isinstance(learned, dict):
                return learned
            return logs | learned | {name: learned[name] * unit for name in algorithm.logs_of_values if name in learned}

        def errors(logs: Logs) -> Tensor:
            rows = batches.rewards.shape[1]
            if tuple(getattr(logs.get("td_error"), "shape", ()))[-1:] != (rows,):
                raise InputError(
                    f"prioritized=True needs each step's error, but {type(agent).__name__} does not log that. Let "
                    'compute_loss return it as "td_error", with the rows last, and take batch.weighted_mean.'
                )
            unit = algorithm.reward_unit.value if "td_error" in algorithm.logs_of_values else 1.0
            return ops.mean(ops.abs(ops.reshape(logs["td_error"], (-1, rows))), axis=0) / unit

        logs, rows = agent.engine.repeat(step, count, targets_due.shape[0], per_row=errors if self.priorities else None)
        return (logs, rows) if self.priorities else (logs,)

    def _follow_rewards(self, batch: Batch, steps: Tensor, trust: Tensor) -> None:
        algorithm = self._algorithm
        if algorithm.follows_reward_size():
            algorithm.rescale_values(algorithm.reward_unit.follow(algorithm.reward_size(batch), steps, trust))

    def _rewarded(self, batch: Batch) -> tuple[Batch, Logs]:
        """Rewards the replayed steps by the reward models as they are now. Each then learns from the minibatch."""
        logs: Logs = {}
        if not self._feed.includes_steps:
            return batch, logs
        steps = Batch(**batch.steps)
        for model in self._agent.reward_models:
            rewards, model_logs = applying.rewards_of(model, steps.flatten())
            logs |= model_logs | applying.train(model, self._agent.engine, _always(steps.take(0)), 1, 1)
            steps = steps.replace(rewards=ops.reshape(rewards, steps.rewards.shape))
        terms = steps.reward_weights * steps.rewards
        return batch.replace(rewards=ops.sum(terms, axis=0), reward_peaks=ops.max(ops.abs(terms), axis=0)), logs

    def _for_statistics(self, observations: list[np.ndarray]) -> list[np.ndarray]:
        return self._hindsight.for_statistics(observations) if self._hindsight else observations

    def _note_added(self, transitions: Transitions) -> None:
        """Called with the steps that the user gives to `replay.add`."""
        moments = self._agent.moments(self._for_statistics(transitions.observations))
        self._agent.add_moments(keras.tree.map_structure(ops.convert_to_tensor, moments))
        self._agent.observation_sample.add(transitions.observations)


def _always(batch: Batch) -> Callable[[Tensor], Batch]:
    return lambda _: batch
