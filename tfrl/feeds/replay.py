"""From a replay buffer to the minibatches of one compiled call."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from tfrl.batch import Batch
from tfrl.feeds.outcomes import LearnedOutcomes
from tfrl.networks.memory import History, Sequences
from tfrl.replay import Replay
from tfrl.replay.samplers import Draw
from tfrl.replay.walks import NSteps, n_steps, outcomes_at, windows


class SequenceShape(NamedTuple):
    length: int
    burn_in: int


class ReplayFeed(NamedTuple):
    """Turns the rows that a sampler drew into n-step transitions, or with memory into sequences of them.

    Attributes:
        sequences: With memory, how minibatches are cut.
        includes_steps: Whether a reward model needs each of the steps that a return sums, as the field `steps`.
    """

    outcomes: LearnedOutcomes
    batch_size: int
    n_step: int
    gamma: float
    sequences: SequenceShape | None
    includes_steps: bool

    @property
    def draws_per_minibatch(self) -> int:
        """How many rows the sampler draws. With memory, each is the start of a sequence."""
        return max(1, self.batch_size // self.sequences.length) if self.sequences else self.batch_size

    @property
    def observations_per_minibatch(self) -> int:
        length, burn_in = self.sequences or (1, 0)
        history = 2 * burn_in + length + self.n_step if self.sequences else 0
        return self.draws_per_minibatch * (2 * length * (1 + self.includes_steps * self.n_step) + history)

    def minibatches(self, replay: Replay, draw: Draw, random: np.random.Generator) -> Batch:
        """Returns a batch whose first axis counts minibatches. Its actions are in the env's units."""
        rows, weights = draw
        if self.sequences:
            length, burn_in = self.sequences
            window, fresh = windows(replay, rows, before=burn_in, length=length + self.n_step - 1, random=random)
            rows = _merged(window[:, burn_in : burn_in + length])
            weights = None if weights is None else np.tile(weights, length)
        steps = n_steps(replay, rows, n=self.n_step, gamma=self.gamma, outcomes=self.outcomes)
        fields = _transitions(replay, rows, steps.rows[-1]) | {
            "rewards": steps.returns.astype("float32"),
            "discounts": steps.discounts.astype("float32"),
            "weights": weights,
        }
        if self.sequences:
            fields |= _states(replay, window, fresh, steps, self.sequences)
        if self.includes_steps:
            fields["steps"] = vars(self._single_steps(replay, steps))
        return Batch(**fields)

    def _single_steps(self, replay: Replay, steps: NSteps) -> Batch:
        """Returns (minibatches, n_step, rows), with unscaled rewards and what each counts in the return."""
        rows = np.stack(steps.rows, axis=1)
        rewards, terminations = outcomes_at(replay, rows, dataclasses.replace(self.outcomes, reward_scale=1.0))
        return Batch(
            **_transitions(replay, rows, rows),
            rewards=rewards.astype("float32"),
            terminations=terminations,
            truncations=replay.columns["truncations"][rows],
            reward_weights=(self.outcomes.reward_scale * np.stack(steps.weights, axis=1)).astype("float32"),
        )


def _transitions(replay: Replay, first: np.ndarray, last: np.ndarray) -> dict[str, Any]:
    action = replay.spaces.action
    return {
        "observations": _observations(replay, first, after=False),
        "actions": action.unflatten(action.as_tensors(replay.actions(first))),
        "next_observations": _observations(replay, last, after=True),
    }


def _observations(replay: Replay, rows: np.ndarray, *, after: bool) -> Any:
    space = replay.spaces.observation
    return space.unflatten(space.as_tensors(replay.observations(rows, after=after)))


def _states(
    replay: Replay, window: np.ndarray, fresh: np.ndarray, steps: NSteps, shape: SequenceShape
) -> dict[str, Any]:
    """Describes the states by the steps of the window, which has (minibatches, steps, sequences)."""
    stored, (length, burn_in), (count, _, width) = replay.columns["states"][window], shape, window.shape

    def history(stop: int, rows: np.ndarray) -> History:
        observations = _observations(replay, _merged(window[:, :stop]), after=False)
        return History(observations, stored[:, :stop], fresh[:, :stop], rows.astype("int32"))

    before = history(burn_in, np.tile(np.arange(width) + (burn_in - 1) * width, (count, 1))) if burn_in else None
    learned = slice(burn_in, burn_in + length)
    # A return's steps follow each other in the window, so counting them gives the place of its last one.
    further = sum((later != earlier for earlier, later in zip(steps.rows, steps.rows[1:], strict=False)), 0)
    last_steps = np.tile(np.arange(length * width) + burn_in * width, (count, 1)) + further * width
    return {
        "state": Sequences(stored[:, learned], fresh[:, learned], before),
        "next_state": history(window.shape[1], last_steps),
    }


def _merged(rows: np.ndarray) -> np.ndarray:
    return rows.reshape(len(rows), -1)
