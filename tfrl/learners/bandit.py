"""Learning the rewards of one-step decisions: in passes over a log, or from a buffer of those that keep coming."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tfrl.core import Spaces, Transitions
from tfrl.episodes import Episodes
from tfrl.episodes.checking import checked_steps
from tfrl.episodes.transitions import checked_rewards
from tfrl.learners.learner import Figures, Learner, Leaves, Parts, Trainable, Training, pooled_logs
from tfrl.replay import Replay

if TYPE_CHECKING:
    from tfrl.envs.source import Source

_SMALLEST_BATCH, _LARGEST_BATCH, _MINIBATCHES_A_PASS = 64, 4096, 200
"""Without a `batch_size`, a pass over a log has about so many minibatches."""
_MINIBATCHES_A_CALL = 16
FEW_DECISIONS = 64
"""Statistics of fewer than so many give way to those of a log."""
_NEW_SHARE, _MOST_NEW = 0.005, 256
"""Online, it learns whenever the decisions have grown by this share, or by this number."""
_ERROR_MEMORY = 0.2
"""The online error is that of about this last share of the decisions."""
_HIDDEN_SHARE = 0.1
_UNKNOWN_CODE = np.iinfo("int32").min
"""No word has this code, so an id that is replaced by it teaches what to expect of one that is new."""


class Decisions(NamedTuple):
    """Arrays with one row a decision. Of any candidates they have only the one that was taken, which is choice 0."""

    observations: Leaves
    actions: np.ndarray
    rewards: np.ndarray

    @classmethod
    def of(cls, spaces: Spaces, observations: Leaves, actions: np.ndarray, rewards: np.ndarray) -> "Decisions":
        """Takes the leaves of steps in these spaces."""
        if spaces.candidates is not None:
            taken = np.arange(len(actions))[:, None], actions[:, None]
            pairs = zip(observations, spaces.listed_leaves(), strict=False)
            observations, actions = [leaf[taken] if listed else leaf for leaf, listed in pairs], 0 * actions
        return cls(spaces.observation.as_tensors(observations), actions.astype("int32"), rewards)

    def take(self, rows: np.ndarray) -> "Decisions":
        return Decisions([leaf[rows] for leaf in self.observations], self.actions[rows], self.rewards[rows])


class BanditSettings(NamedTuple):
    """The settings of a `BanditLearner`, which are the agent's of the same name."""

    batch_size: int | None
    updates_per_step: float


class News(NamedTuple):
    """What an update learns from new decisions before any gradient step.

    Attributes:
        fields: Those of one minibatch of them, on which to measure the error.
        share: How far that moves the estimate of the error.
        moments: The count, the mean and the variance of their rewards.
        uses: How often each choice was taken.
    """

    fields: dict[str, Any]
    share: np.ndarray
    moments: np.ndarray
    uses: np.ndarray


class BanditArrays(NamedTuple):
    """The input of a bandit's update.

    Attributes:
        fields: Those of a `Batch` whose first axis counts minibatches.
        minibatches: How many of them are learned from. The others are padding.
        news: Online, the decisions that have just come.
    """

    fields: dict[str, Any]
    minibatches: np.ndarray
    news: News | None


