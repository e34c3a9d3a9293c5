"""Replays recorded observations, to show that an actor does what another did."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.core import InputError, Leaf, Nest, Space, Spaces, real_number
from tfrl.episodes import Episodes
from tfrl.episodes.checking import checked_leaves, shaped_leaves
from tfrl.episodes.episodes import EpisodeSource, as_episodes
from tfrl.episodes.loading import is_table
from tfrl.evaluation.actors import Controller, replay, replay_controller, spaces_of_actor
from tfrl.runtime import Actor
from tfrl.runtime.exported import ExportedActor

TOLERANCE = 1e-4
"""How far a continuous action may move, as a share of its range, or of its size where it has no bounds."""
TOLERANCES = {None: TOLERANCE, "float16": 1e-2, "dynamic": 0.1, "int8": 0.1, "full_int8": 0.1}
"""The same for each kind of quantisation."""
MIN_AGREEMENT = 0.99
"""The share of observations on which actions must agree. Rounding decides near-ties, so not all."""


class Comparison(NamedTuple):
    """Arrays of shape (rows, the action's elements)."""

    same: np.ndarray
    errors: np.ndarray
    """In the units of `TOLERANCE`. Another choice is an error of 1."""


def compare(space: Space, found: Sequence[np.ndarray], wanted: Sequence[np.ndarray], tolerance: float) -> Comparison:
    """Compares the leaves of two batches of actions."""
    same, errors = [], []
    for leaf, ours, theirs in zip(space.leaves, found, wanted, strict=True):
        distance = abs(ours.astype("float64") - theirs.astype("float64"))
        error = distance / _size(leaf, theirs) if leaf.kind == "Box" else 1.0 * (distance != 0)
        same.append((distance <= allowed_distance(leaf, theirs, tolerance)).reshape(len(ours), -1))
        errors.append(np.nan_to_num(error, nan=1, posinf=1).reshape(len(ours), -1))
    return Comparison(np.hstack(same), np.hstack(errors))


def allowed_distance(leaf: Leaf, wanted: np.ndarray, tolerance: float) -> np.ndarray:
    """Returns how far each element of a batch of actions may be off."""
    wanted = wanted.astype("float64")
    if leaf.kind != "Box":
        return np.zeros_like(wanted)
    size = _size(leaf, wanted)
    # The last digit may round either way, which matters in a narrow dtype, far from zero, or among many integers.
    digit = abs(wanted) * np.finfo("float16" if leaf.dtype == "float16" else "float32").eps
    if leaf.dtype.kind != "f":
        digit = np.maximum(digit, size > 100)
    return tolerance * size + digit


def _size(leaf: Leaf, wanted: np.ndarray) -> np.ndarray:
    low, high = (np.where(leaf.bounded, bound, 0).astype("float64") for bound in (leaf.low, leaf.high))
    return np.where(low < high, high - low, np.maximum(abs(wanted.astype("float64")), 1))


SHOWN_DIFFERENCES = 10
_ADVICE = "Actions that a quantised file took need a wider tolerance, 0.1 for 8 bits. Sampled actions need a reference."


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
        tolerance: The largest that agrees.
        steps: How many steps were compared.
        differing_steps: All the steps that do not agree.
        first_differences: The first ten of them, with both actions.
    """

    passed: bool
    agreement: float
    min_agreement: float
    max_error: float
    tolerance: float
    steps: int
    differing_steps: list[int] = dataclasses.field(repr=False)
    first_differences: list[Difference]

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        summary = (
            f"{'Passed' if self.passed else 'Failed'}: {self.steps - len(self.differing_steps):,} of {self.steps:,} "
            f"steps agree ({self.agreement:.2%}, and {self.min_agreement:.2%} must). "
            f"The largest error is {self.max_error:.3g} of the action's range, and {self.tolerance:g} agrees."
        )
        lines = (f"  step {step}: {found}, expected {expected}" for step, found, expected in self.first_differences)
        return "\n".join([summary, *lines, *[_ADVICE] * (not self.passed)])


def verify(
    actor: Actor | Controller,
    episodes: EpisodeSource,
    *,
    reference: Actor | Controller | None = None,
    tolerance: float | None = None,
    min_agreement: float = MIN_AGREEMENT,
) -> Report:
    """Gives an actor the recorded observations in order, and compares its greedy actions with the recorded ones.

    Args:
        actor: An agent, an actor from `tfrl.runtime.load`, or any object with `act(observation)` and `reset()`.
        episodes: A `tfrl.Episodes`, or the path of one. A table is read with the actor's spaces.
        reference: An actor whose greedy actions to expect instead. A recording of sampled actions needs one.
        tolerance: How far an element of a Box may be off, as a share of its range, or of its size without bounds.
            By default it follows the file's quantisation: 1e-4 without any, 0.01 for float16, and 0.1 for 8 bits.
        min_agreement: The share of steps that must agree for the report to have `passed`.
    """
    if tolerance is None:
        tolerance = max(_tolerance_of(actor), _tolerance_of(reference))
    tolerance, min_agreement = real_number("tolerance", tolerance, 1), real_number("min_agreement", min_agreement, 1)
    episodes = episodes_for(actor, reference, episodes, {})
    if (spaces := _shared_spaces(actor, reference) or episodes.spaces) is None:
        raise InputError("Neither a controller nor these episodes know their spaces. Make the Episodes with spaces=.")
    space, observations = spaces.action, checked_leaves(spaces.observation, episodes.observations)
    if reference is None:
        expected = shaped_leaves(space, episodes.actions)  # A device's nonsense is a difference, not bad input.
    else:
        expected = _replayed(reference, spaces, observations, episodes.ends)
    found = _replayed(actor, spaces, observations, episodes.ends)
    same, errors = compare(space, found, expected, tolerance)
    differing = np.flatnonzero(~same.all(axis=1)).tolist()
    agreement = (len(episodes) - len(differing)) / len(episodes)

    def plain(leaves: list[np.ndarray], step: int) -> Nest:
        return space.unflatten(leaf[step].tolist() for leaf in leaves)

    first = [Difference(step, plain(found, step), plain(expected, step)) for step in differing[:SHOWN_DIFFERENCES]]
    passed = bool(agreement >= min_agreement)
    return Report(passed, agreement, min_agreement, float(errors.max()), tolerance, len(episodes), differing, first)


def episodes_for(actor: Any, reference: Any, source: EpisodeSource, options: dict[str, Any]) -> Episodes:
    """Reads a table with the actors' spaces and words. `options` are a table's keywords of `Episodes.load`."""
    spaces = _shared_spaces(actor, reference)
    if is_table(source):  # A device's nonsense is a difference, not bad input.
        return Episodes.read(source, spaces, options, check_actions=False)
    return as_episodes(as_episodes(source), spaces)  # Other files are read as they are, and only their words numbered.


def _tolerance_of(actor: Any) -> float:
    return TOLERANCES.get(actor.description.quantization if isinstance(actor, ExportedActor) else None, TOLERANCE)


def _shared_spaces(actor: Any, reference: Any) -> Spaces | None:
    own = spaces_of_actor(actor)
    other = None if reference is None else spaces_of_actor(reference, "reference")
    if own and other and own != other:
        raise InputError(f"The actor has {own}, but the reference has {other}. Compare policies for the same env.")
    return own or other


def _replayed(
    actor: Actor | Controller, spaces: Spaces, observations: list[np.ndarray], ends: np.ndarray
) -> list[np.ndarray]:
    """Returns the leaves of the greedy action at every step."""
    if isinstance(actor, Actor):
        own = actor.spaces  # Equal to `spaces`, but the keys may be in another order.
        actions = replay(actor, spaces.observation.converted(observations, own.observation), ends).actions
        return own.action.converted(actions, spaces.action)
    return replay_controller(actor, spaces, observations, ends)[0]
