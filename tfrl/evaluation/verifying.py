"""Replaying recorded observations, to show that an actor does what another did."""

import dataclasses
import numbers
import os
from typing import Any, NamedTuple

import numpy as np

from tfrl.episodes import Episodes
from tfrl.episodes.episodes import as_episodes, checked_leaves
from tfrl.errors import InputError
from tfrl.evaluation.agreement import MIN_AGREEMENT, TOLERANCE, compare
from tfrl.evaluation.playing import Controller, as_batch, spaces_of_actor
from tfrl.runtime import Actor
from tfrl.spaces import Nest, Spaces

BATCH_SIZE = 64
SHOWN_DIFFERENCES = 10


class Difference(NamedTuple):
    """A step, counted from the first of all episodes, with the actor's action and the expected one."""

    step: int
    found: Nest
    expected: Nest


@dataclasses.dataclass(frozen=True)
class Report:
    """What `tfrl.verify` found. It is true if it passed, and prints as a summary.

    Attributes:
        passed: Whether `agreement` is at least `min_agreement`.
        agreement: The share of steps on which the whole action agrees.
        max_error: The largest error of any element, as a share of its range. Another choice counts as 1.
        steps: How many steps were compared.
        differing_steps: All the steps that do not agree.
        first_differences: The first ten of them, with both actions.
    """

    passed: bool
    agreement: float
    min_agreement: float
    max_error: float
    steps: int
    differing_steps: list[int] = dataclasses.field(repr=False)
    first_differences: list[Difference]

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        summary = (
            f"{'Passed' if self.passed else 'Failed'}: {self.steps - len(self.differing_steps):,} of {self.steps:,} "
            f"steps agree ({self.agreement:.2%}, and {self.min_agreement:.2%} must). "
            f"The largest error is {self.max_error:.3g} of the action's range."
        )
        lines = (f"  step {step}: {found}, expected {expected}" for step, found, expected in self.first_differences)
        return "\n".join([summary, *lines])


def verify(
    actor: Actor | Controller,
    episodes: Episodes | str | os.PathLike[str],
    *,
    reference: Actor | Controller | None = None,
    tolerance: float = TOLERANCE,
    min_agreement: float = MIN_AGREEMENT,
) -> Report:
    """Gives an actor the recorded observations in order, and compares its greedy actions with the recorded ones.

    Args:
        actor: An agent, an actor from `tfrl.runtime.load`, or any object with `act(observation)` and `reset()`.
        episodes: A `tfrl.Episodes`, or the path of one.
        reference: An actor whose greedy actions to expect instead. A recording of sampled actions needs one.
        tolerance: How far an element of a Box may be off, as a share of its range, or of its size without bounds.
        min_agreement: The share of steps that must agree for the report to have `passed`.
    """
    for name, share in {"tolerance": tolerance, "min_agreement": min_agreement}.items():
        if not isinstance(share, numbers.Real) or not 0 <= float(share) <= 1:
            raise InputError(f"{name} is {share!r}, but must be a share from 0 to 1, such as 0.01 for 1%.")
    episodes = as_episodes(episodes)
    spaces = _shared_spaces(actor, reference, episodes)
    space, observations = spaces.action, checked_leaves(spaces.observation, episodes.observations)
    if reference is None:
        expected = checked_leaves(space, episodes.actions)
    else:
        expected = _replayed(reference, spaces, observations, episodes.lengths)
    found = _replayed(actor, spaces, observations, episodes.lengths)
    same, errors = compare(space, found, expected, tolerance)
    differing = np.flatnonzero(~same.all(axis=1)).tolist()
    agreement = (len(episodes) - len(differing)) / len(episodes)

    def plain(leaves: list[np.ndarray], step: int) -> Nest:
        return space.unflatten(leaf[step].tolist() for leaf in leaves)

    first = [Difference(step, plain(found, step), plain(expected, step)) for step in differing[:SHOWN_DIFFERENCES]]
    passed = bool(agreement >= min_agreement)
    return Report(passed, agreement, min_agreement, float(errors.max()), len(episodes), differing, first)


def _shared_spaces(actor: Any, reference: Any, episodes: Episodes) -> Spaces:
    own = spaces_of_actor(actor)
    other = None if reference is None else spaces_of_actor(reference, "reference")
    if own and other and own != other:
        raise InputError(f"The actor has {own}, but the reference has {other}. Compare policies for the same env.")
    if (spaces := own or other or episodes.spaces) is None:
        raise InputError("Neither a controller nor these episodes know their spaces. Make the Episodes with spaces=.")
    return spaces


def _replayed(
    actor: Actor | Controller, spaces: Spaces, observations: list[np.ndarray], lengths: np.ndarray
) -> list[np.ndarray]:
    """Returns the leaves of the greedy action at every step."""
    space, steps = spaces.observation, int(lengths.sum())
    if isinstance(actor, Actor):
        batches = ([leaf[start : start + BATCH_SIZE] for leaf in observations] for start in range(0, steps, BATCH_SIZE))
        actions = [spaces.action.flatten(actor.act_batch(space.unflatten(batch))[0]) for batch in batches]
    else:
        starts, actions = set((np.cumsum(lengths) - lengths).tolist()), []
        for step, observation in enumerate(space.rows([leaf.copy() for leaf in observations])):
            if step in starts:
                actor.reset()
            actions.append(as_batch(spaces.action, actor.act(observation)))
    return list(map(np.concatenate, zip(*actions, strict=True)))
