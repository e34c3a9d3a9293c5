"""Plays an env at random, and reports what is wrong or unusual in it and how to start training."""

import contextlib
import copy
import dataclasses
import shlex
import textwrap
import time
import traceback
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from tfrl.core import InputError, real_number, whole_number
from tfrl.core.action_mask import KEY as MASK
from tfrl.core.action_mask import branches_of
from tfrl.core.noise import draw_actions
from tfrl.envs.batch import EnvBatch
from tfrl.envs.factory import EnvSource, open_envs
from tfrl.envs.goals import ACHIEVED, DESIRED
from tfrl.envs.observations import with_action_mask
from tfrl.envs.scores import Episode
from tfrl.envs.team_envs import TeamEnvs
from tfrl.envs.vector import VectorEnvs
from tfrl.envs.wrappers import all_layers, has_attribute, normalized_observations_error

_GAMMA = 0.99
"""The agents' default discount."""
_REPEATED_STEPS = 200
_LONG = 1000
"""So many steps without an end, or without a change of reward, are worth a warning."""
_SLOW_STEP = 0.01
"""From so many seconds a step, an agent that replays its steps learns sooner."""


class Finding(NamedTuple):
    """One thing that is wrong or unusual in an env. A fault would make training fail or go wrong."""

    kind: str
    message: str
    is_fault: bool = False


@dataclasses.dataclass(repr=False)
class EnvReport:
    """What `tfrl.check` found. Print it to read it.

    Attributes:
        findings: Each has a `message` with the way out, `is_fault`, and a `kind`: "error", "mask", "endless",
            "time_limit", "no_signal", "early_end", "bounds", "seed" or "reused_array".
        steps: The number of steps that the figures come from.
        episode_return: The mean return of the episodes that ended, or None if none did.
        episode_length: Their mean length.
        terminations: How many of them were terminated.
        truncations: How many were truncated.
        sparse: Whether fewer than one step in a hundred had an outcome that differed from the usual one.
        command: How to start training: a command line for an id, and otherwise Python in which the env is `env`.
            It is None after a fault.
    """

    findings: list[Finding] = dataclasses.field(default_factory=list)
    steps: int = 0
    episode_return: float | None = None
    episode_length: float | None = None
    terminations: int = 0
    truncations: int = 0
    sparse: bool = False
    command: str | None = None

    @property
    def passed(self) -> bool:
        """Whether no finding is a fault."""
        return not any(finding.is_fault for finding in self.findings)

    def __repr__(self) -> str:
        lines = [f"Random play took {self.steps:,} steps{', with sparse rewards' * self.sparse}."] * bool(self.steps)
        if self.episode_return is not None:
            lines += [
                f"Episodes: {self.terminations:,} terminated and {self.truncations:,} truncated, with a mean return "
                f"of {self.episode_return:,.5g} and a mean length of {self.episode_length:,.1f}."
            ]
        elif self.steps:
            lines += ["No episode ended."]
        for finding in self.findings:
            text = f"{'Fault' if finding.is_fault else 'Warning'}: {finding.message}"
            lines += textwrap.wrap(text, 110, subsequent_indent="  ", break_on_hyphens=False, break_long_words=False)
        return "\n".join([*lines, f"Start with: {self.command}" if self.passed else "Fix that, and check again."])


def check(
    env: EnvSource, *, steps: int = 10_000, seconds: float = 5, seed: int = 0, max_episode_steps: int | None = None
) -> EnvReport:
    """Plays an env at random, and reports what is wrong or unusual in it, and how to start training.

    Args:
        env: Anything that `fit` takes. An env that you give is reset and stepped, but not closed.
        steps: The most calls of the env's `step`.
        seconds: The most time to play for, from the first step on. A reset or a step is never interrupted.
        seed: Seeds the env and the actions.
        max_episode_steps: Truncates episodes.
    """
    return check_as(env, [env] if isinstance(env, str) else [], steps, seconds, seed, max_episode_steps)


