"""Running an export against the agent that it came from."""

import functools
import math
import timeit
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tfrl import backend
from tfrl.core import Spaces
from tfrl.core.files import size_of
from tfrl.core.noise import draw_actions
from tfrl.envs.factory import EnvSource
from tfrl.evaluation.actors import BATCH_SIZE
from tfrl.evaluation.rollouts import evaluate
from tfrl.evaluation.verifying import compare
from tfrl.export.modes import Mode
from tfrl.export.report import ExportReport
from tfrl.export.runtimes import ALIKE
from tfrl.export.steps import Data, Source, Steps
from tfrl.export.strict import detail
from tfrl.policies import FlatPolicy
from tfrl.policies.flow import FlowPolicy
from tfrl.runtime import Actor
from tfrl.runtime.description import DESCRIBE, GREEDY, SAMPLE_WITH_LOG_PROB, SCORES
from tfrl.runtime.exported import ExportedActor

KEPT_RETURN = 0.95
"""The share of the agent's return, and of its gain over random play, that an export must keep."""
_LEAST_OF_GAIN = 0.1
"""A return near 0 counts as this share of the gain, or it would allow no loss at all."""
_VALIDATION_SEED = 2**18
_TIMED_CALLS = 30
_FEW_STEPS = 32
_MOST_EXAMPLES, _EXAMPLE_BYTES = 8, 512
_LOG_PROB_ERROR = 1e-2
_LARGEST_LOG_PROB = 1e30
"""Far from its training, a deviation may near the end of float32, where each runtime overflows at its own point."""


class Mismatch(Exception):
    """Says how an export differs from the agent: in its actions, or with `of_return` in its return or cost."""

    def __init__(self, finding: str, *, of_return: bool = False) -> None:
        super().__init__(finding)
        self.of_return = of_return


class Agreement(NamedTuple):
    """How closely two actors agree on some steps."""

    share: float
    """The share of the steps that agree, for the element of the action that agrees least."""
    errors: np.ndarray
    """The largest error of each element."""
    worst_share: float
    """In a strict comparison the share for the worst kind of step, and otherwise 1."""


class Returns:
    """What the agent and random play earn on some episodes, to judge what an export earns on the same ones."""

    def __init__(self, agent: Actor, env: EnvSource, episodes: int, info_keys: Sequence[str]) -> None:
        self._play = functools.partial(evaluate, env=env, episodes=episodes, seed=_VALIDATION_SEED, info_keys=info_keys)
        self._agent, rule = self._play(agent), agent.cost_rule()
        self._info_keys, self._limit = info_keys, None
        if rule.is_needed and "episode_cost" in self._agent:
            self._info_keys, self._limit = [*info_keys, "episode_cost"], rule.limit
            self._play = functools.partial(self._play, cost_key=rule.key)
        self._random = self._play(_RandomActor(agent.spaces))

    def compare(self, exported: Actor) -> dict[str, Any]:
        """Plays the export and returns the report's fields about returns, or raises `Mismatch`."""
        scores = {"export": self._play(exported), "agent": self._agent, "random": self._random}
        found, agent, random = (each["episode_return"] for each in scores.values())
        # Random play can cost so much that the gain over it says little, so the return itself counts too.
        gain = abs(agent - random)
        allowed = (1 - KEPT_RETURN) * np.clip(abs(agent), _LEAST_OF_GAIN * gain, gain)
        losses = np.subtract(self._agent["episode_returns"], scores["export"]["episode_returns"])
        # Chance alone may lose two standard errors, where a small change sends an episode another way.
        if not losses.mean() <= max(allowed, 2 * losses.std() / math.sqrt(len(losses))):
            raise Mismatch(
                f"The export's return is {found:.5g}, where the agent's is {agent:.5g} and a random policy's "
                f"{random:.5g}",
                of_return=True,
            )
        if self._limit is not None:
            self._require_cost(scores["export"], self._limit)
        info = {key: {who: each[key] for who, each in scores.items()} for key in self._info_keys}
        return {"episode_return": found, "agent_return": agent, "random_return": random, "info": info}

    def _require_cost(self, scores: dict[str, Any], limit: float) -> None:
        found, agent = scores["episode_cost"], self._agent["episode_cost"]
        rises = np.subtract(scores["episode_costs"], self._agent["episode_costs"])
        if found > limit and rises.mean() > max((1 - KEPT_RETURN) * limit, 2 * rises.std() / math.sqrt(len(rises))):
            raise Mismatch(
                f"The export's cost is {found:.5g}, where the agent's is {agent:.5g} and cost_limit is {limit:g}",
                of_return=True,
            )


