"""The steps that an export is calibrated on, and the others that it is checked on."""

from typing import NamedTuple

import numpy as np

from tfrl.core import InputError
from tfrl.episodes import Episodes
from tfrl.episodes.checking import checked_leaves
from tfrl.episodes.episodes import as_episodes
from tfrl.evaluation.actors import replay
from tfrl.evaluation.recording import record
from tfrl.export.learning import Learning
from tfrl.export.request import Request
from tfrl.export.sample import ObservationSample
from tfrl.policies import Policy
from tfrl.runtime import Actor

FEWEST_STEPS, MOST_STEPS = 100, 16_000
_MOST_BYTES = 2**26
_RECORDED_STEPS = 8000
_RECORDINGS = 8
_RECORDING_SEED = 2**19
"""Far from the seeds that people evaluate with."""
_KEPT_EPISODE = 8
_SPREAD = 3**0.5
"""Uniform numbers within so much of 0 have a deviation of 1."""
_MOST_EXAMPLES, _EXAMPLE_BYTES = 8, 512


class Steps(NamedTuple):
    """The leaves of consecutive observations, as a policy takes them."""

    observations: list[np.ndarray]
    ends: np.ndarray
    first_state: np.ndarray | None = None

    def states(self, actor: Actor) -> list[np.ndarray]:
        """With memory, one array: the state that the actor has reached before each step."""
        return replay(actor, *self).states if actor.state_size else []

    def first(self, count: int) -> "Steps":
        return Steps([leaf[:count] for leaf in self.observations], self.ends[:count], self.first_state)


class Subject(NamedTuple):
    """What an export is made from and checked against."""

    actor: Actor
    """Plays the policy as it was trained."""
    policy: Policy
    observations: ObservationSample
    learning: Learning | None = None
    """For a trainable file."""


def gather(subject: Subject, request: Request) -> tuple[list[np.ndarray], Steps]:
    """Returns the policy's inputs to calibrate on, and the steps to check on: for 8 bits, only the last quarter."""
    agent, space = subject.actor, subject.actor.spaces.observation
    most = int(np.clip(_MOST_BYTES // space.tensor_nbytes, FEWEST_STEPS, MOST_STEPS))
    steps = _in_any_order(space.flatten(subject.observations.get()))
    if request.calibration is not None:
        steps = _steps_of(as_episodes(request.calibration, agent.spaces), agent)
    elif request.validation_env is not None and request.mode.name:
        steps = _steps_of(_recorded(agent, request, min(most, _RECORDED_STEPS)), agent)
    count, states = len(steps.ends), steps.states(agent)
    checked = min(count // 4, most // 4) if request.mode.eight_bits else min(count, most // 4)
    start = count - checked
    before = start or count
    rows = np.linspace(0, before - 1, min(before, most - checked)).astype(int)
    held_out = Steps(
        [leaf[start:] for leaf in steps.observations], steps.ends[start:], states[0][start] if states else None
    )
    calibration = [array[rows] for array in [*steps.observations, *states]]
    if request.calibration is not None and (kept := own_steps(subject)):  # A log may lack where the agent goes.
        own = [*kept.observations, *kept.states(agent)]
        calibration = list(map(np.concatenate, zip(calibration, own, strict=True)))
    return calibration, held_out


def own_steps(subject: Subject) -> Steps | None:
    """Returns observations from the agent's training. If only their statistics are left, it draws some from those."""
    space, encoder = subject.actor.spaces.observation, subject.policy.encoder
    leaves = space.flatten(subject.observations.get())
    if not subject.observations.is_real:
        if encoder.normalizer is None or encoder.normalizer.count.numpy() <= 0:
            return None
        maps, random = dict(zip(encoder.seen.paths, encoder.affine_maps(), strict=True)), np.random.default_rng(0)
        for index in encoder.normalized_leaves():
            leaf, (scale, offset, _) = space.leaves[index], maps[space.paths[index]]
            drawn = (random.uniform(-_SPREAD, _SPREAD, leaves[index].shape) - offset) / scale
            leaves[index] = drawn.clip(leaf.low, leaf.high).astype(leaves[index].dtype)
    return _in_any_order(leaves)


def _in_any_order(leaves: list[np.ndarray]) -> Steps:
    """Any order takes a memory away from zeros."""
    return Steps(leaves, np.arange(1, len(leaves[0]) + 1) % _KEPT_EPISODE == 0)


def examples(inputs: list[np.ndarray], ties: np.ndarray) -> list[np.ndarray]:
    """Returns the few rows that a self-test has room for. It avoids ties, which rounding may decide either way."""
    count = int(np.clip(_EXAMPLE_BYTES // sum(array[0].nbytes for array in inputs), 1, _MOST_EXAMPLES))
    is_tie = ties.any(axis=1)
    clear = np.flatnonzero(is_tie == is_tie.min())
    rows = clear[np.unique(np.linspace(len(clear) - 1, 0, count).astype(int))]
    return [array[rows] for array in inputs]


def _steps_of(episodes: Episodes, agent: Actor) -> Steps:
    if len(episodes) < FEWEST_STEPS:
        raise InputError(
            f"calibration has {len(episodes)} steps, but needs at least {FEWEST_STEPS}. Record a few thousand."
        )
    space = agent.spaces.observation
    return Steps(space.as_tensors(checked_leaves(space, episodes.observations)), episodes.ends)


def _recorded(agent: Actor, request: Request, steps: int) -> Episodes:
    """Sampled play shows what lies beside the greedy path, which is where a quantised policy strays to."""
    assert request.validation_env is not None
    each = -(-steps // _RECORDINGS)
    return Episodes.concatenate(
        record(
            agent, request.validation_env, steps=each, deterministic=part % 2 == 1, seed=_RECORDING_SEED + part * each
        )
        for part in range(_RECORDINGS)
    )
