"""On-policy learning: collect a rollout with the current policy, and make some passes over it in minibatches."""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tfrl.core import Transitions
from tfrl.core.noise import draw_fields
from tfrl.episodes import Episodes
from tfrl.episodes.transitions import transitions_of
from tfrl.learners.learner import Figures, LearnedOutcomes, Learner, Moments, Trainable, Training, pooled_logs
from tfrl.learners.recorded_rollouts import RecordedRollouts

if TYPE_CHECKING:
    from tfrl.envs.source import Source

DEFAULT_ROLLOUT = 2048
"""The env steps of a rollout, over all envs, where `rollout_steps` is None."""


class RolloutSettings(NamedTuple):
    """The settings of a `RolloutLearner`. Most are the agent's of the same name.

    Attributes:
        needs_own_samples: Whether to refuse recorded actions that the policy cannot have sampled.
        noise: Further fields of the rollout, as a nest of `NoiseField`.
        sequence_length: It is 1 without memory.
        may_lag: Whether workers may go on with a slightly older policy while the model learns.
        has_fixed_shapes: Whether every update must have `rollout_steps` steps, as in a trainable file.
    """

    outcomes: LearnedOutcomes
    batch_size: int | None
    passes: int
    rollout_steps: int | None
    needs_own_samples: bool
    noise: Any
    sequence_length: int = 1
    may_lag: bool = False
    needs_rewards: bool = True
    has_fixed_shapes: bool = False
    needs_costs: bool = False


class Minibatches(NamedTuple):
    """Which rows of a rollout each gradient step takes."""

    rows: np.ndarray
    """(minibatches, length, sequences): indices into the flattened rollout. The shape depends on its shape alone."""
    per_pass: np.ndarray
    """How many minibatches make one pass. Those beyond the last pass are padding."""


class RolloutArrays(NamedTuple):
    """The input of an on-policy update. Trainable files name their inputs by their places here.

    Attributes:
        fields: Those of a `Batch`, with the shape (steps, envs, ...).
        fresh: With memory, which rows of the flattened rollout do not follow from the step before them.
        returns: Each env's running return, by whose size the rewards are scaled. The update returns the new ones.
        trust: It is 0 if a reward that has passed is now known to be a glitch, and otherwise 1.
    """

    fields: dict[str, Any]
    fresh: np.ndarray | None
    minibatches: Minibatches
    returns: np.ndarray
    moments: Moments
    trust: np.ndarray