class Check:
    """Compares exports with one agent, on steps that are chosen once.

    Attributes:
        examples: A few rows of the policy's inputs, for a self-test and for comparing runtimes.
        min_agreement: The share of the steps on which each element of the action must agree.
    """

    def __init__(
        self, source: Source, mode: Mode, data: Data, returns: Returns | None, min_agreement: float | None
    ) -> None:
        self.data, self.min_agreement = data, mode.min_agreement if min_agreement is None else min_agreement
        self._agent, self._policy, self._mode, self._returns = source.agent, source.policy, mode, returns
        inputs = data.checked.inputs(self._agent)
        self._near_ties = self._ties(inputs, mode.tie_margin)
        # A self-test takes only steps on which the networks run.
        rows = self._policy.plans(inputs[-1])[:, 0] if isinstance(self._policy, FlowPolicy) else slice(None)
        self.examples = _examples([array[rows] for array in inputs], self._near_ties[rows])
        # With no return to judge by, a quantised policy must keep all detail, on the agent's own steps too.
        self._is_strict = mode.name is not None and returns is None
        self._greedy_ties = self._ties(inputs, 0) if self._is_strict else self._near_ties

    def run(self, exported: Actor, draft: Path, runtime: str) -> ExportReport:
        """Returns what it measured of an actor that plays the draft in the named runtime, or raises `Mismatch`."""
        assert isinstance(exported, ExportedActor)
        steps, space = self.data.checked, self._agent.spaces.action
        greedy = self._require_agreement(exported, GREEDY, steps, self._greedy_ties)
        if self._is_strict and (own := self.data.from_training):
            own = own._replace(ends=own.ends | steps.ends.all())
            self._require_agreement(exported, GREEDY, own, self._ties(own.inputs(self._agent), 0))
        for signature in exported.description.signatures:
            if signature == SCORES:
                self._require_same_scores(exported, steps.first(BATCH_SIZE))
            elif signature not in (GREEDY, DESCRIBE):
                self._require_agreement(exported, signature, steps, self._near_ties)
        errors = np.split(greedy.errors, np.cumsum([leaf.size for leaf in space.leaves[:-1]], dtype=int))
        seconds = latencies(exported, steps, self._policy.play_steps)
        return ExportReport(
            draft,
            self._mode.name,
            size_of(draft),
            float(seconds.mean()),
            len(steps.ends),
            greedy.share,
            float(greedy.errors.max()),
            checked_in=runtime,
            slowest_latency=float(seconds.max()),
            errors={name: each.tolist() for name, each in zip(space.tensor_names, errors, strict=True)},
            **(self._returns.compare(exported) if self._returns else {}),
        )

    def act_alike(self, first: ExportedActor, second: ExportedActor) -> bool:
        """Returns whether two runtimes choose the same actions with one model, on a few of the steps."""
        steps, ties = self.data.checked.first(_FEW_STEPS), self._near_ties[:_FEW_STEPS]
        return agreement(first, second, steps, GREEDY, self._mode.tolerance, ties).share >= ALIKE

    def _ties(self, inputs: list[np.ndarray], margin: float) -> np.ndarray:
        with backend.without_gradients():
            return backend.eager(lambda *inputs: [FlatPolicy(self._policy).ties(*inputs, margin=margin)])(*inputs)[0]

    def _require_same_scores(self, exported: Actor, steps: Steps) -> None:
        found, wanted = (each.run_policy(steps.observations, SCORES)[0] for each in (exported, self._agent))
        if not (error := abs(found - wanted).max()) <= self._mode.tolerance * abs(wanted).max():
            raise Mismatch(f"The export's scores differ from the agent's by up to {error:.3g}")

    def _require_agreement(self, exported: ExportedActor, signature: str, steps: Steps, ties: np.ndarray) -> Agreement:
        strict, least = self._is_strict and signature == GREEDY, self.min_agreement
        found = agreement(exported, self._agent, steps, signature, self._mode.tolerance, ties, strict=strict)
        among_few = 2 * least - 1  # A share of few steps is less sure, so it may have twice the misses.
        is_from_training = steps is not self.data.checked
        if found.share < (among_few if is_from_training else least):
            share = f"{found.share:.1%} of {len(steps.ends):,} steps{' from its training' * is_from_training}"
        elif found.worst_share < among_few:
            share = f"about {found.worst_share:.0%} of the steps that need a fine action or a rare choice"
        else:
            return found
        raise Mismatch(
            f"The export's {signature} signature acts like the agent on only {share}, and min_agreement is {least:g}"
            + f". Its largest error is {found.errors.max():.2g} of an action's range" * bool(0 < found.errors.max() < 1)
        )


