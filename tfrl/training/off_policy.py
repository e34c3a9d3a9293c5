"""Agents that keep their steps in a replay buffer, and learn from random minibatches of it."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from keras import ops

from tfrl import backend
from tfrl.backend import Logs, Tensor
from tfrl.collection import Transitions
from tfrl.collection.source import Source
from tfrl.errors import InputError, whole_number
from tfrl.policies import Target
from tfrl.replay import Replay
from tfrl.replay.buffer import Jumps
from tfrl.spaces.drawing import draw_actions
from tfrl.training.agent import Agent
from tfrl.training.batch import Batch
from tfrl.training.learner import Learner
from tfrl.training.settings import Setting
from tfrl.training.updating import pooled

_KEEP_OBSERVATIONS_EVERY = 256
_SMALLEST_REWARDS, _LARGEST_REWARDS = 5e-3, 200
_EPISODE = "episode"
_USUAL_EPISODE = 64
"""Env steps whose minibatches go into one compiled call, where the number between updates is not known."""


def _as_period(value: Any, name: str) -> int | str:
    return _EPISODE if value == _EPISODE else whole_number(f'{name}, unless it is "{_EPISODE}",', value)


class OffPolicyAgent(Agent):
    """An algorithm adds its networks, a `Target` for each that must lag, and `compute_loss`.

    A minibatch has `observations`, `actions` as samples of `policy.distribution`, `next_observations` up to `n_step`
    steps later, the discounted sum of the `rewards` between them, and the `discounts` of the value that remains.
    Its one scalar, `policy_is_due`, says whether a policy that learns with a delay does so now.

    Attributes:
        replay: The buffer, with `add(episodes)`, `to_episodes()`, `clear()` and `len`. It is not saved.
    """

    activation = Agent.activation.with_default("relu")
    max_grad_norm = Agent.max_grad_norm.with_default(10.0)
    replay_size = Setting(100_000, "How many of the latest env steps are kept.", minimum=1)
    warmup_steps = Setting(1000, "Steps in the buffer before learning starts.", minimum=0, atari=20_000)
    update_every = Setting(
        64,
        'Env steps between updates, rounded up to a step of every env. "episode" learns between those of one env.',
        kind=_as_period,
        atari=4,
    )
    updates_per_step = Setting(0.25, "Gradient steps for each env step.", above=0)
    n_step = Setting(3, "How many rewards a target sums before it relies on a value.", minimum=1)
    target_update_every = Setting(
        250,
        "Env steps between moves of the target weights. None moves them with each step of the policy's.",
        minimum=1,
        optional=True,
        atari=8000,
    )
    tau = Setting(1.0, "The share of the way that the target weights move. 1 copies.", above=0, maximum=1)
    reward_scale = Setting(1.0, "Multiplies the rewards, for learning alone. They learn best near 1.", above=0)

    _has_judged_rewards = False

    def __init__(self, env: Any, *, name: str | None = None, policy: Any = None, **settings: Any) -> None:
        super().__init__(env, name=name, policy=policy, **settings)
        self.replay = Replay(self.spaces, self.replay_size, self._note_added)

    def _override(self, settings: Mapping[str, Any]) -> None:
        super()._override(settings)
        self.replay = Replay(self.spaces, self.replay_size, self._note_added)

    def _note_added(self, transitions: Transitions) -> None:
        """Called with the steps that the user gives to `replay.add`."""
        encoder = self.policy.encoder
        encoder.update(list(map(ops.convert_to_tensor, encoder.moments(transitions.observations))))
        self._observations.add(self.spaces.observation.as_tensors(transitions.observations))

    def _outcomes(self, rewards: np.ndarray, terminations: np.ndarray, lives_lost: np.ndarray) -> tuple[Any, Any]:
        rewards, terminations = super()._outcomes(rewards, terminations, lives_lost)
        return self.reward_scale * rewards, terminations

    def _judge_rewards(self) -> None:
        """Warns once, as learning starts or at the first reward after that, if the rewards are far from 1 in size."""
        self._has_judged_rewards, rewards = True, self.replay._rewards()
        sizes = abs(np.clip(rewards, -1, 1) if self.clip_rewards else rewards)[rewards != 0]
        if len(sizes) and not _SMALLEST_REWARDS <= self.reward_scale * (size := sizes.mean()) <= _LARGEST_REWARDS:
            warnings.warn(
                f"The rewards are about {size:.1g} in size, and reward_scale is {self.reward_scale:g}. "
                f"{type(self).__name__} learns little from rewards so far from 1. Set reward_scale={1 / size:.1g}.",
                stacklevel=1,
            )

    @property
    def _warmup_left(self) -> int:
        return max(0, min(self.warmup_steps, self.replay_size) - len(self.replay))

    @property
    def _policy_period(self) -> int:
        """The gradient steps for each that changes the policy."""
        return 1

    def _default_num_envs(self) -> int:
        return 1 if self.update_every == _EPISODE else super()._default_num_envs()

    def _learner(self, source: Source, info_keys: Sequence[str]) -> Learner:
        self.replay._check_fits()
        return _OffPolicyLearner(self, source, info_keys)

    def _learn_from_caller(self, transitions: Transitions, steps: int) -> dict[str, float]:
        self.replay._add_from_caller(transitions)
        return self._digest(transitions, steps, _USUAL_EPISODE, self._generator())

    def _calls(self, usual_steps: int) -> tuple[int, dict[str, float]]:
        """Returns how many minibatches a call has room for, and the logs of the latest update with such calls."""
        wanted = math.ceil(usual_steps * self.updates_per_step)
        return self._updates.get(("calls", wanted), lambda: (self._call_size(wanted), {}))

    def _compile_ahead(self, usual_steps: int) -> None:
        """Runs an update on made-up steps, and takes it back."""
        size, last_logs = self._calls(usual_steps)
        if last_logs:
            return
        shape, random = (size, self.batch_size), np.random.default_rng(0)
        kept = self.spaces.observation.flatten(self._observations.get())
        observations, zeros = [leaf[np.zeros(shape, int)] for leaf in kept], np.zeros(shape, "float32")
        actions = [leaf[np.zeros(shape, int)] for leaf in draw_actions(self.spaces, kept, random)]
        with self._rewinding():
            self._observe(kept)
            self._learn_from(Jumps(observations, actions, zeros, zeros, observations), 0, 1, random)

    def _digest(
        self, added: Transitions, steps: int, usual_steps: int, random: np.random.Generator
    ) -> dict[str, float]:
        """Learns as much as `steps` more env steps allow, from a buffer that holds them already."""
        self._observe(added.observations)
        size, last_logs = self._calls(usual_steps)
        if not self.env_steps:  # The user may have set the weights since the targets were made.
            for target in self._targets():
                target.copy()
        # Gradient steps are numbered over the agent's lifetime, so that fractions of one carry over.
        first, stop = (
            math.floor(count * self.updates_per_step + 1e-9) for count in (self.env_steps, self.env_steps + steps)
        )
        if first < stop and not self._warmup_left:
            if not self._has_judged_rewards and self.replay._has_rewards:
                self._judge_rewards()
            keep = self.env_steps % _KEEP_OBSERVATIONS_EVERY < steps or not last_logs
            calls = [(start, min(size, stop - start)) for start in range(first, stop, size)]
            logs = [
                self._learn_once(start, count, size, random, keep=keep and start == first) for start, count in calls
            ]
            last_logs.update(pooled(logs, [count for _, count in calls]))
        elif not last_logs:  # A trial gives callbacks every key from the start.
            with self._rewinding():
                last_logs.update(self._learn_once(first, 1, size, np.random.default_rng(0), keep=True))
        self._set_env_steps(self.env_steps + steps)
        return self._review(dict(last_logs))

    def _learn_once(
        self, first: int, count: int, size: int, random: np.random.Generator, *, keep: bool
    ) -> dict[str, float]:
        """Takes `count` gradient steps from number `first` on, in a call that has room for `size`."""
        rows = random.integers(len(self.replay), size=(size, self.batch_size))
        jumps = self.replay._sample(rows, n_step=self.n_step, gamma=self.gamma, outcomes=self._outcomes)
        if keep:
            self._observations.add([leaf[0] for leaf in jumps.observations])
        return self._learn_from(jumps, first, count, random)

    def _learn_from(self, jumps: Jumps, first: int, count: int, random: np.random.Generator) -> dict[str, float]:
        numbers = np.arange(first, first + len(jumps.rewards) + 1)
        fields = {
            "policy_is_due": numbers[1:] % self._policy_period == 0,
            **self._more_fields(jumps.rewards.shape, random),
        }
        targets_due = fields["policy_is_due"]
        if self.target_update_every:
            periods = (numbers / self.updates_per_step + 1e-6) // self.target_update_every
            targets_due = periods[1:] > periods[:-1]
        return self._run_update(self._learn, jumps, fields, targets_due, np.array(count, "int32"))[0]

    def _more_fields(self, shape: tuple[int, ...], random: np.random.Generator) -> dict[str, Any]:
        """Returns arrays from the host to add to so many minibatches of so many steps."""
        return {}

    def _learn(self, jumps: Jumps, fields: dict[str, Any], targets_due: Tensor, count: Tensor) -> tuple[Logs]:
        """One compiled call. The arrays have one minibatch in each row."""
        observations = self.spaces.observation.unflatten
        batches = Batch(**jumps._asdict(), **fields).replace(
            observations=observations(jumps.observations), next_observations=observations(jumps.next_observations)
        )
        always_due = self.target_update_every is None and self._policy_period == 1

        def step(index: Tensor) -> Logs:
            batch = batches.take(index)
            samples = self.spaces.action.unflatten(self.policy.head.to_samples(batch.actions))
            logs = self.train_step(batch.replace(actions=samples))
            for target in self._targets():
                target.follow(None if always_due else backend.take(targets_due, index, axis=0), self.tau)
            return logs

        return (self._repeat(step, count, targets_due.shape[0]),)

    def _review(self, logs: dict[str, float]) -> dict[str, float]:
        """Sees an update's logs as plain numbers, and may add to them."""
        return logs

    def _targets(self) -> list[Target]:
        return [layer for layer in self._flatten_layers() if isinstance(layer, Target)]


