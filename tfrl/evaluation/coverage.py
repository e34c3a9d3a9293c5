"""Where an actor leaves what a log covers, and how to say so."""

from typing import NamedTuple

import numpy as np

from tfrl.core import Spaces
from tfrl.evaluation.fitted_q import FittedQ
from tfrl.evaluation.habits import Habits
from tfrl.evaluation.points import Points
from tfrl.evaluation.trials import Trials

_MOST_UNTRIED, MOST_UNCOVERED = 0.01, 0.15
"""Shares of the actor's steps."""
_NEAR = 0.25
"""In deviations. A step that is missed by less counts as covered, however dense the log is."""
_USUAL_MISSES = 0.95
_OVERSHOOT = 0.05
_CHECKED_CHOICES = 16


class Coverage(NamedTuple):
    uncovered_share: float
    mean_miss: float
    untried: str | None
    """Why nothing can be told, if the actor takes actions that the log never has."""

    @property
    def reason(self) -> str | None:
        if self.untried or self.uncovered_share <= MOST_UNCOVERED:
            return self.untried
        return (
            f"On {self.uncovered_share:.0%} of its steps, the actor does what the log never did in a similar "
            "situation, or goes on where the log ends. Log a policy that explores there, or keep the actor closer to "
            "the logged controller."
        )


def coverage_of(spaces: Spaces, trials: Trials, points: Points, values: FittedQ, usual_misses: np.ndarray) -> Coverage:
    """`usual_misses` are those of held-out steps of the log itself, which show how dense it is."""
    (visits, lost), seen, untried = values.visits(), points.observed, None
    is_uncovered = values.misses > max(_NEAR, np.quantile(usual_misses, _USUAL_MISSES))
    is_uncovered |= ((seen < seen[trials.steps].min(axis=0)) | (seen > seen[trials.steps].max(axis=0))).any(axis=1)
    habits = Habits(seen, trials.steps)
    for index, (leaf, name) in enumerate(zip(spaces.action.leaves, spaces.action.tensor_names, strict=True)):
        logged = trials.actions[index].reshape(len(trials.steps), -1).astype(float)
        own = np.stack([each[index].reshape(len(visits), -1) for each in trials.proposed])
        if leaf.kind == "Box":
            low, high = logged.min(axis=0), logged.max(axis=0)
            is_new = (own < low - _OVERSHOOT * (high - low)) | (own > high + _OVERSHOOT * (high - low))
        else:
            is_new = np.stack([~np.isin(own[..., each], column) for each, column in enumerate(logged.T)], axis=-1)
        is_uncovered |= is_new[0].any(axis=1)
        for column, proposed in zip(logged.T, own[0].T, strict=True):
            is_uncovered |= _is_unheard_of(habits, column, proposed, is_amount=leaf.kind == "Box")
        if (share := is_new.any(axis=2).mean(axis=0) @ visits) > _MOST_UNTRIED:
            sample, row, element = np.unravel_index(np.argmax(is_new * visits[:, None]), is_new.shape)
            value, words = own[sample, row, element], (spaces.action_words or {}).get(name)
            spelled = repr(words[value - leaf.low.flat[element]]) if words else f"{value:.4g}"
            untried = (
                f"On {share:.0%} of its steps, the actor takes an action that the log never has, such as {spelled} "
                f"for {name}{f'[{element}]' * (leaf.size > 1)}. Log a policy that tries it."
            )
    return Coverage(float(lost + (1 - lost) * (is_uncovered @ visits)), float(visits @ values.misses), untried)


def _is_unheard_of(habits: Habits, logged: np.ndarray, own: np.ndarray, *, is_amount: bool) -> np.ndarray:
    """A rare choice is looked for among more steps. Of many choices, those that the actor takes most are checked."""
    if is_amount:
        return habits.is_unheard_of(logged, own)
    result, (choices, counts) = np.zeros(len(own), bool), np.unique(own, return_counts=True)
    for choice in choices[np.argsort(-counts)[:_CHECKED_CHOICES]]:
        if (is_taken := 1.0 * (logged == choice)).any():
            result |= habits.is_unheard_of(is_taken, 1.0 * (own == choice), 10 / is_taken.mean()) & (own == choice)
    return result