def agreement(
    exported: ExportedActor,
    reference: Actor,
    steps: Steps,
    signature: str,
    tolerance: float,
    ties: ArrayLike = False,
    *,
    strict: bool = False,
) -> Agreement:
    """Runs one signature in two actors. Each carries its own memory, and both get the same noise.

    Args:
        ties: Where any action agrees.
        strict: Whether small actions and rare choices must be kept too, whatever `tolerance` allows.
    """
    found, log_probs = _actions(exported, steps, signature)
    is_sampled_with_odds = signature != GREEDY and reference.gives_log_probs
    wanted, wanted_log_probs = _actions(reference, steps, SAMPLE_WITH_LOG_PROB if is_sampled_with_odds else signature)
    space = reference.spaces.action
    same, errors = compare(space, found, wanted, tolerance)
    if log_probs and not exported.description.quantization:  # A quantised policy has probabilities of its own.
        close = np.isclose(log_probs[0], wanted_log_probs[0], _LOG_PROB_ERROR, _LOG_PROB_ERROR)
        has_meaning = abs(wanted_log_probs[0]) < _LARGEST_LOG_PROB
        same &= (close | ~has_meaning)[:, None]
    same, worst_share = same | ties, 1.0
    if strict:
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


def latencies(exported: Actor, steps: Steps, play_steps: int = 1) -> np.ndarray:
    """Returns the median seconds of `act` at each step of a chunk, which also shows that a batch of one works."""
    observation = exported.spaces.observation.unflatten(leaf[0] for leaf in steps.observations)
    seconds = timeit.repeat(lambda: exported.act(observation), number=1, repeat=_TIMED_CALLS * play_steps)
    return np.median(np.reshape(seconds, (-1, play_steps)), axis=0)


def _examples(inputs: list[np.ndarray], ties: np.ndarray) -> list[np.ndarray]:
    """Returns the few rows that a self-test has room for. It avoids ties, which rounding may decide either way."""
    count = int(np.clip(_EXAMPLE_BYTES // sum(array[0].nbytes for array in inputs), 1, _MOST_EXAMPLES))
    is_tie = ties.any(axis=1)
    clear = np.flatnonzero(is_tie == is_tie.min())
    rows = clear[np.unique(np.linspace(len(clear) - 1, 0, count).astype(int))]
    return [array[rows] for array in inputs]


class _RandomActor(Actor):
    def __init__(self, spaces: Spaces) -> None:
        self.spaces, self.noise_generator = spaces, np.random.default_rng(0)

    def run_policy(self, inputs: list[np.ndarray], signature: str, fixed_rows: bool = False) -> list[np.ndarray]:
        return draw_actions(self.spaces, inputs, self.noise_generator)
