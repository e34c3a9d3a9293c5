"""Asks an actor, or a user's own controller, what it would do on recorded observations."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np

from tfrl.core import InputError, Nest, Space, Spaces
from tfrl.core.leaf import cast_exactly
from tfrl.runtime import Actor


class Controller(Protocol):
    """A user's own way to play one episode at a time.

    One that acts at random may also have `probability(observation, action)`, which is called after `act`. It returns
    the probability, or for a Box the density, with which that `act` would have chosen the action.
    """

    def act(self, observation: Nest, /) -> Nest: ...

    def reset(self) -> None: ...


def spaces_of_actor(actor: object, name: str = "actor") -> Spaces | None:
    """Returns None for a controller, and refuses what cannot act."""
    if not (hasattr(actor, "act") and hasattr(actor, "reset")):
        raise InputError(
            f"{name} is {actor!r}, but must have `act` and `reset`. Open a file with tfrl.load or tfrl.runtime.load."
        )
    return actor.spaces if isinstance(actor, Actor) else None


def as_batch(space: Space, action: Nest) -> list[np.ndarray]:
    """Returns the leaves of a controller's action, with one row."""
    parts = zip(space.leaves, space.labels, space.flatten(action), strict=True)
    batch = []
    for leaf, label, part in parts:
        try:
            batch.append(cast_exactly(np.array(part), leaf.dtype).reshape(1, *leaf.shape))
        except (TypeError, ValueError) as error:
            raise InputError(f"The controller's {label} is {part!r}, which does not fit {leaf}.") from error
    return batch


BATCH_SIZE = 64


class Replayed(NamedTuple):
    """Lists of leaves, with one row a step. Without memory there are no states."""

    actions: list[np.ndarray]
    states: list[np.ndarray]
    next_states: list[np.ndarray]


def replay(actor: Actor, observations: list[np.ndarray], ends: np.ndarray, state: np.ndarray | None = None) -> Replayed:
    """Returns the greedy action at every step. Episodes run side by side, the first from any `state`."""
    spaces, steps = actor.spaces, len(ends)
    ends = ends | (not actor.state_size)  # Without memory, each step is as good as an episode of its own.
    firsts = np.flatnonzero(np.append(True, ends[:-1]))
    actions = [np.empty((steps, *leaf.shape), leaf.dtype) for leaf in spaces.action.leaves]
    states, next_states = np.zeros((2, steps, actor.state_size), "float32")
    if state is not None:
        states[0] = state
    for start in range(0, len(firsts), BATCH_SIZE):
        rows = firsts[start : start + BATCH_SIZE]
        while len(rows):
            batch = spaces.observation.unflatten(leaf[rows] for leaf in observations)
            found, after = actor.act_batch(batch, states[rows] if actor.state_size else None)
            for leaf, part in zip(actions, spaces.action.flatten(found), strict=True):
                leaf[rows] = part
            if after is not None:
                next_states[rows] = after
            rows = rows[~ends[rows] & (rows + 1 < steps)] + 1
            states[rows] = next_states[rows - 1]
    return Replayed(actions, *([each] if actor.state_size else [] for each in (states, next_states)))


def probability_of(controller: Any, observation: Nest, action: Nest) -> float:
    """Returns what a controller's `probability` says of an action, checked."""
    probability = controller.probability(observation, action)
    if np.size(probability) != 1 or not 0 <= (value := np.asarray(probability, float).item()) < math.inf:
        raise InputError(f"The controller's probability of {action!r} is {probability!r}, but must be one number ≥ 0.")
    return value


def replay_controller(
    controller: Controller,
    spaces: Spaces,
    observations: list[np.ndarray],
    ends: np.ndarray,
    logged: list[np.ndarray] | None = None,
) -> tuple[list[np.ndarray], np.ndarray | None]:
    """Returns the leaves of a controller's action at every step, and any probabilities of the `logged` actions."""
    asked = spaces.action.rows(logged) if logged and hasattr(controller, "probability") else None
    actions, probabilities = [], []
    for step, observation in enumerate(spaces.observation.rows([leaf.copy() for leaf in observations])):
        if not step or ends[step - 1]:
            controller.reset()
        actions.append(as_batch(spaces.action, controller.act(observation)))
        if asked:
            probabilities.append(probability_of(controller, observation, asked[step]))
    return list(map(np.concatenate, zip(*actions, strict=True))), np.array(probabilities) if asked else None
