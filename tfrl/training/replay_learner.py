"""Learning from a replay buffer: when gradient steps are due, and the compiled call that takes many of them."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from keras import ops

from tfrl import backend
from tfrl.agent import Agent, Learner
from tfrl.backend import Logs, Tensor
from tfrl.backend.private import all_layers
from tfrl.batch import Batch
from tfrl.collection import Transitions
from tfrl.collection.source import Source
from tfrl.engine import pooled_logs
from tfrl.errors import InputError
from tfrl.feeds.outcomes import LearnedOutcomes
from tfrl.feeds.replay import ReplayFeed, SequenceShape
from tfrl.fitting.trainer import EnvTrainer, Trainer
from tfrl.policies import Target
from tfrl.replay import Replay
from tfrl.replay.samplers import Draw, PrioritizedSampler, UniformSampler
from tfrl.rewards import applying
from tfrl.spaces.drawing import draw_actions
from tfrl.training.replay_algorithm import EPISODE, ReplayAlgorithm

_KEEP_OBSERVATIONS_EVERY = 256
_SMALLEST_REWARDS, _LARGEST_REWARDS = 5e-3, 200
_USUAL_EPISODE = 64
"""The env steps whose minibatches go into one compiled call, where the number between updates is not known."""


class ReplayLearner(Learner):
    replay: Replay

    def __init__(self, agent: Agent, algorithm: ReplayAlgorithm) -> None:
        self._agent, self._algorithm = agent, algorithm
        self.replay = Replay(agent.spaces, algorithm.replay_size, state_size=agent.state_size, on_add=self._note_added)
        if algorithm.prioritized:
            self.priorities = PrioritizedSampler(self.replay, algorithm.priority_exponent)
        self._sampler = self.priorities or UniformSampler(self.replay)
        self._feed = ReplayFeed(
            LearnedOutcomes(agent.clip_rewards, agent.end_on_life_loss, algorithm.reward_scale),
            agent.batch_size,
            algorithm.n_step,
            agent.gamma,
            SequenceShape(agent.sequence_length, algorithm.burn_in) if agent.state_size else None,
            bool(agent.reward_models),
        )
        self._minibatch_bytes = self._feed.observations_per_minibatch * agent.spaces.observation.tensor_nbytes
        if algorithm.update_every == EPISODE:
            self.default_num_envs = 1
        self._logs: dict[str, float] = {}
        self._measured_at = 0
        """How many steps the buffer had when the loss was last measured without learning."""
        self._checked_reward_size = bool(agent.reward_models)

    @property
    def warmup_left(self) -> int:
        return max(0, min(self._algorithm.warmup_steps, self.replay.capacity) - len(self.replay))

    def trainer(self, source: Source, info_keys: Sequence[str]) -> Trainer:
        self.replay.check_fits()
        every = self._algorithm.update_every
        if every == EPISODE and (source.size > 1 or source.origin is None):
            raise InputError(
                f'update_every="{EPISODE}" is for one env, but there are {source.size}. '
                "Give one, without workers, or a number of steps."
            )
        steps_per_env = None if every == EPISODE else math.ceil(every / source.size)
        self._compile(_USUAL_EPISODE if steps_per_env is None else steps_per_env * source.size)
        return _ReplayTrainer(self, self._agent, source, info_keys, steps_per_env, self._algorithm.warmup_steps)

    def learn_recorded(self, transitions: Transitions, steps: int) -> dict[str, float]:
        self.replay.append_recorded(transitions)
        return self.learn(transitions, steps, _USUAL_EPISODE, self._agent.update_generator())

    def learn(self, added: Transitions, steps: int, usual_steps: int, random: np.random.Generator) -> dict[str, float]:
        """Takes the gradient steps that so many more env steps allow, once the buffer holds those.

        Returns the latest logs. During the warm-up they are measured on the buffer without learning from it, each time
        that it has doubled, since callbacks need every figure from the start.
        """
        agent, rate, size = self._agent, self._algorithm.updates_per_step, self._minibatches_per_call(usual_steps)
        agent.observe(added.observations)
        if not agent.env_steps:  # The user may have set the weights since the targets were made.
            for target in self._targets():
                target.copy()
        # Gradient steps are numbered over the agent's lifetime, so that fractions of one carry over.
        first, stop = (math.floor(count * rate + 1e-9) for count in (agent.env_steps, agent.env_steps + steps))
        if first < stop and not self.warmup_left:
            self._warn_of_reward_size()
            keep = agent.env_steps % _KEEP_OBSERVATIONS_EVERY < steps or not self._logs
            calls = [(start, min(size, stop - start)) for start in range(first, stop, size)]
            logs = [self._learn_once(*call, size, random, keep=keep and call[0] == first) for call in calls]
            self._logs = pooled_logs(logs, [count for _, count in calls])
        elif not self._logs or (self.warmup_left and len(self.replay) >= 2 * self._measured_at):
            self._logs, self._measured_at = self._measure(self.replay, size, keep=True), len(self.replay)
        agent.set_env_steps(agent.env_steps + steps)
        return agent.review_logs(dict(self._logs))

    def _minibatches_per_call(self, usual_steps: int) -> int:
        wanted = math.ceil(usual_steps * self._algorithm.updates_per_step)
        return self._agent.engine.minibatches_per_call(wanted, self._minibatch_bytes)

    def _learn_once(
        self, first: int, count: int, size: int, random: np.random.Generator, *, keep: bool
    ) -> dict[str, float]:
        """Takes `count` gradient steps from number `first` on, in a call that has room for `size`."""
        draw = self._sampler.draw((size, self._feed.draws_per_minibatch), random, self._algorithm.importance_exponent)
        logs, errors = self._call(self.replay, draw, first, count, random, keep=keep)
        if self.priorities:
            self.priorities.update(draw.rows[:count], errors[0][:count].reshape(count, -1, draw.rows.shape[1]))
        return logs

    def _measure(self, replay: Replay, size: int, *, keep: bool) -> dict[str, float]:
        """Returns the logs of one minibatch, and leaves the agent and the priorities as they are."""
        random, shape = np.random.default_rng(0), (size, self._feed.draws_per_minibatch)
        draw = Draw(random.integers(len(replay), size=shape), np.ones(shape, "float32") if self.priorities else None)
        with self._agent.engine.changing_nothing():
            return self._call(replay, draw, 0, 1, random, keep=keep)[0]

    def _compile(self, usual_steps: int) -> None:
        """Compiles before the first env step, so that a robot is never kept waiting. XLA needs a call for that."""
        agent, size = self._agent, self._minibatches_per_call(usual_steps)

        def call_once() -> None:
            seen = [leaf[:1] for leaf in agent.spaces.observation.flatten(agent.observation_sample.get())]
            actions, no = draw_actions(agent.spaces, seen, np.random.default_rng(0)), np.zeros(1, bool)
            scratch = Replay(agent.spaces, 1, state_size=agent.state_size)
            scratch.append(Transitions(seen, actions, [], np.zeros(1), seen, no, no, no, [], []), [0])
            with agent.engine.changing_nothing():
                agent.observe(seen)
            self._measure(scratch, size, keep=False)

        agent.engine.once((self, size), call_once)

    def _call(
        self, replay: Replay, draw: Draw, first: int, count: int, random: np.random.Generator, *, keep: bool
    ) -> tuple[dict[str, float], list[np.ndarray]]:
        """Returns the logs, and with priorities each row's error. `keep` saves observations to check exports on."""
        agent, algorithm, batches = self._agent, self._algorithm, self._feed.minibatches(replay, draw, random)
        if keep:
            agent.observation_sample.add([leaf[0] for leaf in agent.spaces.observation.flatten(batches.observations)])
        numbers = np.arange(first, first + len(draw.rows) + 1)
        targets_due = policy_is_due = numbers[1:] % algorithm.policy_period() == 0
        if algorithm.target_update_every:
            periods = (numbers / algorithm.updates_per_step + 1e-6) // algorithm.target_update_every
            targets_due = periods[1:] > periods[:-1]
        fields = vars(batches) | algorithm.extra_replay_fields(batches.rewards.shape, random)
        fields["policy_is_due"] = policy_is_due
        return agent.engine.run(self._update, fields, targets_due, np.array(count, "int32"))

    def _update(self, fields: dict[str, Any], targets_due: Tensor, count: Tensor) -> tuple[Any, ...]:
        """One compiled call. The arrays have one minibatch in each row."""
        agent, algorithm, action, batches = self._agent, self._algorithm, self._agent.spaces.action, Batch(**fields)
        always_due = algorithm.target_update_every is None and algorithm.policy_period() == 1

        def step(index: Tensor) -> Logs:
            batch, logs = self._rewarded(batches.take(index))
            samples = action.unflatten(agent.policy.head.to_samples(action.flatten(batch.actions)))
            learned = agent.train_step(batch.replace(actions=samples))
            for target in self._targets():
                target.follow(None if always_due else backend.take(targets_due, index, axis=0), algorithm.tau)
            return logs | learned if isinstance(learned, dict) else learned

        def errors(logs: Logs) -> Tensor:
            rows = batches.rewards.shape[1]
            if tuple(getattr(logs.get("td_error"), "shape", ()))[-1:] != (rows,):
                raise InputError(
                    f"prioritized=True needs each step's error, but {type(agent).__name__} does not log that. Let "
                    'compute_loss return it as "td_error", with the rows last, and take batch.weighted_mean.'
                )
            return ops.mean(ops.abs(ops.reshape(logs["td_error"], (-1, rows))), axis=0)

        logs, rows = agent.engine.repeat(step, count, targets_due.shape[0], per_row=errors if self.priorities else None)
        return (logs, rows) if self.priorities else (logs,)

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
        return batch.replace(rewards=ops.sum(steps.reward_weights * steps.rewards, axis=0)), logs

    def _targets(self) -> list[Target]:
        return [layer for layer in all_layers(self._agent) if isinstance(layer, Target)]

    def _note_added(self, transitions: Transitions) -> None:
        """Called with the steps that the user gives to `replay.add`."""
        agent = self._agent
        moments = agent.policy.encoder.moments(transitions.observations)
        agent.policy.encoder.update(list(map(ops.convert_to_tensor, moments)))
        agent.observation_sample.add(agent.spaces.observation.as_tensors(transitions.observations))

    def _warn_of_reward_size(self) -> None:
        """Warns once, as learning starts or at the first reward after that, if the rewards are far from 1 in size."""
        if self._checked_reward_size or not self.replay.has_rewards:
            return
        self._checked_reward_size, rewards = True, self.replay.columns["rewards"][: len(self.replay)]
        scale = self._algorithm.reward_scale
        sizes = abs(np.clip(rewards, -1, 1) if self._agent.clip_rewards else rewards)[rewards != 0]
        if len(sizes) and not _SMALLEST_REWARDS <= scale * (size := sizes.mean()) <= _LARGEST_REWARDS:
            warnings.warn(
                f"The rewards are about {size:.1g} in size, and reward_scale is {scale:g}. "
                f"{type(self._agent).__name__} learns little from rewards so far from 1. "
                f"Set reward_scale={1 / size:.1g}, unless rewards of another size are still to come.",
                stacklevel=1,
            )


