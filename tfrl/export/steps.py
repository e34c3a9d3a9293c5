"""The steps that an export is calibrated on, and the others that it is checked on."""

from typing import NamedTuple

import numpy as np

from tfrl.core import InputError
from tfrl.envs.factory import EnvSource
from tfrl.episodes import Episodes
from tfrl.episodes.checking import checked_leaves
from tfrl.episodes.episodes import EpisodeSource, as_episodes
from tfrl.evaluation.actors import replay
from tfrl.evaluation.recording import record
from tfrl.export.learning import Learning
from tfrl.export.modes import Mode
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


class Steps(NamedTuple):
    """The leaves of consecutive observations, as a policy takes them."""

    observations: list[np.ndarray]
    ends: np.ndarray
    first_state: np.ndarray | None = None

    def states(self, actor: Actor) -> list[np.ndarray]:
        """Returns the state that the actor has reached before each step, in a list that is empty without memory."""
        return replay(actor, *self).states if actor.state_size else []

    def inputs(self, actor: Actor) -> list[np.ndarray]:
        """Returns the inputs of the actor's policy at each step."""
        return [*self.observations, *self.states(actor)]

    def first(self, count: int) -> "Steps":
        return Steps([leaf[:count] for leaf in self.observations], self.ends[:count], self.first_state)


class Source(NamedTuple):
    """What an export is made from and checked against."""

    agent: Actor
    policy: Policy
    observations: ObservationSample
    learning: Learning | None = None
    """The agent's update, for a trainable file."""


class Data(NamedTuple):
    """The steps of one export."""

    calibration: list[np.ndarray]
    """Rows of the policy's inputs to calibrate on."""
    checked: Steps
    """The steps to check on. For 8 bits they are the last quarter, which calibration does not see."""
    from_training: Steps | None
    """Beside a user's episodes, which may lack where the agent goes, observations that it kept from its training."""


def gather(source: Source, mode: Mode, episodes: EpisodeSource | None, env: EnvSource | None) -> Data:
    """Takes the steps from the episodes, or for a quantised export records them on the env, or uses the agent's own."""
    agent, space = source.agent, source.agent.spaces.observation
    most = int(np.clip(_MOST_BYTES // space.tensor_nbytes, FEWEST_STEPS, MOST_STEPS))
    length = max(_KEPT_EPISODE, source.policy.play_steps + 1)  # So that a second chunk is planned, from a history.
    steps, from_training = _in_any_order(space.flatten(source.observations.get()), length), None
    if episodes is not None:
        steps, from_training = _steps_of(as_episodes(episodes, agent.spaces), agent), _training_steps(source)
    elif env is not None and mode.name:
        steps = _steps_of(_recorded(agent, env, min(most, _RECORDED_STEPS)), agent)
    count, states = len(steps.ends), steps.states(agent)
    checked = min(count // 4, most // 4) if mode.eight_bits else min(count, most // 4)
    start = count - checked
    before = start or count
    rows = np.linspace(0, before - 1, min(before, most - checked)).astype(int)
    held_out = Steps(
        [leaf[start:] for leaf in steps.observations], steps.ends[start:], states[0][start] if states else None
    )
    calibration = [array[rows] for array in [*steps.observations, *states]]
    if from_training:
        calibration = list(map(np.concatenate, zip(calibration, from_training.inputs(agent), strict=True)))
    return Data(calibration, held_out, from_training)


def _training_steps(source: Source) -> Steps | None:
    """Returns observations from the agent's training. If only their statistics are left, it draws some from those."""
    space, encoder = source.agent.spaces.observation, source.policy.encoder
    leaves = space.flatten(source.observations.get())
    if not source.observations.is_real:
        if encoder.normalizer is None or encoder.normalizer.count.numpy() <= 0:
            return None
        maps, random = dict(zip(encoder.seen.paths, encoder.affine_maps(), strict=True)), np.random.default_rng(0)
        for index in encoder.normalized_leaves():
            leaf, (scale, offset, _) = space.leaves[index], maps[space.paths[index]]
            drawn = (random.uniform(-_SPREAD, _SPREAD, leaves[index].shape) - offset) / scale
            leaves[index] = drawn.clip(leaf.low, leaf.high).astype(leaves[index].dtype)
    return _in_any_order(leaves)


def _in_any_order(leaves: list[np.ndarray], length: int = _KEPT_EPISODE) -> Steps:
    """Cuts unrelated observations into short episodes, so that a recurrent policy leaves its first state."""
    return Steps(leaves, np.arange(1, len(leaves[0]) + 1) % length == 0)


def _steps_of(episodes: Episodes, agent: Actor) -> Steps:
    if len(episodes) < FEWEST_STEPS:
        raise InputError(
            f"calibration has {len(episodes)} steps, but needs at least {FEWEST_STEPS}. Record a few thousand."
        )
    space = agent.spaces.observation
    return Steps(space.as_tensors(checked_leaves(space, episodes.observations)), episodes.ends)


def _recorded(agent: Actor, env: EnvSource, steps: int) -> Episodes:
    """Records half greedy and half sampled play, since a quantised policy strays beside the greedy path."""
    each = -(-steps // _RECORDINGS)
    return Episodes.concatenate(
        record(agent, env, steps=each, deterministic=part % 2 == 1, seed=_RECORDING_SEED + part * each)
        for part in range(_RECORDINGS)
    )
