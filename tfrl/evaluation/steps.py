"""Cuts a log into episodes of at most a horizon, and asks an actor what it would have done at each step."""

from typing import NamedTuple

import numpy as np

from tfrl.core import InputError, Nest, Spaces
from tfrl.episodes import Episodes
from tfrl.episodes.checking import checked_leaves, checked_steps
from tfrl.evaluation.actors import Controller, replay, replay_controller
from tfrl.runtime import Actor

FEWEST_EPISODES = 4
NO_ROW = -1
_DRAWS = 32
_BATCH_SIZE = 1024


class Timeline(NamedTuple):
    """The rewards of some of a log's steps, in episodes of at most `horizon` steps. Each array has one entry a step.

    Attributes:
        indices: Where the step is in the log.
        times: How many steps of its episode came before it.
        terminations: Whether nothing can be earned after it.
    """

    indices: np.ndarray
    times: np.ndarray
    rewards: np.ndarray
    terminations: np.ndarray
    horizon: int

    @property
    def episodes(self) -> np.ndarray:
        """The number of each step's episode."""
        return np.cumsum(self.times == 0) - 1

    @property
    def episode_count(self) -> int:
        return int((self.times == 0).sum())

    @property
    def is_last(self) -> np.ndarray:
        return np.append(self.times[1:] == 0, True)

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Sums one value for each step over each episode."""
        return np.bincount(self.episodes, values)

    def sample(self, steps: int, random: np.random.Generator) -> "Timeline":
        """Returns random episodes with about this many steps in all."""
        lengths = np.bincount(self.episodes)
        order = random.permutation(len(lengths))
        count = max(FEWEST_EPISODES, np.searchsorted(np.cumsum(lengths[order]), steps) + 1)
        kept = np.isin(self.episodes, order[:count])
        return Timeline(self.indices[kept], self.times[kept], self.rewards[kept], self.terminations[kept], self.horizon)


def timeline_of(log: Episodes, horizon: int) -> Timeline:
    """Leaves out what follows the horizon in each episode, or cuts a run that goes on into episodes of that length.

    Without a termination or a common length, a log's episodes are only pieces of such a run. Any of its steps is as
    good a start as another.
    """
    assert log.rewards is not None
    lengths, terminations = log.lengths, log.terminations
    times = np.arange(len(log)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    if log.unmarked_ends is not None and horizon >= lengths.max():
        terminations = terminations | log.unmarked_ends
    has_limit = (lengths == lengths.max()).sum() >= max(2, len(lengths) / 2)
    if len(lengths) < FEWEST_EPISODES or not (has_limit or terminations.any()):
        times = times % horizon
    elif terminations.any() and (times[terminations] == lengths.max() - 1).all() and has_limit:
        horizon = min(horizon, int(lengths.max()))  # No episode can last longer.
    kept = np.flatnonzero(times < horizon)
    return Timeline(kept, times[kept], log.rewards[kept], terminations[kept], horizon)


class Steps(NamedTuple):
    """The observations and actions of a timeline, beside what an actor would do.

    The first three fields have a row for each step, and after an episode's steps one for any observation that they led
    to. The others have one entry for each step.

    Attributes:
        states: The actor's recurrent state. Without memory it has no columns.
        draws: The leaves of the actor's actions: once for a greedy actor, and several times for one that samples.
        rows: The row of the step.
        next_rows: The row of the observation that the step led to, or `NO_ROW`.
        log_probs: Those of the logged controller, or NaN.
        actor_probs: The probability that the actor takes the logged action, if it is a controller that can tell.
    """

    observations: list[np.ndarray]
    states: np.ndarray
    draws: list[list[np.ndarray]]
    rows: np.ndarray
    next_rows: np.ndarray
    actions: list[np.ndarray]
    log_probs: np.ndarray
    actor_probs: np.ndarray | None


def steps_of(
    actor: Actor | Controller, spaces: Spaces, log: Episodes, timeline: Timeline, random: np.random.Generator | None
) -> Steps:
    """Runs the actor over the logged observations. It samples with `random`, and is greedy without."""
    observations, actions = checked_steps(spaces, log.observations, log.actions)
    chosen, ends = timeline.indices, log.ends
    has_next = ~timeline.terminations & (~ends[chosen] | (log.final_observations is not None))
    adds_row = timeline.is_last & has_next & (timeline.horizon > 1)
    rows = np.arange(len(chosen)) + np.cumsum(adds_row) - adds_row
    sources = np.repeat(chosen, 1 + adds_row)
    sources[rows[adds_row] + 1] += ~ends[chosen[adds_row]]
    seen = [leaf[sources] for leaf in observations]
    if log.final_observations is not None:
        closing = adds_row & ends[chosen]
        numbers = np.searchsorted(np.flatnonzero(ends), chosen[closing])
        for leaf, finals in zip(seen, checked_leaves(spaces.observation, log.final_observations), strict=True):
            leaf[rows[closing] + 1] = finals[numbers]
    last_rows = np.isin(np.arange(len(sources)), (rows + adds_row)[timeline.is_last])
    states, probs = np.zeros((len(sources), 0), "float32"), None
    pairs = zip(spaces.observation.leaves, strings := seen, strict=True)
    seen = [leaf.as_tensor(part) if leaf.kind == "Text" else part for leaf, part in pairs]
    if isinstance(actor, Actor):
        if actor.state_size:  # A state follows from the observations alone, so it is valid for any logged actions.
            (states,) = replay(actor, seen, last_rows).states
            if random and not actor.gives_log_probs:
                _check_state_is_not_sampled(actor, spaces.observation.unflatten(leaf[:1] for leaf in seen))
        draws = [_act(actor, spaces, seen, states, random) for _ in range(_DRAWS if random else 1)]
    else:
        own, probs = replay_controller(actor, spaces, strings, last_rows, [leaf[sources] for leaf in actions])
        draws, probs = [own], None if probs is None else probs[rows]
    next_rows = np.where(adds_row | ~timeline.is_last, rows + 1, NO_ROW)
    log_probs = np.full(len(chosen), np.nan) if log.log_probs is None else log.log_probs[chosen].astype(float)
    return Steps(seen, states, draws, rows, next_rows, [leaf[chosen] for leaf in actions], log_probs, probs)


def _check_state_is_not_sampled(actor: Actor, observations: Nest) -> None:
    greedy, sampled = (actor.act_batch(observations, deterministic=each, seed=0)[1] for each in (True, False))
    if greedy is not None and sampled is not None and not np.allclose(greedy, sampled, atol=1e-3):
        raise InputError("A log cannot judge the sampled chunks of FlowBC. Leave out deterministic=False.")


def _act(
    actor: Actor, spaces: Spaces, observations: list[np.ndarray], states: np.ndarray, random: np.random.Generator | None
) -> list[np.ndarray]:
    """Returns the leaves of the actor's actions. One that has no mask is shown only the legal ones among candidates."""
    actions = [np.empty((len(states), *leaf.shape), leaf.dtype) for leaf in spaces.action.leaves]
    legal = spaces.mask.flags(observations) if spaces.mask and not actor.spaces.mask else None
    counts = np.zeros(len(states), int) if legal is None else legal.sum(axis=1)
    for count in np.unique(counts):
        group = np.flatnonzero(counts == count)
        for rows in np.split(group, range(_BATCH_SIZE, len(group), _BATCH_SIZE)):
            leaves = [leaf[rows] for leaf in observations]
            if legal is not None:
                shown = np.arange(len(rows))[:, None], legal[rows].nonzero()[1].reshape(len(rows), count)
                leaves = [
                    leaf[shown] if each else leaf for leaf, each in zip(leaves, spaces.listed_leaves(), strict=True)
                ]
            state, batch = states[rows] if actor.state_size else None, spaces.observation.unflatten(leaves)
            found, _ = actor.act_batch(batch, state, deterministic=random is None, seed=random)
            for leaf, part in zip(actions, spaces.action.flatten(found), strict=True):
                leaf[rows] = part if legal is None else shown[1][np.arange(len(rows)), part]
    return actions