class BanditLearner(Learner[BanditSettings, BanditArrays]):
    """An update is one pass over a log, or the gradient steps that some new decisions allow.

    Args:
        adapt: Takes how often a log has each choice, and the mean and the variance of its rewards.
        known: Returns how many decisions the model has learned from.

    Attributes:
        rate_factor: Multiplies the learning rate in a pass over a log.
        minibatches_a_pass: How many the latest log has.
    """

    default_num_envs = 1
    replay: Replay
    rate_factor, minibatches_a_pass = 1.0, 1

    def __init__(
        self,
        model: Trainable[BanditSettings, BanditArrays],
        replay_size: int,
        adapt: Callable[[np.ndarray, float, float], None],
        known: Callable[[], float],
    ) -> None:
        super().__init__(model)
        self._spaces = model.spaces if model.spaces.candidates is None else model.spaces.for_count(1)
        self.replay, self._adapt, self._known = Replay(self._spaces, replay_size), adapt, known

    def decisions_in(self, episodes: Episodes) -> Decisions:
        """Checks episodes, which may have any number of candidates."""
        spaces = self.model.spaces.for_steps(episodes.observations)
        observations, (actions,) = checked_steps(spaces, episodes.observations, episodes.actions)
        episodes.warn_outside(spaces.observation)
        data = Decisions.of(spaces, observations, actions, checked_rewards(episodes))
        return data._replace(observations=self._spaces.observation.flatten(spaces.observation.unflatten(data[0])))

    def on_episodes(self, episodes: Episodes) -> Training:
        data = self.decisions_in(episodes)
        self._keep_observations(episodes)
        return self._on_log(lambda: [data])

    def on_parts(self, parts: Parts) -> Training:
        self._keep_observations(next(iter(parts())))
        return self._on_log(lambda: map(self.decisions_in, parts()))

    def _on_log(self, parts: Callable[[], Iterable[Decisions]]) -> Training:
        """The first log sets the statistics, also after a few decisions online. Every log brings its new strings."""
        model, found, uses = self.model, [], np.zeros(1)
        for part in parts():
            found.append((len(part.rewards), part.rewards.mean(), part.rewards.var()))
            uses = uses + self._uses(part)
            (model.note_ids if model.env_steps >= FEW_DECISIONS else model.observe)(part.observations)
        counts, means, variances = np.array(found).T
        count, mean = int(counts.sum()), np.average(means, weights=counts)
        self._adapt(uses, mean, np.average(variances + (means - mean) ** 2, weights=counts))
        usual = 2 ** round(math.log2(count / _MINIBATCHES_A_PASS))
        size = model.settings.batch_size or min(max(usual, _SMALLEST_BATCH), _LARGEST_BATCH)
        self.rate_factor, self.minibatches_a_pass = 1.0, math.ceil(count / size)

        def learn() -> Figures:
            random, share = model.new_generator(), model.rate_share
            model.rate_share *= self.rate_factor
            logs = pooled_logs((self.one_pass(part, size, model.update, random), len(part.rewards)) for part in parts())
            model.rate_share = share
            return logs

        return Training(lambda: iter(lambda: model.advance(count, learn), None), count)

    def one_pass(
        self, data: Decisions, size: int, call: Callable[[BanditArrays], Any], random: np.random.Generator | None
    ) -> Figures:
        """Gives every decision to `call`, in minibatches. With `random` it shuffles them, and hides some ids."""
        count = len(data.rewards)
        order = random.permutation(count) if random else np.arange(count)
        return self._calls(data.take, np.resize(order, (math.ceil(count / size), size)), call, random)

    def _calls(
        self,
        read: Callable[[np.ndarray], Decisions],
        rows: np.ndarray,
        call: Callable[[BanditArrays], Any],
        random: np.random.Generator | None,
        news: News | None = None,
    ) -> Figures:
        """Learns from, or tests on, the minibatches with these rows, in calls that all have one shape."""
        space, logs = self._spaces.observation, []
        room = self.model.minibatches_per_call(_MINIBATCHES_A_CALL, rows.shape[1] * space.tensor_nbytes)
        for start in range(0, len(rows), room):
            data, count = read(rows[(start + np.arange(room)) % len(rows)]), min(room, len(rows) - start)
            for leaf, codes in zip(space.leaves, data.observations, strict=True):
                if random and leaf.kind == "Text":
                    codes[random.random(codes.shape, "float32") < _HIDDEN_SHARE] = _UNKNOWN_CODE
            logs.append((call(BanditArrays(self._fields(data), np.array(count, "int32"), news))[0], count))
            news = news and News(news.fields, *(np.zeros_like(each) for each in news[1:]))
        return pooled_logs(logs)

    def _fields(self, data: Decisions) -> dict[str, Any]:
        observations = self._spaces.observation.unflatten(data.observations)
        return {"observations": observations, "actions": data.actions, "rewards": data.rewards.astype("float32")}

    def _uses(self, data: Decisions) -> np.ndarray:
        (leaf,) = self._spaces.action.leaves
        return np.bincount(data.actions - leaf.low, minlength=leaf.branches[0]).astype("float32")

    def in_envs(self, source: "Source") -> Training:
        self.replay.check_fits()
        return Training(lambda: self._updates(source), source.size, source)

    def _updates(self, source: "Source") -> Iterator[Figures]:
        model, random = self.model, self.model.new_generator()
        source.restart(random)
        while True:
            steps, _ = source.rows(int(np.clip(_NEW_SHARE * model.env_steps, 1, _MOST_NEW)), at_random=False)
            model.keep_observations(steps.observations)
            yield self._learn_new(
                Decisions.of(model.spaces, steps.observations, steps.actions[0], steps.rewards), random
            )

    def learn_recorded(self, episodes: Episodes) -> Figures:
        data = self.decisions_in(episodes)
        self._keep_observations(episodes)
        return self._learn_new(data, self.model.new_generator())

    def _learn_new(self, new: Decisions, random: np.random.Generator) -> Figures:
        """Adds decisions to the buffer, and learns from draws that favour the recent ones.

        A buffer that lacks most of what the model knows, as after a log or a load, gets fewer gradient steps. Many
        would make the model forget the rest.
        """
        model, replay, count = self.model, self.replay, len(new.rewards)
        ends, known = np.ones(count, bool), self._known() + count
        steps = Transitions(new[0], [new.actions], [], new.rewards, new[0], ends, ~ends, ~ends, [], [])
        replay.append(steps, [0] * count)
        model.observe(new.observations)
        size, kept = model.settings.batch_size or _SMALLEST_BATCH, len(replay)
        each = max(model.settings.updates_per_step * kept / min(known, replay.capacity), 1 / size)
        ages = (kept * random.random((math.ceil(count * each), size)) ** 2).astype(int)
        share = np.array(min(1, min(count, size) / (_ERROR_MEMORY * known)), "float32")
        moments = np.array([count, new.rewards.mean(), new.rewards.var()], "float32")
        news = News(self._fields(new.take(np.resize(random.permutation(count), size))), share, moments, self._uses(new))
        rows = (replay.added - 1 - ages) % replay.capacity
        return model.advance(count, functools.partial(self._calls, self._replayed, rows, model.update, random, news))

    def _replayed(self, rows: np.ndarray) -> Decisions:
        """Reads the buffer. A rare large reward is not clipped, since a mean is all that a bandit learns."""
        observations = self._spaces.observation.as_tensors(self.replay.observations(rows, after=False))
        return Decisions(
            observations, self.replay.actions(rows)[0].astype("int32"), self.replay.columns["rewards"][rows]
        )

    def _keep_observations(self, episodes: Episodes) -> None:
        """Offers some observations for the check of an export, with any candidates repeated or cut to their number."""
        spaces = self.model.spaces
        rows = np.linspace(0, len(episodes) - 1, min(len(episodes), 256)).astype(int)
        parts = zip(
            spaces.observation.leaves,
            spaces.observation.flatten(episodes.observations),
            spaces.listed_leaves(),
            strict=True,
        )
        kept = []
        for leaf, part, is_listed in parts:
            part = part[rows][:, np.arange(leaf.shape[0]) % part.shape[1]] if is_listed else part[rows]
            kept.append(part.reshape(-1, *leaf.shape))
        if not spaces.mask or spaces.mask.flags(kept).any(axis=1).all():
            self.model.keep_observations(kept)
