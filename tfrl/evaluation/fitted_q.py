"""Fitted Q evaluation (Le et al. 2019, arXiv:1903.08738) over a finite horizon, by an ensemble of linear models.

With h steps left, Q is regressed on r + Q'(s', π(s')), where Q' is that for h − 1. The regression is linear in fixed
features, so each h costs one product with a matrix. Each member of the ensemble leaves out a quarter of the episodes.
Its errors on those, weighted by how often the actor would take such a step, correct the estimate and give its interval
(Kallus and Uehara 2020, arXiv:1908.08526).
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tfrl.core import Spaces
from tfrl.evaluation import regression
from tfrl.evaluation.importance import Estimate, estimate_of
from tfrl.evaluation.overlap import Overlap, uncovered_below
from tfrl.evaluation.steps import NO_ROW, Steps, Timeline

MOST_INPUTS = 512
_KEPT_SHARES = 0.15, 0.25, 0.35, 0.5
"""For each member, the share of the logged Boxes that count as near the actor's. Their spread shows the bias."""
_DRAWS = 4
_SPANS = 25
_STATE_SCALE, _BOX_SCALE, _CHOICE_SCALE = 0.3, 0.35, 2.0
"""How much a recurrent state and the two kinds of action count, beside an observation."""
_MOST_FOR_NEIGHBORS, _SHORTEST_FOR_NEIGHBORS = 8, 30
_BLUR = 0.1
"""A rule of thumb for the hidden error of neighbours, in deviations of the logged returns."""
_MOST_NEGATIVE, _MOST_NEGATIVE_ONCE = 0.5, 2.0
"""Negative weights, as a share of the total, measure extrapolation. Over many steps its errors compound."""


class Fit(NamedTuple):
    """What the ensemble found. Each value and error comes from the member that did not learn from that episode.

    Attributes:
        start_values: V(s) at the start of each episode.
        errors: r + V(s') − Q(s, a) at each step.
        visits: The share of its steps that the actor would spend at each row.
        uncovered_share: The share of its steps that have nothing like them in the log.
    """

    estimate: Estimate
    start_values: np.ndarray
    errors: np.ndarray
    visits: np.ndarray
    uncovered_share: float


class _Model(NamedTuple):
    """Rewards and later values are regressed apart, since a step that was cut off shows only its reward.

    Attributes:
        reward: The coefficients of the reward.
        transition: The matrix from the coefficients of a value to those of its expectation one step earlier.
        inverse: The inverse of the Gram matrix of the reward's regression, as `later_inverse` is of the other.
        seen: What the reward's regression, or for `later_seen` the other, makes of targets that are all 1. That
            function falls to 0 where the log has no steps.
    """

    reward: np.ndarray
    transition: Any
    inverse: Any
    later_inverse: Any
    seen: np.ndarray
    later_seen: np.ndarray


class _Member(NamedTuple):
    """One model's mean value of the starts, and arrays over all steps that are 0 but in the episodes it left out.

    Attributes:
        lost_share: The share of the actor's steps from where it reaches something that the features have not seen.
        weights: How many of the actor's steps each logged one stands for.
        corrections: The weighted errors.
    """

    value: float
    lost_share: float
    start_values: np.ndarray
    errors: np.ndarray
    weights: np.ndarray
    corrections: np.ndarray


def can_compare(spaces: Spaces) -> bool:
    """Whether such observations are few enough numbers, and no image, so that values can be fitted to them."""
    leaves = spaces.observation.leaves
    return not any(leaf.image_axes for leaf in leaves) and sum(leaf.size for leaf in leaves) <= MOST_INPUTS