class _OffPolicyLearner(Learner):
    def __init__(self, agent: OffPolicyAgent, source: Source, info_keys: Sequence[str]) -> None:
        self._by_episode = agent.update_every == _EPISODE
        if self._by_episode and (source.size > 1 or source.origin is None):
            raise InputError(
                f'update_every="{_EPISODE}" is for one env, but there are {source.size}. '
                "Give one, without workers, or a number of steps."
            )
        super().__init__(
            agent, source, info_keys, 1 if self._by_episode else math.ceil(agent.update_every / source.size)
        )
        self._usual_steps = _USUAL_EPISODE if self._by_episode else self.steps_per_update
        agent._compile_ahead(self._usual_steps)

    def expect(self, steps: int) -> None:
        if 0 < steps < (missing := self._agent._warmup_left):
            message = (
                f"Nothing will be learned in these {steps:,} steps: the replay buffer needs {missing:,} more first."
            )
            warnings.warn(f"{message} Train for longer, lower warmup_steps, or use replay.add.", stacklevel=1)

    def restart(self) -> None:
        super().restart()
        self._agent.replay._cut_episodes()
        self._ahead = 0
        """Steps beyond those asked for so far. Envs that spend steps on resets do not make whole rows."""

    def update(self) -> dict[str, float]:
        agent = self._agent
        # An agent that has lived longer than that has been loaded, and refills the buffer with its own policy.
        is_new = agent.env_steps < agent.warmup_steps and agent._warmup_left
        wanted = None if self._by_episode else max(1, self.steps_per_update - self._ahead)
        transitions, sources = self._source.rows(wanted, at_random=bool(is_new))
        if self._by_episode:
            self.steps_of_update = len(sources)
        self._ahead += len(sources) - self.steps_of_update
        agent.replay._add(transitions, sources)
        return agent._digest(transitions, len(sources), self._usual_steps, self._random)
