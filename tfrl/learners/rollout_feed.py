"""From consecutive steps of the current policy to the inputs of one on-policy update."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tfrl.core import Spaces, Transitions
from tfrl.core.outliers import RewardLimit
from tfrl.learners.minibatches import Minibatches, draw_minibatches, fresh_rows
from tfrl.learners.outcomes import LearnedOutcomes

ExtraFields = Callable[[np.ndarray, int, np.random.Generator], dict[str, Any]]
"""From a rollout's terminations, and the number of its rows that count, to further fields of it."""


class RolloutInputs(NamedTuple):
    fields: dict[str, Any]
    """Those of a `Batch`, with the shape (steps, envs, ...)."""
    fresh: np.ndarray | None
    """With memory, which rows of the flattened rollout do not follow from the step before them."""
    minibatches: Minibatches
    observations: list[np.ndarray]
    """The leaves of the observations that count, one a row."""


class RolloutFeed(NamedTuple):
    """Without memory, `sequence_length` is 1."""

    spaces: Spaces
    outcomes: LearnedOutcomes
    reward_limit: RewardLimit
    extra_fields: ExtraFields
    batch_size: int | None
    sequence_length: int
    passes: int

    def inputs(
        self, steps: Transitions, rows: int, random: np.random.Generator, acted_log_probs: np.ndarray | None = None
    ) -> RolloutInputs:
        """Takes arrays of shape (steps, envs, ...), of whose steps the first `rows` are learned from."""
        space = self.spaces.observation
        observations = space.as_tensors(steps.observations)
        self.reward_limit.add(steps.rewards.ravel()[:rows], steps.terminations.ravel()[:rows], steps.rewards.shape[1])
        rewards = self.reward_limit.clip(steps.rewards)
        rewards, terminations = self.outcomes(rewards, steps.terminations, steps.lives_lost)
        fields = dict(
            observations=space.unflatten(observations),
            actions=self.spaces.action.unflatten(steps.samples),
            rewards=rewards.astype("float32"),
            next_observations=space.unflatten(space.as_tensors(steps.next_observations)),
            terminations=terminations,
            truncations=steps.truncations,
            state=next(iter(steps.states), None),
            next_state=next(iter(steps.next_states), None),
            acted_log_probs=acted_log_probs,
            **self.extra_fields(terminations, rows, random),
        )
        minibatches = draw_minibatches(
            rewards.shape, rows, size=self.batch_size, length=self.sequence_length, passes=self.passes, random=random
        )
        seen = [leaf.reshape(-1, *leaf.shape[2:])[:rows] for leaf in observations]
        return RolloutInputs(fields, fresh_rows(steps), minibatches, seen)