class FittedQ:
    """Fits an actor's values to a log. Observations that are too wide to compare are left out of the inputs."""

    def __init__(self, spaces: Spaces, timeline: Timeline, steps: Steps, overlap: Overlap) -> None:
        self._timeline, self._steps, self._overlap = timeline, steps, overlap
        seen, mean = np.zeros((len(steps.states), 0), "float32"), overlap.drawn.mean(axis=0)
        if can_compare(spaces):
            seen = regression.encoded(spaces.observation.leaves, steps.observations, steps.observations)
            seen = np.hstack([seen, _STATE_SCALE * regression.standardized(steps.states, steps.states)])

        def inputs(observed: np.ndarray, actions: list[np.ndarray], offsets: np.ndarray) -> np.ndarray:
            codes = regression.encoded(spaces.action.leaves, actions, steps.actions, _BOX_SCALE, _CHOICE_SCALE)
            return np.hstack([observed, codes, offsets], dtype="float32")

        self._width = seen.shape[1]
        self._logged = inputs(seen[steps.rows], steps.actions, overlap.logged - mean[steps.rows])
        draws = zip(steps.draws[:_DRAWS], overlap.drawn, strict=False)
        self._drawn = [inputs(seen, actions, boxes - mean) for actions, boxes in draws]
        # Where all that reach the horizon terminate, that is a time limit, which the observations need not show.
        at_limit = timeline.times == timeline.horizon - 1
        at_limit &= timeline.terminations[at_limit].all() & (at_limit.sum() > 1)
        self._shows_next = (timeline.terminations | (steps.next_rows != NO_ROW)) & ~at_limit

    def fit(self, random: np.random.Generator) -> Fit:
        """Learned features suit noise and wide observations, and neighbours suit long episodes of few numbers.

        Neighbours blur the values in a way that their errors hide, so they are kept only if they are far more precise.
        Where both are fitted, their disagreement adds to the error.
        """
        timeline, steps, overlap, offsets = self._timeline, self._steps, self._overlap, self._overlap.logged.shape[1]
        folds = (random.permutation(timeline.episodes[-1] + 1) % len(_KEPT_SHARES))[timeline.episodes]
        row_folds = np.repeat(folds, np.diff(steps.rows, append=len(steps.states)))
        propensities, matched, members = np.zeros(len(row_folds)), np.zeros(len(folds)), []
        outcomes, table = _outcomes(timeline), None
        for fold, share in enumerate(_KEPT_SHARES):
            train, bandwidth = folds != fold, overlap.bandwidth(share)
            matches = overlap.matches(bandwidth)[:_DRAWS]
            expected = self._propensities(matches, train, random)
            propensities[row_folds == fold], matched[~train] = expected[0, row_folds == fold], matches[0, ~train]
            ratios = (matches / (expected[:, steps.rows] + 0.02 * matches.mean() + 1e-9)).mean(axis=0)
            if not (overlap.has_box and self._width):
                ratios = np.where(np.isnan(known := overlap.ratios(bandwidth)), ratios, known)
            ratios[ratios < 1e-2 * min(1, ratios.mean())] = 0
            size = ratios[train].sum() ** 2 / (np.square(ratios[train]).sum() or 1)
            table = None if overlap.has_box else regression.table_basis(np.vstack(self._drawn), size, random)
            basis = table or regression.learned_basis(self._logged[train], outcomes[train], offsets, size, random)
            members.append(self._member(basis, ratios, train))
        is_uncovered = propensities < uncovered_below(propensities[steps.rows], matched)
        learned = self._combined(members, is_uncovered)
        spread = timeline.totals(timeline.rewards).std()
        is_exact = table or learned.estimate.error < 0.02 * spread
        is_long = timeline.horizon >= _SHORTEST_FOR_NEIGHBORS and self._shows_next.mean() > 0.8
        if is_exact or not is_long or not 0 < self._width <= _MOST_FOR_NEIGHBORS:
            return learned

        members = []
        for train in (folds != fold for fold in range(len(_KEPT_SHARES))):
            basis = regression.neighbor_basis(self._logged[train & self._shows_next], offsets, random)
            members.append(self._member(basis, 1.0 * (self._shows_next | ~train), train))
        local = self._combined(members, is_uncovered)
        best, other = (local, learned) if 3 * local.estimate.error < learned.estimate.error else (learned, local)
        doubt = np.fmax(abs(best.estimate.value - other.estimate.value) - other.estimate.error, 0)
        doubt = math.hypot(doubt, _BLUR * spread) if best is local else doubt / 2
        return best._replace(estimate=best.estimate._replace(error=math.hypot(best.estimate.error, doubt)))

    def _propensities(self, matches: np.ndarray, train: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Learns how well the log tends to match each draw at each row. For a choice, that is its probability."""
        examples = np.stack([each[self._steps.rows[train]] for each in self._drawn], axis=1)
        targets = matches[:, train].T.reshape(-1, 1)
        network = regression.Network(examples.reshape(len(targets), -1), targets, random, logistic=True)
        return np.stack([network.predict(each)[:, 0] for each in self._drawn])

    def _expected(self, basis: regression.Basis, rows: np.ndarray) -> Any:
        """Returns the mean features of the actor's actions at these rows, and zeros for `NO_ROW`."""
        total = sum(basis.features(each[rows]) for each in self._drawn)
        return sparse.diags_array((rows != NO_ROW) / len(self._drawn)) @ total

    def _regress(self, basis: regression.Basis, ratios: np.ndarray, used: np.ndarray) -> _Model:
        """Solves the weighted least squares on the used steps."""
        rewards, has_later = self._timeline.rewards[used], self._timeline.horizon > 1
        following = self._expected(basis, self._steps.next_rows[used]) if has_later else None
        if basis.penalties is None:
            identity = sparse.eye_array(len(rewards))
            return _Model(rewards, following, identity, identity, basis.unit, basis.unit)
        taken, shown = basis.features(self._logged[used]), self._shows_next[used]
        weighted = taken.T * ratios[used]
        gram = weighted @ taken + np.diag(basis.penalties) * (ratios[used].sum() or 1)
        inverse = np.linalg.inv(gram)
        later_inverse = np.linalg.inv(gram - weighted[:, ~shown] @ taken[~shown]) if has_later else inverse
        transition = later_inverse @ (weighted @ following) if has_later else None
        seen, later_seen = inverse @ weighted.sum(axis=1), later_inverse @ (weighted @ shown)
        return _Model(inverse @ (weighted @ rewards), transition, inverse, later_inverse, seen, later_seen)

    def _member(self, basis: regression.Basis, ratios: np.ndarray, train: np.ndarray) -> _Member:
        """Fits one model to the `train` steps, and checks it on the others."""
        timeline, horizon, is_start = self._timeline, self._timeline.horizon, self._timeline.times == 0
        model, test = self._regress(basis, ratios, train & (ratios > 0)), ~train & (ratios > 0)

        # Forwards in time: the mean features of the actor's steps, summed over a few spans.
        starts, span = self._expected(basis, self._steps.rows[is_start]), math.ceil(horizon / _SPANS)
        present, spans, lost = starts.mean(axis=0), np.zeros((_SPANS, len(basis.unit))), 0.0
        for time in range(horizon - 1):
            spans[time // span] += present
            lost += (horizon - 1 - time) * (present @ (basis.unit - model.later_seen))
            present = model.transition.T @ present
        visits = spans.sum(axis=0) + present
        lost_share = 1 - visits @ model.seen / (visits @ basis.unit + lost)

        # Backwards in time: the values, and their errors on the held-out steps.
        taken, shown = basis.features(self._logged[test]), self._shows_next[test]
        after: Any = self._expected(basis, self._steps.next_rows[test]) if horizon > 1 else None
        errors, weights, corrections, start_values = np.zeros((4, len(train)))
        errors[test] = timeline.rewards[test] - taken @ model.reward
        weights[test] = ratios[test] * (taken @ (model.inverse @ visits))
        corrections[:], values, rows = weights * errors, model.reward, np.flatnonzero(test)
        for time in reversed(range(horizon - 1)):
            later = model.transition @ values
            if len(now := np.flatnonzero(shown & (timeline.times[rows] == time))):
                errors[rows[now]] += after[now] @ values - taken[now] @ later
            if time == min(time // span * span + span // 2, horizon - 2):  # The middle of a span stands for all of it.
                shares = shown * ratios[rows] * (taken @ (model.later_inverse @ spans[time // span]))
                corrections[rows] += shares * (after @ values - taken @ later)
            values = model.reward + later
        start_values[is_start] = starts @ values

        scale = (is_start & train).sum()
        if basis.penalties is None:
            # A held-out step lacks the neighbours from its own episode, which makes its error about twice too large.
            scale, corrections = visits.sum() * (is_start & ~train).sum() / weights.sum(), corrections / 2
        value = start_values[is_start].mean()
        return _Member(value, lost_share, start_values * ~train, errors, scale * weights, scale * corrections)

    def _combined(self, members: list[_Member], is_uncovered: np.ndarray) -> Fit:
        """The error adds up the held-out noise, the members' disagreement, and the size of the correction."""
        timeline, steps, is_start = self._timeline, self._steps, self._timeline.times == 0
        values, lost, *arrays = zip(*members, strict=True)
        starts, errors, weights, corrections = (np.sum(each, axis=0) for each in arrays)
        visits, goes_on = np.bincount(steps.rows, is_start, len(is_uncovered)), steps.next_rows != NO_ROW
        visits[steps.next_rows[goes_on]] += np.nan_to_num(weights[goes_on]).clip(0) * (1 - 1 / timeline.horizon)
        visits = visits / visits.sum()
        uncovered = 1 - (1 - np.nan_to_num(np.mean(lost)).clip(0, 1)) * (1 - visits @ is_uncovered)
        scores = starts[is_start] + timeline.totals(corrections)
        found = estimate_of(scores, weights, timeline.rewards, total=weights.sum() / is_start.sum())
        error = math.hypot(found.error, np.std(values, ddof=1), found.value - np.mean(values))
        most = _MOST_NEGATIVE_ONCE if timeline.horizon == 1 else _MOST_NEGATIVE
        is_sound = math.isfinite(error) and -weights[weights < 0].sum() <= most * weights.sum()
        found = found._replace(error=error) if is_sound else found._replace(error=math.inf, sample_size=0)
        return Fit(found, starts[is_start], errors, visits, round(float(uncovered), 6))


def _outcomes(timeline: Timeline) -> np.ndarray:
    """Returns standardised targets to learn features from: rewards over a few spans, and how near a termination is."""
    sums, steps = np.append(0, np.cumsum(timeline.rewards - timeline.rewards.mean())), np.arange(len(timeline.times))
    stops = np.flatnonzero(timeline.is_last)[timeline.episodes] + 1
    spans = [span for span in (1, 4, 16) if span < 4 * timeline.horizon]
    columns = [sums[np.minimum(steps + span, stops)] - sums[steps] for span in spans]
    if timeline.horizon > 1:
        columns += [timeline.terminations[stops - 1] * decay ** (stops - 1 - steps) for decay in (0.3, 0.8)]
    outcomes = np.stack(columns, axis=1)
    return (outcomes - outcomes.mean(axis=0)) / (outcomes.std(axis=0) + 1e-300)
