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
from tfrl.learners.minibatches import Minibatches, draw_minibatches, fresh_rows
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
        model, random, steps = self.model, self.model.new_generator(), length * source.size
        source.restart(random)
        returns = np.zeros(source.size, "float32")
        while True:
            parts = source.rollouts(length, may_lag=model.settings.may_lag)
            rollout = Transitions.joined([part.transitions for part in parts], axis=1)
            envs = np.concatenate([np.arange(source.size)[part.envs] for part in parts])
            older = [model.log_probs_under(part.weights, part.transitions) for part in parts if part.weights]
            model.note_steps(rollout)
            arrays = self._arrays(rollout, steps, returns[envs], random, np.hstack(older) if older else None)
            logs = model.advance(steps, functools.partial(self._learn, arrays, steps))
            returns[envs] = arrays.returns
            yield logs

    def learn_recorded(self, episodes: Episodes) -> Figures:
        """With fixed shapes, more steps than a rollout's are cut into equal parts. All are checked first."""
        model, settings, random = self.model, self.model.settings, self.model.new_generator()
        steps = transitions_of(episodes, model.env_spaces, needs_rewards=settings.needs_rewards)
        rows, room = len(steps.rewards), settings.rollout_steps if settings.has_fixed_shapes else None
        parts = np.array_split(np.arange(rows), math.ceil(rows / (room or rows)))
        rollouts = [self._recorded.rollout(steps.map(operator.itemgetter(part)), random, room) for part in parts]
        model.note_steps(episodes)
        logs = []
        for part, rollout in zip(parts, rollouts, strict=True):
            arrays = self._arrays(rollout, len(part), np.zeros(1, "float32"), random)
            count = len(part) + (len(episodes) - rows) * (part is parts[-1])  # Steps without an outcome count too.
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
        moments = model.moments(seen, shape[1])
        return RolloutArrays(fields, fresh_rows(steps), minibatches, returns, moments, limit.pop_trust())

    def _learn(self, arrays: RolloutArrays, rows: int) -> Figures:
        """Makes the update, and leaves the new running returns in `arrays.returns`."""
        logs, (returns,) = self.model.update(arrays)
        leaves = self.model.env_spaces.observation.flatten(arrays.fields["observations"])
        self.model.keep_observations([leaf.reshape(-1, *leaf.shape[2:])[:rows] for leaf in leaves])
        arrays.returns[:] = np.nan_to_num(returns, posinf=0, neginf=0)
        return logs
