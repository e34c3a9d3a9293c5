"""The host's half of each family's update. The feeds are those of Keras's `fit`, and the maths is in the file."""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from tfrl.core import Spaces, Transitions
from tfrl.core.noise import NoiseShape, draw_fields
from tfrl.core.outliers import RewardLimit, moments
from tfrl.episodes import Episodes
from tfrl.episodes.transitions import transitions_of
from tfrl.learners.dataset_feed import DatasetFeed
from tfrl.learners.demonstrations import Demonstrations
from tfrl.learners.minibatches import pooled_logs
from tfrl.learners.outcomes import LearnedOutcomes
from tfrl.learners.recorded_rollouts import RecordedRollouts
from tfrl.learners.replay_feed import Cadence, ReplayFeed, new_observations
from tfrl.learners.rollout_feed import RolloutFeed
from tfrl.replay import Replay
from tfrl.replay.samplers import UniformSampler
from tfrl.runtime.learning.plan import Plan
from tfrl.runtime.learning.progress import Progress

MOST_REPLAY_STEPS = 50_000
_TRIAL_MINIBATCHES = 2
Random: TypeAlias = np.random.Generator
Lesson: TypeAlias = tuple[int, Callable[[int], dict[str, float]]]
"""So many env steps, and what learns from them. That takes the lifetime count before them, and returns the logs."""


class Learner:
    """Makes lessons, which the actor keeps or discards one by one. `graph` may be None for `trial_inputs`."""

    def __init__(self, graph: Any, plan: Plan, spaces: Spaces, noise: NoiseShape) -> None:
        self.graph, self.plan, self.settings, self.spaces, self.noise = graph, plan, plan.settings, spaces, noise
        self.forget()

    def forget(self) -> None:
        """Drops what it keeps from earlier steps."""
        self.reward_limit, self.progress = RewardLimit(self.plan.reward_limit), Progress()

    def recorded(self, episodes: Episodes, random: Random) -> Iterator[Lesson]:
        raise NotImplementedError

    def trial_inputs(self, steps: Transitions, random: Random) -> tuple[Any, ...]:
        """Returns the arguments of a short update on some rows, which have their `samples`."""
        raise NotImplementedError

    def moments(self, observations: list[np.ndarray]) -> list[list[np.ndarray]]:
        known = self.graph.statistics() if self.graph and self.plan.normalized else None
        return [moments(self.spaces.observation, observations, leaves, known) for leaves in self.plan.normalized]


class EnvLearner(Learner):
    def collected(self, source: Any, env_steps: int, random: Random) -> Lesson:
        """Takes the steps for one update from a `Source` with one env."""
        raise NotImplementedError

    def restart(self) -> None:
        """Called when the next step begins a new episode."""
        self.progress.restart()

    def note_returns(self, steps: Transitions | Episodes) -> None:
        self.progress.add(
            *(np.asarray(each).ravel() for each in (steps.rewards, steps.terminations, steps.truncations))
        )


class RolloutLearner(EnvLearner):
    def forget(self) -> None:
        super().forget()
        settings = self.settings
        self._length = settings["rollout_steps"]
        self._recorded = RecordedRollouts(self.graph, self.spaces, self.noise, checks=settings["needs_own_samples"])
        self._feed = RolloutFeed(
            self.spaces,
            LearnedOutcomes(**settings["outcomes"]),
            self.reward_limit,
            lambda terminations, _, random: draw_fields(self.plan.noise or {}, terminations.shape, random),
            settings["batch_size"],
            1,
            settings["passes"],
        )
        self.restart()

    def restart(self) -> None:
        super().restart()
        self._returns = np.zeros(1, "float32")

    def collected(self, source: Any, env_steps: int, random: Random) -> Lesson:
        rollout = source.rollouts(self._length, may_lag=False)[0].transitions
        self.note_returns(rollout)
        return self._length, lambda _: self._learn(rollout, self._length, random)

    def recorded(self, episodes: Episodes, random: Random) -> Iterator[Lesson]:
        """The file has room for one rollout, so more steps are cut into equal parts. All are prepared first."""
        steps = transitions_of(episodes, self.spaces)
        parts = np.array_split(np.arange(rows := len(steps.rewards)), math.ceil(rows / self._length))
        rollouts = [
            self._recorded.rollout(steps.map(operator.itemgetter(part)), random, self._length) for part in parts
        ]
        self.note_returns(episodes)
        for part, rollout in zip(parts, rollouts, strict=True):
            self._returns = np.zeros(1, "float32")
            count = len(part) + (len(episodes) - rows) * (part is parts[-1])
            yield count, lambda _, rollout=rollout, part=part: self._learn(rollout, len(part), random)  # type: ignore[misc]

    def trial_inputs(self, steps: Transitions, random: Random) -> tuple[Any, ...]:
        rows = np.arange(self._length)[:, None] % len(steps.rewards)
        fields, fresh, minibatches, *rest = self._inputs(steps.map(operator.itemgetter(rows)), self._length, random)
        return fields, fresh, minibatches._replace(per_pass=np.array(1, "int32")), *rest

    def _inputs(self, rollout: Transitions, rows: int, random: Random) -> tuple[Any, ...]:
        fields, fresh, minibatches, seen = self._feed.inputs(rollout, rows, random)
        return fields, fresh, minibatches, self._returns, self.moments(seen), self.reward_limit.pop_trust()

    def _learn(self, rollout: Transitions, rows: int, random: Random) -> dict[str, float]:
        logs, (self._returns,) = self.graph.update(*self._inputs(rollout, rows, random))
        return logs


