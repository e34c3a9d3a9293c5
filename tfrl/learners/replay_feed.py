"""From a replay buffer to the minibatches of one compiled call."""

from typing import Any, NamedTuple

import numpy as np

from tfrl.core.nests import map_nest
from tfrl.learners.learner import LearnedOutcomes
from tfrl.learners.sequences import History, Sequences
from tfrl.replay import Replay
from tfrl.replay.samplers import Draw, NSteps, Reader, n_steps, windows


class ReplayFeed(NamedTuple):
    """Turns the rows that a sampler drew into n-step transitions, or with memory into sequences of them.

    Attributes:
        sequences: With memory, the length of a sequence and that of its burn-in.
        includes_steps: Whether a reward model needs each of the steps that a return sums, as the field `steps`.
        includes_successors: Whether `smoothness` needs the observations one step on, whatever `n_step` is.
    """

    outcomes: LearnedOutcomes
    batch_size: int
    n_step: int
    gamma: float
    sequences: tuple[int, int] | None
    includes_steps: bool = False
    includes_successors: bool = False

    @property
    def draws_per_minibatch(self) -> int:
        """How many rows the sampler draws. With memory, each is the start of a sequence."""
        return max(1, self.batch_size // self.sequences[0]) if self.sequences else self.batch_size

    @property
    def observations_per_minibatch(self) -> int:
        length, burn_in = self.sequences or (1, 0)
        history = 2 * burn_in + length + self.n_step if self.sequences else 0
        return (
            self.draws_per_minibatch
            * (2 * length * (1 + self.includes_steps * self.n_step) + history)
            * (1 + self.includes_successors)
        )

    def minibatches(self, replay: Replay, draw: Draw, random: np.random.Generator) -> dict[str, Any]:
        """Returns the fields of a `Batch` whose first axis counts minibatches. Its actions are in the env's units."""
        rows, weights, reader = draw.rows, draw.weights, draw.relabelled or replay
        if self.sequences:
            length, burn_in = self.sequences
            window, fresh = windows(replay, rows, before=burn_in, length=length + self.n_step - 1, random=random)
            rows = _merged(window[:, burn_in : burn_in + length])
            weights = None if weights is None else np.tile(weights, length)
        steps = n_steps(
            replay, rows, n=self.n_step, gamma=self.gamma, outcomes_at=lambda at: self.outcomes(*reader.outcomes(at))
        )
        fields = _transitions(replay, reader, rows, steps.rows[-1]) | {
            "rewards": steps.returns.astype("float32"),
            "discounts": steps.discounts.astype("float32"),
            "reward_peaks": steps.peaks.astype("float32"),
            "weights": weights,
        }
        if "costs" in replay.columns:
            costs = [replay.columns["costs"][at] for at in steps.rows]
            fields["costs"] = np.multiply(steps.weights, costs).sum(axis=0).astype("float32")
        if self.sequences:
            fields |= _states(replay, window, fresh, steps, self.sequences, self.includes_successors)
        if self.includes_steps:
            singles = [self._single_step(replay, reader, *each) for each in zip(*steps[:2], strict=True)]
            fields["steps"] = map_nest(lambda *arrays: np.stack(arrays, axis=1), *singles)
        if self.includes_successors:
            fields["successors"] = _observations(replay, reader, rows, after=True)
        return fields

    def _single_step(self, replay: Replay, reader: Reader, rows: np.ndarray, weights: np.ndarray) -> dict[str, Any]:
        """Returns one of the steps that the returns sum, with unscaled rewards and what each counts in its return."""
        rewards, terminations = self.outcomes._replace(reward_scale=1.0)(*reader.outcomes(rows))
        return dict(
            **_transitions(replay, reader, rows, rows),
            rewards=rewards.astype("float32"),
            terminations=terminations,
            truncations=replay.columns["truncations"][rows],
            reward_weights=(self.outcomes.reward_scale * weights).astype("float32"),
        )


def _transitions(replay: Replay, reader: Reader, first: np.ndarray, last: np.ndarray) -> dict[str, Any]:
    action = replay.spaces.action
    return {
        "observations": _observations(replay, reader, first, after=False),
        "actions": action.unflatten(action.as_tensors(replay.actions(first))),
        "next_observations": _observations(replay, reader, last, after=True),
    }


def _observations(replay: Replay, reader: Reader, rows: np.ndarray, *, after: bool) -> Any:
    space = replay.spaces.observation
    return space.unflatten(space.as_tensors(reader.observations(rows, after=after)))


def _states(
    replay: Replay, window: np.ndarray, fresh: np.ndarray, steps: NSteps, shape: tuple[int, int], with_successors: bool
) -> dict[str, Any]:
    """Describes the states by the steps of the window, which has (minibatches, steps, sequences)."""
    stored, (length, burn_in), (count, _, width) = replay.columns["states"][window], shape, window.shape

    def history(stop: int, rows: np.ndarray) -> History:
        observations = _observations(replay, replay, _merged(window[:, :stop]), after=False)
        return History(observations, stored[:, :stop], fresh[:, :stop], rows.astype("int32"))

    before = history(burn_in, np.tile(np.arange(width) + (burn_in - 1) * width, (count, 1))) if burn_in else None
    learned = slice(burn_in, burn_in + length)
    # A return's steps follow each other in the window, so counting them gives the place of its last one.
    further = sum((later != earlier for earlier, later in zip(steps.rows, steps.rows[1:], strict=False)), 0)
    own_steps = np.tile(np.arange(length * width) + burn_in * width, (count, 1))
    return {
        "state": Sequences(stored[:, learned], fresh[:, learned], before),
        "next_state": history(window.shape[1], own_steps + further * width),
        "successor_state": history(burn_in + length, own_steps) if with_successors else None,
    }


def _merged(rows: np.ndarray) -> np.ndarray:
    return rows.reshape(len(rows), -1)