def _always(batch: Batch) -> Callable[[Tensor], Batch]:
    return lambda _: batch


class _ReplayTrainer(EnvTrainer):
    """Without `steps_per_env`, an update takes one episode."""

    def __init__(
        self,
        learner: ReplayLearner,
        agent: Agent,
        source: Source,
        info_keys: Sequence[str],
        steps_per_env: int | None,
        warmup_steps: int,
    ) -> None:
        super().__init__(source, info_keys, steps_per_env or 1)
        self._learner, self._agent, self._warmup_steps = learner, agent, warmup_steps
        self._by_episode = steps_per_env is None

    def plan(self, steps: int) -> None:
        if 0 < steps < (missing := self._learner.warmup_left):
            warnings.warn(
                f"Nothing will be learned in these {steps:,} steps: the replay buffer needs {missing:,} more first. "
                "Train for longer, lower warmup_steps, or use replay.add.",
                stacklevel=1,
            )

    def restart(self) -> None:
        self._random = self._agent.update_generator()
        self.source.restart(self._random)
        self._learner.replay.cut_episodes()
        self._ahead = 0
        """Steps beyond those asked for so far. Envs that spend steps on resets do not make whole rows."""

    def update(self) -> dict[str, float]:
        learner = self._learner
        # A loaded agent is past its warm-up steps, and refills the empty buffer with its own policy.
        is_new = self._agent.env_steps < self._warmup_steps and learner.warmup_left > 0
        wanted = None if self._by_episode else max(1, self.steps_per_update - self._ahead)
        transitions, envs = self.source.rows(wanted, at_random=is_new)
        if self._by_episode:
            self.latest_steps = len(envs)
        self._ahead += len(envs) - self.latest_steps
        learner.replay.append(transitions, envs)
        usual_steps = _USUAL_EPISODE if self._by_episode else self.steps_per_update
        return learner.learn(transitions, len(envs), usual_steps, self._random)