class RolloutLearner(Learner[RolloutSettings, RolloutArrays]):
    """Makes one update of each rollout.

    Args:
        more_fields: Takes a rollout's terminations and the number of its rows that count, and returns further fields.
    """

    def __init__(
        self,
        model: Trainable[RolloutSettings, RolloutArrays],
        more_fields: Callable[[np.ndarray, int, np.random.Generator], dict[str, Any]] = lambda *_: {},
    ) -> None:
        super().__init__(model)
        self._more_fields, self._recorded = more_fields, RecordedRollouts(model)

    def in_envs(self, source: "Source") -> Training:
        length = self.model.settings.rollout_steps or math.ceil(DEFAULT_ROLLOUT / source.size)
        return Training(lambda: self._updates(source, length), length * source.size, source)

    def _updates(self, source: "Source", length: int) -> Iterator[Figures]:
        random = self.model.new_generator()
        source.restart(random)
        returns = np.zeros(source.size, "float32")
        while True:
            yield self._collect_and_learn(source, length, returns, random)

    def _collect_and_learn(
        self, source: "Source", length: int, returns: np.ndarray, random: np.random.Generator
    ) -> Figures:
        """Learns from a new rollout, which is freed before the next one, and updates the envs' running `returns`."""
        model, steps = self.model, length * source.size
        parts = source.rollouts(length, may_lag=model.settings.may_lag)
        rollout = Transitions.joined([part.transitions for part in parts], axis=1)
        envs = np.concatenate([np.arange(source.size)[part.envs] for part in parts])
        older = [model.log_probs_under(part.weights, part.transitions) for part in parts if part.weights]
        model.note_steps(rollout)
        arrays = self._arrays(rollout, steps, returns[envs], random, np.hstack(older) if older else None)
        logs = model.advance(steps, functools.partial(source.during, functools.partial(self._learn, arrays, steps)))
        returns[envs] = arrays.returns
        return logs

    def learn_recorded(self, episodes: Episodes) -> Figures:
        """With fixed shapes, more steps than a rollout's are cut into equal parts. All are checked first."""
        model, settings, random = self.model, self.model.settings, self.model.new_generator()
        steps = transitions_of(
            episodes, model.env_spaces, needs_rewards=settings.needs_rewards, needs_costs=settings.needs_costs
        )
        rows = len(steps.rewards)
        room = settings.rollout_steps if settings.has_fixed_shapes else None
        parts = np.array_split(np.arange(rows), math.ceil(rows / (room or rows)))
        rollouts = [self._recorded.rollout(steps.map(operator.itemgetter(part)), random, room) for part in parts]
        model.note_steps(episodes)
        logs = []
        for part, rollout in zip(parts, rollouts, strict=True):
            arrays = self._arrays(rollout, len(part), np.zeros(1, "float32"), random)
            count = len(part)
            if part is parts[-1]:  # Steps without an outcome count too.
                count += len(episodes) - rows
            logs.append((model.advance(count, functools.partial(self._learn, arrays, len(part))), count))
        return pooled_logs(logs)

    def fixed_settings(self) -> RolloutSettings:
        settings = self.model.settings
        return settings._replace(rollout_steps=settings.rollout_steps or DEFAULT_ROLLOUT, has_fixed_shapes=True)

    def example_arrays(self, steps: Transitions, random: np.random.Generator) -> RolloutArrays:
        rows = np.arange(self.model.settings.rollout_steps or DEFAULT_ROLLOUT)[:, None] % len(steps.rewards)
        arrays = self._arrays(steps.map(operator.itemgetter(rows)), len(rows), np.zeros(1, "float32"), random)
        return arrays._replace(minibatches=arrays.minibatches._replace(per_pass=np.array(1, "int32")))

    def _arrays(
        self,
        steps: Transitions,
        rows: int,
        returns: np.ndarray,
        random: np.random.Generator,
        acted_log_probs: np.ndarray | None = None,
    ) -> RolloutArrays:
        """Takes a rollout of shape (steps, envs, ...), of whose steps the first `rows` are learned from."""
        model, settings, shape = self.model, self.model.settings, steps.rewards.shape
        space, limit = model.env_spaces.observation, model.reward_limit
        observations = space.as_tensors(steps.observations)
        limit.add(steps.rewards.ravel()[:rows], steps.terminations.ravel()[:rows], shape[1])
        rewards, terminations = settings.outcomes(limit.clip(steps.rewards), steps.terminations, steps.lives_lost)
        fields = dict(
            observations=space.unflatten(observations),
            actions=model.env_spaces.action.unflatten(steps.samples),
            rewards=rewards.astype("float32"),
            next_observations=space.unflatten(space.as_tensors(steps.next_observations)),
            terminations=terminations,
            truncations=steps.truncations,
            state=next(iter(steps.states), None),
            next_state=next(iter(steps.next_states), None),
            acted_log_probs=acted_log_probs,
            **({"costs": steps.costs[0].astype("float32")} if steps.costs else {}),
            **self._more_fields(terminations, rows, random),
            **draw_fields(settings.noise, shape, random),
        )
        minibatches = draw_minibatches(
            shape,
            rows,
            size=settings.batch_size,
            length=settings.sequence_length,
            passes=settings.passes,
            random=random,
        )
        seen = [leaf.reshape(-1, *leaf.shape[2:])[:rows] for leaf in observations]
        model.note_ids(seen)
        moments = model.moments(seen, shape[1])
        return RolloutArrays(fields, fresh_rows(steps), minibatches, returns, moments, limit.pop_trust())

    def _learn(self, arrays: RolloutArrays, rows: int) -> Figures:
        """Makes the update, and leaves the new running returns in `arrays.returns`."""
        logs, (returns,) = self.model.update(arrays)
        leaves = self.model.env_spaces.observation.flatten(arrays.fields["observations"])
        self.model.keep_observations([leaf.reshape(-1, *leaf.shape[2:])[:rows] for leaf in leaves])
        arrays.returns[:] = np.nan_to_num(returns, posinf=0, neginf=0)
        return logs


def draw_minibatches(
    shape: tuple[int, ...], rows: int, *, size: int | None, length: int, passes: int, random: np.random.Generator
) -> Minibatches:
    """Cuts the first `rows` steps of a rollout into sequences, and deals them out anew for each pass.

    The steps form a ring, one env after the other, which each pass starts cutting at a random place: so no pair of
    steps is always cut apart. A last sequence or minibatch is filled up from the first.

    Args:
        shape: The rollout's steps and envs.
        rows: How many of them count. The others are padding.
        size: Steps in a minibatch, rounded down to whole sequences, but at least one. None takes all.
        length: The most steps in a sequence: 1 without memory.
        passes: How many times each step is taken.
        random: The source of the order.
    """
    steps, room = shape[0], math.prod(shape)
    size = min(size or room, room)
    length = min(length, steps)
    ring = np.arange(room, dtype="int32").reshape(shape).T.ravel()[:rows]
    width = math.ceil(room / length) if size == room else max(1, size // length)
    count = math.ceil(rows / length)
    per_pass = math.ceil(count / width)
    dealt = []
    for _ in range(passes):
        start = random.integers(length) if 1 < length < steps else 0
        firsts = start + length * random.permutation(count)[np.arange(per_pass * width) % count]
        dealt.append(ring[(firsts.reshape(per_pass, 1, width) + np.arange(length)[:, None]) % rows])
    most = passes * math.ceil(math.ceil(room / length) / width)
    return Minibatches(np.concatenate(dealt)[np.arange(most) % (passes * per_pass)], np.array(per_pass, "int32"))


def fresh_rows(rollout: Transitions) -> np.ndarray | None:
    """With memory, marks the rows of the flattened rollout that do not follow from the step before them.

    That goes by the env's own episodes, since memory outlasts a lost life, as it does in play.
    """
    ends = rollout.terminations | rollout.truncations
    return np.concatenate([np.ones_like(ends[:1]), ends[:-1]]).ravel() if rollout.states else None
