"""A log cut into episodes of at most the horizon, with what an actor would have done at each of its steps."""

from typing import NamedTuple

import numpy as np

from tfrl.core import Spaces
from tfrl.episodes import Episodes
from tfrl.episodes.checking import checked_leaves, checked_steps
from tfrl.evaluation.actors import Controller, as_batch, replay
from tfrl.runtime import Actor

MOST_STEPS = 50_000
"""Of a longer log, the values are fitted to a random sample of its episodes."""
FEWEST_EPISODES = 4
NO_ROW = -1
_SAMPLES = 16
_BATCH_SIZE = 1024


class Trials(NamedTuple):
    """Arrays with one row for each step, and after the steps of each episode one for any observation that it led to.

    Attributes:
        states: The actor's recurrent state. Without memory it has no columns.
        proposed: The leaves of the actor's actions: once for a greedy actor, and otherwise several samples.
        steps: The rows that are steps. The arrays from `actions` on have one entry for each of those.
        following: The row of the observation that the step led to, or `NO_ROW`.
        places: How many steps of its episode came before.
    """

    observations: list[np.ndarray]
    states: np.ndarray
    proposed: list[list[np.ndarray]]
    steps: np.ndarray
    actions: list[np.ndarray]
    rewards: np.ndarray
    log_probs: np.ndarray
    terminations: np.ndarray
    following: np.ndarray
    places: np.ndarray

    @property
    def episode_numbers(self) -> np.ndarray:
        return np.cumsum(self.places == 0) - 1


def places_in(episodes: Episodes, horizon: int) -> np.ndarray:
    """Returns how many steps came before each in its episode, or `NO_ROW` for a step that is beyond the horizon.

    Without a termination or a common length, the episodes are only pieces of a run that goes on. Any step of such a run
    is as good a start as another, so it starts anew at each horizon.
    """
    lengths = episodes.lengths
    places = np.arange(len(episodes)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    has_limit = (lengths == lengths.max()).sum() >= max(2, len(lengths) / 2)
    if len(lengths) >= FEWEST_EPISODES and (has_limit or episodes.terminations.any()):
        return np.where(places < horizon, places, NO_ROW)
    return places % horizon


def trials_of(
    actor: Actor | Controller,
    spaces: Spaces,
    episodes: Episodes,
    places: np.ndarray,
    deterministic: bool,
    random: np.random.Generator,
) -> Trials:
    assert episodes.rewards is not None
    observations, actions = checked_steps(spaces, episodes.observations, episodes.actions)
    chosen, ends = _sample_of_steps(places, random), episodes.ends
    is_last = np.append(places[1:] <= 0, True)[chosen]
    has_next = ~episodes.terminations[chosen] & (~ends[chosen] | (episodes.final_observations is not None))
    adds_row = is_last & has_next
    steps = np.arange(len(chosen)) + np.cumsum(adds_row) - adds_row
    sources = np.repeat(chosen, 1 + adds_row)
    sources[steps[adds_row] + 1] += ~ends[chosen[adds_row]]
    seen = [leaf[sources] for leaf in observations]
    if episodes.final_observations is not None:
        closing = adds_row & ends[chosen]
        numbers = np.searchsorted(np.flatnonzero(ends), chosen[closing])
        for leaf, finals in zip(seen, checked_leaves(spaces.observation, episodes.final_observations), strict=True):
            leaf[steps[closing] + 1] = finals[numbers]
    last_rows = np.isin(np.arange(len(sources)), (steps + adds_row)[is_last])
    log_probs = np.full(len(chosen), np.nan) if episodes.log_probs is None else episodes.log_probs[chosen]
    return Trials(
        seen,
        *_proposals(actor, spaces, seen, last_rows, deterministic, random),
        steps,
        [leaf[chosen] for leaf in actions],
        episodes.rewards[chosen],
        log_probs,
        episodes.terminations[chosen],
        np.where(has_next, steps + 1, NO_ROW),
        places[chosen],
    )


def _sample_of_steps(places: np.ndarray, random: np.random.Generator) -> np.ndarray:
    within = np.flatnonzero(places != NO_ROW)
    lengths = np.diff(np.flatnonzero(places[within] == 0), append=len(within))
    order = random.permutation(len(lengths))
    is_kept = np.zeros(len(lengths), bool)
    is_kept[order[np.cumsum(lengths[order]) - lengths[order] < MOST_STEPS]] = True
    return within[np.repeat(is_kept, lengths)]


def _proposals(
    actor: Actor | Controller,
    spaces: Spaces,
    seen: list[np.ndarray],
    ends: np.ndarray,
    deterministic: bool,
    random: np.random.Generator,
) -> tuple[np.ndarray, list[list[np.ndarray]]]:
    """Returns the states and the actions. A state follows from the observations alone, so the log's own are valid."""
    states = np.zeros((len(ends), 0), "float32")
    if not isinstance(actor, Actor):
        actions = []
        for observation, is_first in zip(spaces.observation.rows(seen), np.append(True, ends), strict=False):
            if is_first:
                actor.reset()
            actions.append(as_batch(spaces.action, actor.act(observation)))
        return states, [list(map(np.concatenate, zip(*actions, strict=True)))]
    if actor.state_size:
        (states,) = replay(actor, seen, ends).states

    def act(rows: slice) -> list[np.ndarray]:
        batch, state = spaces.observation.unflatten(leaf[rows] for leaf in seen), states[rows]
        chosen = actor.act_batch(batch, state if actor.state_size else None, deterministic=deterministic, seed=random)
        return spaces.action.flatten(chosen[0])

    parts = [slice(start, start + _BATCH_SIZE) for start in range(0, len(ends), _BATCH_SIZE)]
    samples = range(1 if deterministic else _SAMPLES)
    return states, [list(map(np.concatenate, zip(*map(act, parts), strict=True))) for _ in samples]
