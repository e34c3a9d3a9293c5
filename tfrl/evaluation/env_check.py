"""Plays an env at random, and reports what is wrong or unusual in it and how to start training."""

import contextlib
import copy
import dataclasses
import shlex
import textwrap
import traceback
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from tfrl.core import InputError, real_number, whole_number
from tfrl.core.action_mask import KEY as MASK
from tfrl.core.action_mask import branches_of
from tfrl.envs.batch import EnvBatch
from tfrl.envs.factory import EnvSource, open_envs
from tfrl.envs.goals import ACHIEVED, DESIRED
from tfrl.envs.observations import with_action_mask
from tfrl.envs.team_envs import TeamEnvs
from tfrl.envs.vector import VectorEnvs
from tfrl.envs.wrappers import all_layers, has_attribute
from tfrl.evaluation.random_play import LONG, OPENING_STEPS, RandomPlay, has_time_limit, registered_limit

_GAMMA = 0.99
"""The agents' default discount."""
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
    steps, seed = whole_number("steps", steps, 2), whole_number("seed", seed, 0)
    seconds = real_number("seconds", seconds)
    limit = None if limit is None else whole_number("max_episode_steps", limit)
    report, has_env, watches = EnvReport(), False, dict[bool, _ReuseCheck]()

    def watched(env: Any) -> Any:
        """Also watches beneath a frame stack, which keeps the arrays that it is given."""
        nonlocal has_env
        has_env = True
        for layer in all_layers(env, having="stacked_obs"):
            if isinstance(layer, gym.wrappers.FrameStackObservation):
                stack.callback(setattr, layer, "env", layer.env)
                layer.env = watches[True] = _ReuseCheck(layer.env)
        return watches.setdefault(False, _ReuseCheck(env)) if isinstance(env, gym.Env) else env

    with contextlib.ExitStack() as stack:
        try:
            envs = stack.enter_context(open_envs(env, max_episode_steps=limit, wrap=watched))
            offered = _offers_mask(envs, seed)
            masked = offered and not isinstance(envs, VectorEnvs)
            report.findings += [_unused_mask(is_played=masked)] * offered
            if masked:
                envs = stack.enter_context(open_envs(with_action_mask(envs.first), max_episode_steps=limit))
            first = RandomPlay(envs, seed, min(OPENING_STEPS, steps // 2), 0.2 * seconds)
            play = RandomPlay(envs, seed, steps - first.calls, 0.8 * seconds, probing=True)
            if not offered and _can_mask(envs) and MASK in envs.info_of(0):
                report.findings.append(_unused_mask(is_played=False))
        except Exception as error:
            if not has_env:  # There is no env to report on.
                raise
            report.findings.append(Finding("error", _describe(error), is_fault=True))
            return report

        report.steps, report.sparse = len(play.rewards), bool(play.informative.mean() < 0.01)
        report.terminations, report.truncations = len(play.finals), play.truncations
        if play.episodes:
            report.episode_return = float(np.mean([episode.total_reward for episode in play.episodes]))
            report.episode_length = float(np.mean([episode.length for episode in play.episodes]))
        algorithm, settings = _agent_for(envs, play)
        if not play.episodes and not limit and play.calls >= LONG and not has_time_limit(envs):
            report.findings.append(_endless(play))
            limit = None if isinstance(envs, VectorEnvs) else LONG
        report.findings += _reward_findings(play, limit or registered_limit(envs), settings)
        report.findings += _observation_findings(envs, first, play)
        report.findings += [_reused_array(is_stacked=key) for key, watch in watches.items() if watch.has_reused]
    report.command = _command(env, words, algorithm, settings, masked, limit) if report.passed else None
    return report


class _ReuseCheck(gym.Wrapper):
    """Notices a step that changes the latest observation, by comparing that with its copy."""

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


def _reused_array(*, is_stacked: bool) -> Finding:
    harm = "tfrl copies each one, but a wrapper that keeps one would not"
    harm = "So the frames that FrameStackObservation stacks are all the latest" if is_stacked else harm
    message = f"The env's step changes the observation that it returned before. {harm}. Return a copy."
    return Finding("reused_array", message, is_fault=is_stacked)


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


def _endless(play: RandomPlay) -> Finding:
    return Finding(
        "endless",
        f"No episode ended in {play.calls:,} steps. If none ever does, training shows no return and tfrl.evaluate "
        "never finishes. Give --max-episode-steps, or max_episode_steps to fit, or for a vector env to make_vec.",
    )


def _reward_findings(play: RandomPlay, limit: int | None, settings: dict[str, Any]) -> Iterator[Finding]:
    """Yields what is odd in the rewards and the ends. Where a lower gamma is a way out, it adds that to `settings`."""
    finals, others = play.finals, play.others
    if len(play.rewards) >= LONG and not play.informative.any() and not settings.get("hindsight"):
        yield Finding(
            "no_signal",
            f"Every step paid {play.rewards[0]:g}, so random play met nothing to learn from. If training finds "
            "nothing either, reward progress, or set curiosity=tfrl.ICM().",
        )
    if play.fixed_length:
        yield Finding(
            "time_limit",
            f"Every episode was terminated after exactly {play.fixed_length:,} steps. If that is a time limit, return "
            "it as truncated, so that the agent bootstraps. If the task ends there, let the observation show the time.",
        )
        return
    if not play.may_gain_by_ending():
        return
    penalties = play.penalties()
    is_failure = bool(len(penalties))
    rate, final = others.mean(), (penalties if is_failure else finals).mean()
    horizon = play.longest if play.truncations else limit or np.inf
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


def _observation_findings(envs: EnvBatch, first: RandomPlay, play: RandomPlay) -> Iterator[Finding]:
    space = envs.spaces.observation
    for leaf, label, lowest, highest in zip(space.leaves, space.labels, play.lowest, play.highest, strict=True):
        for values, bounds, beyond in (lowest, leaf.low, np.less), (highest, leaf.high, np.greater):
            if len(found := np.argwhere(beyond(values, bounds) & ~np.isclose(values, bounds))):
                at = tuple(found[0].tolist())
                yield Finding(
                    "bounds",
                    f"{label}{list(at) or ''} reached {values[at]:.6g}, outside its bounds of {leaf.low[at]:.6g} and "
                    f"{leaf.high[at]:.6g}. tfrl takes such values, but they may show a bug. Fix it, or widen the Box.",
                )
                break
    if not all(map(data_equivalence, first.opening, play.opening)):
        yield Finding(
            "seed",
            "The same seed and actions gave other observations or rewards, so no seed will repeat a run. In reset, "
            "call super().reset(seed=seed) and clear all state, and draw only from self.np_random.",
        )


def _agent_for(envs: EnvBatch, play: RandomPlay) -> tuple[str, dict[str, Any]]:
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
