"""Offline learning: passes over a log with rewards, which is kept like a replay buffer that never changes."""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tfrl.core.noise import draw_fields
from tfrl.episodes import Episodes
from tfrl.episodes.checking import shaped_leaves
from tfrl.episodes.transitions import transitions_of
from tfrl.learners.dataset import check_within_bounds
from tfrl.learners.learner import Figures, Learner, Trainable, Training, pooled_logs
from tfrl.learners.replay_feed import ReplayFeed
from tfrl.replay import Replay
from tfrl.replay.samplers import Draw, n_steps

_MINIBATCHES_A_CALL = 50
_STEPS_AT_ONCE = 100_000
_SAMPLED_RETURNS, _LONGEST_RETURN = 2000, 1000


class OfflineSettings(NamedTuple):
    """The settings of an `OfflineLearner`. `noise` has further fields of each minibatch, as a nest of `NoiseField`."""

    feed: ReplayFeed
    min_minibatches: int
    noise: Any


class OfflineArrays(NamedTuple):
    """The fields of a `Batch` whose first axis counts minibatches, and how many of those are not padding."""

    fields: dict[str, Any]
    minibatches: np.ndarray


class OfflineLearner(Learner[OfflineSettings, OfflineArrays]):
    """An update is one pass over the log in a random order, or several over a short one.

    Args:
        adapt: Takes a sample of the first log's discounted returns, before anything is learned from it.
    """

    def __init__(self, model: Trainable[OfflineSettings, OfflineArrays], adapt: Callable[[np.ndarray], None]) -> None:
        super().__init__(model)
        self._adapt = adapt

    def on_episodes(self, episodes: Episodes) -> Training:
        spaces, settings = self.model.env_spaces, self.model.settings
        transitions = transitions_of(episodes, spaces)
        check_within_bounds(spaces.action, shaped_leaves(spaces.action, episodes.actions))
        episodes.warn_outside(spaces.observation)
        log = Replay(spaces, len(transitions.rewards), state_size=self.model.state_size)
        for rows in _chunks(log.capacity):
            log.append(transitions.map(operator.itemgetter(rows)), [0] * len(rows))
        minibatches = max(settings.min_minibatches, math.ceil(len(log) / settings.feed.batch_size))
        return Training(lambda: self._updates(log, minibatches), minibatches * settings.feed.batch_size)

    def _updates(self, log: Replay, minibatches: int) -> Iterator[Figures]:
        model = self.model
        if not model.env_steps:  # A later log, or a run that goes on from a backup, keeps the first log's statistics.
            self._take_statistics(log)
        elif model.env_spaces.observation.has_text:
            model.note_ids(log.observations(np.arange(len(log)), after=False))
        while True:
            steps = minibatches * model.settings.feed.batch_size
            yield model.advance(steps, functools.partial(pooled_logs, self._calls(log, minibatches)))

    def _calls(self, log: Replay, minibatches: int) -> Iterator[tuple[Figures, int]]:
        """Makes the gradient steps of one update. Yields each call's logs, and its number of minibatches."""
        model, random = self.model, self.model.new_generator()
        feed, noise = model.settings.feed, model.settings.noise
        draws = minibatches * feed.draws_per_minibatch
        passes = [random.permutation(len(log)) for _ in range(math.ceil(draws / len(log)))]
        rows = np.concatenate(passes)[:draws].reshape(minibatches, -1)
        bytes_each = feed.observations_per_minibatch * model.env_spaces.observation.tensor_nbytes
        size = model.minibatches_per_call(_MINIBATCHES_A_CALL, bytes_each)
        for start in range(0, minibatches, size):
            fields = feed.minibatches(log, Draw(rows[(start + np.arange(size)) % minibatches]), random)
            fields |= draw_fields(noise, fields["rewards"].shape, random)
            count = min(size, minibatches - start)
            yield model.update(OfflineArrays(fields, np.array(count, "int32")))[0], count

    def _take_statistics(self, log: Replay) -> None:
        for rows in _chunks(len(log)):
            self.model.observe(log.observations(rows, after=False))
        rows, gamma = np.random.default_rng(0).integers(len(log), size=_SAMPLED_RETURNS), self.model.settings.feed.gamma
        self.model.keep_observations(log.observations(rows[:256], after=False))
        steps = n_steps(log, rows, n=_LONGEST_RETURN, gamma=gamma, outcomes_at=lambda at: log.outcomes(at)[:2])
        # What follows the end of an episode that was cut off counts as the mean.
        self._adapt(steps.returns + steps.discounts * steps.returns.mean() / max(1 - steps.discounts.mean(), 1e-3))


def _chunks(count: int) -> list[np.ndarray]:
    return np.array_split(np.arange(count), math.ceil(count / _STEPS_AT_ONCE))