class _SmallReplay(Replay):
    def check_fits(self, first: Transitions | None = None) -> None:
        """Measuring the free memory would need another package."""


class ReplayLearner(EnvLearner):
    def forget(self) -> None:
        super().forget()
        settings = self.settings
        capacity = min(settings["replay_size"], MOST_REPLAY_STEPS)
        self._replay = _SmallReplay(self.spaces, capacity, reward_limit=self.reward_limit)
        self._warmup = min(settings["warmup_steps"], self._replay.capacity)
        self._cadence, outcomes = Cadence(**settings["cadence"]), LearnedOutcomes(**settings["outcomes"])
        shape = settings["batch_size"], settings["n_step"], settings["gamma"]
        self._feed = ReplayFeed(outcomes, *shape, None, False, settings["includes_successors"])

    def restart(self) -> None:
        super().restart()
        self._replay.cut_episodes()

    def collected(self, source: Any, env_steps: int, random: Random) -> Lesson:
        """A trained or given policy fills the empty buffer itself, so a machine gets no random actions."""
        warms_up = env_steps < self.settings["warmup_steps"] and len(self._replay) < self._warmup
        at_random = warms_up and self.settings.get("warms_up_at_random", True)
        steps, envs = source.rows(self.settings["update_every"], at_random=at_random)
        self._replay.append(steps, envs)
        self.note_returns(steps)
        return len(envs), lambda before: self._learn(steps, before, len(envs), random)

    def recorded(self, episodes: Episodes, random: Random) -> Iterator[Lesson]:
        self._replay.append_recorded(steps := transitions_of(episodes, self.spaces))
        self.note_returns(episodes)
        yield len(episodes), lambda before: self._learn(steps, before, len(episodes), random)

    def trial_inputs(self, steps: Transitions, random: Random) -> tuple[Any, ...]:
        """Its last gradient step is one on which the policy learns and the target weights move."""
        self._replay.append_recorded(steps)
        fields, due, count, trust = self._inputs(0, min(_TRIAL_MINIBATCHES, self.settings["minibatches"]), random)
        last = np.arange(len(due)) == count - 1
        return fields | {"policy_is_due": last}, last, count, trust

    def _inputs(self, first: int, count: int, random: Random) -> tuple[Any, ...]:
        shape = self.settings["minibatches"], self._feed.batch_size
        batches = self._feed.minibatches(self._replay, UniformSampler(self._replay).draw(shape, random, 1), random)
        policy_is_due, targets_due = self._cadence.due(first, shape[0])
        fields = vars(batches) | draw_fields(self.plan.noise or {}, shape, random) | {"policy_is_due": policy_is_due}
        return fields, targets_due, np.array(count, "int32"), self.reward_limit.pop_trust()

    def _learn(self, added: Transitions, env_steps: int, steps: int, random: Random) -> dict[str, float]:
        if observations := new_observations(self._replay, added.observations, env_steps):
            self.graph.observe(self.moments(observations))
        calls = self._cadence.calls(env_steps, steps, self.settings["minibatches"])
        if not calls or len(self._replay) < self._warmup:
            return {}
        logs = [self.graph.update(*self._inputs(*call, random))[0] for call in calls]
        return pooled_logs(logs, [count for _, count in calls])


class DatasetLearner(Learner):
    def recorded(self, episodes: Episodes, random: Random) -> Iterator[Lesson]:
        data = Demonstrations(episodes, self.spaces)
        yield len(data), lambda _: self._learn(data, random)

    def trial_inputs(self, steps: Transitions, random: Random) -> tuple[Any, ...]:
        observations, actions = (
            self.spaces.observation.unflatten(steps.observations),
            self.spaces.action.unflatten(steps.actions),
        )
        data = Demonstrations(Episodes(observations, actions, spaces=self.spaces), self.spaces)
        return next(self._pass(data, random))

    def _pass(self, data: Demonstrations, random: Random) -> Iterator[Any]:
        return DatasetFeed(self.spaces, self.settings["batch_size"], 1).one_pass(
            data, self.settings["minibatches"], random
        )

    def _learn(self, data: Demonstrations, random: Random) -> dict[str, float]:
        self.graph.observe(self.moments(data.observations))
        found = [(self.graph.update(*each)[0], int(each.minibatches.per_pass)) for each in self._pass(data, random)]
        return pooled_logs([logs for logs, _ in found], [count for _, count in found])


FAMILIES: dict[str, type[Learner]] = {
    "rollouts": RolloutLearner,
    "replay": ReplayLearner,
    "demonstrations": DatasetLearner,
}