def check_as(env: EnvSource, words: list[str], steps: int, seconds: float, seed: int, limit: int | None) -> EnvReport:
    """Runs `check`. `words` name the env on a command line, and without any the report's command is Python."""
    steps, seconds, seed = (
        whole_number("steps", steps, 2),
        real_number("seconds", seconds),
        whole_number("seed", seed, 0),
    )
    limit = None if limit is None else whole_number("max_episode_steps", limit)
    report = EnvReport()
    with contextlib.ExitStack() as stack:
        reuse = _ReuseCheck(stack)
        try:
            envs = stack.enter_context(open_envs(env, max_episode_steps=limit, wrap=reuse.attach))
            if envs.normalizes_observations:
                raise normalized_observations_error("The env is behind")
            offered = _offers_mask(envs, seed)
            masked = offered and not isinstance(envs, VectorEnvs)
            report.findings += [_unused_mask(is_played=masked)] * offered
            if masked:
                envs = stack.enter_context(open_envs(with_action_mask(envs.first), max_episode_steps=limit))
            first = _Play(envs, seed, min(_REPEATED_STEPS, steps // 2), 0.2 * seconds)
            play = _Play(envs, seed, steps - first.calls, 0.8 * seconds)
            if not offered and _can_mask(envs) and MASK in envs.info_of(0):
                report.findings.append(_unused_mask(is_played=False))
        except Exception as error:
            if not reuse.has_env:  # There is no env to report on.
                raise
            report.findings.append(Finding("error", _describe(error), is_fault=True))
            return report

        report.steps, report.sparse = len(play.rewards), bool(play.informative.mean() < 0.01)
        report.terminations = int(play.terminated.sum())
        report.truncations = len(play.lengths) - report.terminations
        if play.lengths:
            report.episode_return, report.episode_length = float(np.mean(play.returns)), float(np.mean(play.lengths))
        algorithm, settings = _agent_for(envs, play)
        if not play.lengths and not limit and play.calls >= _LONG and not _has_time_limit(envs):
            report.findings.append(_endless(play))
            limit = None if isinstance(envs, VectorEnvs) else _LONG
        report.findings += _reward_findings(play, limit or _registered_limit(envs), settings)
        report.findings += [*_observation_findings(envs, first, play), *reuse.findings()]
    report.command = _command(env, words, algorithm, settings, masked, limit) if report.passed else None
    return report


class _Play:
    """Random legal steps from a seed, until either budget is spent, and what came of them.

    Attributes:
        opening: The observations and rewards of the first steps.
        lowest: For each leaf of the observation, the least value of each element. `highest` has the greatest.
        informative: Which steps paid other than the commonest reward, or ended a run of rewards that are not zero.
        finals: The rewards of the steps that terminated. `others` has the rest.
    """

    def __init__(self, envs: EnvBatch, seed: int, steps: int, seconds: float) -> None:
        random, spaces = np.random.default_rng(seed).spawn(1)[0], envs.spaces
        self.lowest = [leaf.high.copy() for leaf in spaces.observation.leaves]
        self.highest = [leaf.low.copy() for leaf in spaces.observation.leaves]
        self.opening: list[Any] = []
        self.calls, outcomes, durations = 0, list[tuple[float, bool]](), []
        envs.start(seed)
        deadline = np.inf
        while self.calls < steps and time.monotonic() < deadline:
            seen = envs.observe()
            actions, start = spaces.action.from_tensors(draw_actions(spaces, seen, random)), time.monotonic()
            step = envs.step(actions)
            durations.append(time.monotonic() - start)
            self.calls, deadline = self.calls + 1, min(deadline, time.monotonic() + seconds)  # Step 1 may compile.
            rows = zip(envs.true_rewards, step.terminations, step.real, strict=True)
            outcomes += [(reward, terminated) for reward, terminated, real in rows if real]
            for index, both in enumerate(map(np.concatenate, zip(seen, step.next_observations, strict=True))):
                self.lowest[index] = np.minimum(self.lowest[index], both.min(axis=0))
                self.highest[index] = np.maximum(self.highest[index], both.max(axis=0))
            if self.calls <= _REPEATED_STEPS:  # One row is enough, and a vector env may have thousands.
                self.opening.append([*(leaf[0].copy() for leaf in seen), np.array(envs.true_rewards[0])])
        episodes = envs.pop_finished()
        self.returns, self.lengths = [each.total_reward for each in episodes], [each.length for each in episodes]
        self.rewards, ends = np.reshape(outcomes or [(0.0, False)], (-1, 2)).T
        self.terminated, self.step_seconds = ends != 0, float(np.median(durations)) / envs.size
        values, counts = np.unique(self.rewards, return_counts=True)
        usual = values[counts.argmax()]
        self.informative = (self.rewards != usual) | (self.terminated & (usual != 0))
        self.finals, self.others = self.rewards[self.terminated], self.rewards[~self.terminated]

    def may_gain_by_ending(self) -> bool:
        """Ending is no way to cheat where it is hard to reach, where steps often pay, or ends pay as a goal does."""
        finals, others = self.finals, self.others
        return 0 < len(others) < 500 * len(finals) and max((others > 0).mean(), (finals > 0).mean()) <= 0.05

    def penalties(self) -> np.ndarray:
        """Returns the rewards of the terminations that paid less than any other step, unless those are rare."""
        found = self.finals[self.finals < self.others.min()]
        return found if len(found) >= len(self.finals) / 4 else found[:0]


@dataclasses.dataclass
class Scoring:
    """How to score an episode of an env so that failing early does not pay, as found by random play.

    Attributes:
        limit: Where episodes are cut, unless the env does that itself.
        length: The steps of a whole episode. `episode_seconds` is the time that the env takes for them.
        failure: A termination that pays less than this is a failure. It is None where the return is the score.
        lost_step: What each step counts as that a failure cuts off.
    """

    limit: int | None
    length: int
    episode_seconds: float
    failure: float | None = None
    lost_step: float = 0.0

    @classmethod
    def of(cls, env: EnvSource, seed: int, limit: int | None) -> "Scoring":
        with open_envs(env, max_episode_steps=limit) as envs:
            play = _Play(envs, seed, steps=5000, seconds=3)
            longest, truncates = max(play.lengths, default=0), len(play.finals) < len(play.lengths)
            length = limit or _registered_limit(envs) or (longest if truncates else max(_LONG, 2 * longest))
            if not (truncates or _has_time_limit(envs) or isinstance(envs, VectorEnvs)):
                limit = length
        scoring = cls(limit, length, max(length * play.step_seconds, 1e-6))
        if play.may_gain_by_ending() and play.others.mean() < 0 and len(penalties := play.penalties()):
            scoring.lost_step = float(play.others.min())
            scoring.failure = (float(penalties.max()) + scoring.lost_step) / 2
        return scoring

    def score(self, episode: Episode) -> float:
        final = episode.terminal_reward
        has_failed = final is not None and self.failure is not None and final < self.failure
        return episode.total_reward + has_failed * self.lost_step * max(0, self.length - episode.length)

    def __str__(self) -> str:
        text = f"The score is the return{f' of up to {self.limit:,} steps' if self.limit else ''}."
        charge = f" A failure adds {self.lost_step:.3g} for each of the {self.length:,} steps that it cuts off."
        return text + charge * (self.failure is not None)


class _ReuseCheck:
    """Notices an env whose step changes an observation that it has returned, until `stack` closes."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._stack, self._watches, self.has_env = stack, dict[bool, _Watch](), False

    def attach(self, env: Any) -> Any:
        """Returns the env to play. It also watches beneath a frame stack, which keeps the arrays that it is given."""
        self.has_env = True
        for layer in all_layers(env, having="stacked_obs"):
            if isinstance(layer, gym.wrappers.FrameStackObservation):
                self._stack.callback(setattr, layer, "env", layer.env)
                layer.env = self._watches[True] = _Watch(layer.env)
        return self._watches.setdefault(False, _Watch(env)) if isinstance(env, gym.Env) else env

    def findings(self) -> Iterator[Finding]:
        for is_stacked, watch in self._watches.items():
            harm = "tfrl copies each one, but a wrapper that keeps one would not"
            harm = "So the frames that FrameStackObservation stacks are all the latest" if is_stacked else harm
            if watch.has_reused:
                message = f"The env's step changes the observation that it returned before. {harm}. Return a copy."
                yield Finding("reused_array", message, is_fault=is_stacked)


class _Watch(gym.Wrapper):
    """Compares the latest observation with its copy after each step."""

    has_reused = False

    def reset(self, **options: Any) -> Any:
        return self._keep(self.env.reset(**options))

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.has_reused = self.has_reused or not data_equivalence(self._latest, self._copy, exact=True)
        return self._keep(result)

    def _keep(self, result: Any) -> Any:
        self._latest = result[0] if isinstance(result, tuple) else None  # The batch explains a malformed result.
        self._copy = copy.deepcopy(self._latest)
        return result


def _describe(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return (
        f"The env raised {error!r} at {frame.filename}:{frame.lineno}, which would stop training. It must take every "
        f"action in its space, or name the legal ones in info[{MASK!r}]."
    )


def _can_mask(envs: EnvBatch) -> bool:
    return not envs.spaces.mask and bool(branches_of(envs.spaces.action))


def _offers_mask(envs: EnvBatch, seed: int) -> bool:
    """Looks for an unused mask before the first step, since an illegal action may break the env."""
    if not _can_mask(envs):
        return False
    envs.start(seed)
    if isinstance(envs, TeamEnvs):
        return MASK in envs.info_of(0)
    return has_attribute(envs.first, "action_masks") or MASK in (envs.first.reset(seed=seed)[1] or {})


def _unused_mask(*, is_played: bool) -> Finding:
    way_out = "Give --mask-actions, or wrap it in tfrl.envs.with_action_mask, as this check did."
    if not is_played:
        way_out = "Wrap each single env in tfrl.envs.with_action_mask, which needs a mask from reset as from step."
    return Finding("mask", f"The env offers an action mask, but an agent would not use it. {way_out}")


def _registered_limit(envs: EnvBatch) -> int | None:
    return getattr(envs.first.spec, "max_episode_steps", None)


def _has_time_limit(envs: EnvBatch) -> bool:
    is_wrapped = any(isinstance(layer, gym.wrappers.TimeLimit) for layer in all_layers(envs.first))
    return bool(is_wrapped or _registered_limit(envs) or envs.spaces.preprocessing)  # ALE has a limit of its own.


def _endless(play: _Play) -> Finding:
    return Finding(
        "endless",
        f"No episode ended in {play.calls:,} steps. If none ever does, training shows no return and tfrl.evaluate "
        "never finishes. Give --max-episode-steps, or max_episode_steps to fit, or for a vector env to make_vec.",
    )


def _reward_findings(play: _Play, limit: int | None, settings: dict[str, Any]) -> Iterator[Finding]:
    """Yields what is odd in the rewards and the ends. Where a lower gamma is a way out, it adds that to `settings`."""
    finals, others = play.finals, play.others
    if len(play.rewards) >= _LONG and not play.informative.any() and not settings.get("hindsight"):
        yield Finding(
            "no_signal",
            f"Every step paid {play.rewards[0]:g}, so random play met nothing to learn from. If training finds "
            "nothing either, reward progress, or set curiosity=tfrl.ICM().",
        )
    if len(finals) == len(play.lengths) >= 3 and min(play.lengths) == max(play.lengths) > 1:
        yield Finding(
            "time_limit",
            f"Every episode was terminated after exactly {play.lengths[0]:,} steps. If that is a time limit, return "
            "it as truncated, so that the agent bootstraps. If the task ends there, let the observation show the time.",
        )
        return
    if not play.may_gain_by_ending():
        return
    penalties = play.penalties()
    is_failure = bool(len(penalties))
    rate, final = others.mean(), (penalties if is_failure else finals).mean()
    horizon = max(play.lengths) if len(finals) < len(play.lengths) else limit or np.inf
    onward = rate * (1 - _GAMMA**horizon) / (1 - _GAMMA)
    if rate >= 0 or final <= onward:
        return
    facts = f"A step pays {rate:.3g} on average, so going on is worth {onward:.3g} at a gamma of {_GAMMA}, "
    facts += f"and terminating pays {final:.3g}."
    reading = (
        "If terminating is the goal, that is as it should be. If it is a failure, an agent may learn to fail early."
    )
    way_out = f"Let a failure pay less than {onward:.3g}, or add {-others.min():.3g} to the reward of every step"
    if is_failure:
        reading = "That looks like a penalty, but is too small: an agent may learn to fail early, as its return rises."
        if (gamma := round(float(1 - 3 * rate / final), 2)) >= 0.8:  # Going on then costs a third of the penalty.
            settings["gamma"], way_out = gamma, f"{way_out}, or set gamma={gamma}"
    yield Finding("early_end", f"{facts} {reading} {way_out}.")


def _observation_findings(envs: EnvBatch, first: _Play, play: _Play) -> Iterator[Finding]:
    space = envs.spaces.observation
    for leaf, label, lowest, highest in zip(space.leaves, space.labels, play.lowest, play.highest, strict=True):
        for values, bounds, beyond in (lowest, leaf.low, np.less), (highest, leaf.high, np.greater):
            if len(found := np.argwhere(beyond(values, bounds) & ~np.isclose(values, bounds))):
                at = tuple(found[0].tolist())
                yield Finding(
                    "bounds",
                    f"{label}{list(at) or ''} reached {values[at]:.4g}, outside its bounds of {leaf.low[at]:.4g} and "
                    f"{leaf.high[at]:.4g}. tfrl takes such values, but they may show a bug. Fix it, or widen the Box.",
                )
                break
    if not all(map(data_equivalence, first.opening, play.opening)):
        yield Finding(
            "seed",
            "The same seed and actions gave other observations or rewards, so no seed will repeat a run. In reset, "
            "call super().reset(seed=seed) and clear all state, and draw only from self.np_random.",
        )


def _agent_for(envs: EnvBatch, play: _Play) -> tuple[str, dict[str, Any]]:
    """Returns an algorithm and its settings. PPO takes every env, and SAC makes more of scarce steps."""
    if isinstance(envs, TeamEnvs) or not all(leaf.bounded.all() for leaf in envs.spaces.action.leaves):
        return "PPO", {}
    if envs.spaces.observation.entries.keys() >= {ACHIEVED, DESIRED} and has_attribute(envs.first, "compute_reward"):
        return "SAC", {"hindsight": True}
    return "SAC" if play.step_seconds > _SLOW_STEP else "PPO", {}


def _command(env: Any, words: list[str], name: str, settings: Mapping[str, Any], mask: bool, limit: int | None) -> str:
    if words:
        flags = ["--mask-actions"] * mask + ["--max-episode-steps", str(limit)] * bool(limit)
        flags += [word for key, value in settings.items() for word in ("--set", f"{key}={value}".lower())]
        return shlex.join(["tfrl", "train", name.lower(), *words, *flags])
    source = "env"
    if mask:
        source = "lambda: tfrl.envs.with_action_mask(env())" if callable(env) else "tfrl.envs.with_action_mask(env)"
    keywords = "".join(f", {key}={value}" for key, value in settings.items())
    return f"tfrl.{name}({source}{keywords}).fit({source}, steps=100_000{f', max_episode_steps={limit}' * bool(limit)})"
