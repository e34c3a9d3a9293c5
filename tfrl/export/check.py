"""Running an export against the agent that it came from."""

import functools
import math
import statistics
import timeit
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tfrl.core import Spaces
from tfrl.core.noise import draw_actions
from tfrl.envs.factory import EnvSource
from tfrl.evaluation.actors import BATCH_SIZE
from tfrl.evaluation.rollouts import evaluate
from tfrl.evaluation.verifying import compare
from tfrl.export.fineness import detail
from tfrl.export.steps import Steps
from tfrl.runtime import Actor
from tfrl.runtime.description import GREEDY, SAMPLE_WITH_LOG_PROB
from tfrl.runtime.exported import ExportedActor

KEPT_RETURN = 0.95
"""The share of the agent's return, and of its gain over random play, that an export must keep."""
_LEAST_OF_GAIN = 0.1
"""A return near 0 counts as this share of the gain, or it would allow no loss at all."""
_VALIDATION_SEED = 2**18
_TIMED_CALLS = 30
_LOG_PROB_ERROR = 1e-2
_LARGEST_LOG_PROB = 1e30
"""Far from its training, a deviation may near the end of float32, where each runtime overflows at its own point."""


class Agreement(NamedTuple):
    share: float
    """Of the steps, for the element of the action that agrees least."""
    errors: np.ndarray
    """The largest of each element."""
    worst_share: float = 1.0
    """With `finely`, the share of the worst kind of step."""

    @property
    def max_error(self) -> float:
        return float(self.errors.max())


def agreement(
    exported: ExportedActor,
    reference: Actor,
    steps: Steps,
    signature: str,
    tolerance: float,
    ties: ArrayLike = False,
    *,
    finely: bool = False,
) -> Agreement:
    """Each actor carries its own memory, and both get the same noise. Where `ties` is true, any action agrees.

    Args:
        finely: Whether small actions and rare choices must be kept too, whatever `tolerance` allows.
    """
    found, log_probs = _actions(exported, steps, signature)
    wanted, wanted_log_probs = _actions(reference, steps, GREEDY if signature == GREEDY else SAMPLE_WITH_LOG_PROB)
    space = reference.spaces.action
    same, errors = compare(space, found, wanted, tolerance)
    if log_probs and not exported.description.quantization:  # A quantised policy has probabilities of its own.
        close = np.isclose(log_probs[0], wanted_log_probs[0], _LOG_PROB_ERROR, _LOG_PROB_ERROR)
        has_meaning = abs(wanted_log_probs[0]) < _LARGEST_LOG_PROB
        same &= (close | ~has_meaning)[:, None]
    same, worst_share = same | ties, 1.0
    if finely:
        columns = np.hsplit(same, np.cumsum([leaf.size for leaf in space.leaves[:-1]], dtype=int))
        details = [detail(*each, steps.ends) for each in zip(space.leaves, found, wanted, columns, strict=True)]
        same, worst_share = np.hstack([each.same for each in details]), min(each.worst_share for each in details)
    # Each element by itself: in a large action, rounding would decide some near-tie on most rows.
    return Agreement(float(same.mean(axis=0).min()), np.where(ties, 0, errors).max(axis=0), worst_share)


def _actions(actor: Actor, steps: Steps, signature: str) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Returns the actions' leaves, and a list that has the log-probabilities if the signature gives them."""
    states, random, batches = steps.states(actor), np.random.default_rng(0), []
    act: Callable[..., Any] = functools.partial(actor.act_batch, deterministic=signature == GREEDY)
    for start in range(0, len(steps.ends), BATCH_SIZE):
        rows = slice(start, start + BATCH_SIZE)
        observations = actor.spaces.observation.unflatten(leaf[rows] for leaf in steps.observations)
        state = states[0][rows] if states else None
        call = actor.sample_batch if signature == SAMPLE_WITH_LOG_PROB else act
        actions, _, *log_probs = call(observations, state, seed=random)
        batches.append([*actor.spaces.action.flatten(actions), *log_probs])
    joined, count = list(map(np.concatenate, zip(*batches, strict=True))), len(actor.spaces.action.leaves)
    return joined[:count], joined[count:]


def latency(exported: Actor, steps: Steps) -> float:
    """Returns the median seconds of `act`, which also shows that a batch of one works."""
    observation = exported.spaces.observation.unflatten(leaf[0] for leaf in steps.observations)
    return statistics.median(timeit.repeat(lambda: exported.act(observation), number=1, repeat=_TIMED_CALLS))


class Returns:
    """What the agent and random play get on some episodes, to judge what an export gets on the same ones."""

    def __init__(self, agent: Actor, env: EnvSource, episodes: int, info_keys: Sequence[str]) -> None:
        self._options, self._info_keys = (env, episodes), info_keys
        self.agent, self.random = self.of(agent), self.of(_RandomActor(agent.spaces))

    def of(self, actor: Actor) -> dict[str, Any]:
        return evaluate(actor, *self._options, seed=_VALIDATION_SEED, info_keys=self._info_keys)

    def are_kept(self, scores: dict[str, Any]) -> bool:
        """Random play can cost so much that the gain over it says little, so the return itself counts too."""
        own = self.agent["episode_return"]
        gain = abs(own - self.random["episode_return"])
        allowed = (1 - KEPT_RETURN) * np.clip(abs(own), _LEAST_OF_GAIN * gain, gain)
        losses = np.subtract(self.agent["episode_returns"], scores["episode_returns"])
        # Chance alone may give this much, where a small change sends an episode another way.
        return bool(losses.mean() <= max(allowed, 2 * losses.std() / math.sqrt(len(losses))))


class _RandomActor(Actor):
    def __init__(self, spaces: Spaces) -> None:
        self.spaces, self.noise_generator = spaces, np.random.default_rng(0)

    def run_policy(self, inputs: list[np.ndarray], signature: str, fixed_rows: bool = False) -> list[np.ndarray]:
        return draw_actions(self.spaces, inputs, self.noise_generator)
