"""Generated logs, each with an actor whose mean return is known."""

import functools
import itertools
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete
from scipy.special import softmax
from scipy.stats import norm

import tfrl


class Batched(tfrl.runtime.Actor):
    """An actor that applies a rule to whole batches, which is much quicker than a controller."""

    def __init__(self, spaces, rule):
        self.spaces, self._rule = spaces, rule

    def act_batch(self, observations, state=None, **_):
        return self._rule(observations), None


class Case(NamedTuple):
    actor: Batched
    log: tfrl.Episodes
    truth: float
    scale: float
    """The size of a difference between two policies that matters. A useful interval is narrower."""


class Choices:
    """A logged controller that prefers choices by the second and third numbers, strongly if the overlap is poor."""

    def __init__(self, count):
        self.space = Discrete(count)

    def sample(self, seen, wanted, good, random):
        tastes = np.linspace(-1, 1, self.space.n)
        probs = softmax((0.3 if good else 2.5) * tastes * (seen[:, 1:2] - seen[:, 2:3] / 2), axis=1)
        actions = (random.random((len(seen), 1)) > probs.cumsum(axis=1)[:, :-1]).sum(axis=1)
        return actions, np.log(probs[np.arange(len(seen)), actions])


class Amounts:
    """A logged controller with Gaussian noise: wide around half the actor's action, or narrow and off to one side."""

    def __init__(self, count):
        self.space = Box(-20, 20, (count,))

    def sample(self, seen, wanted, good, random):
        mean, deviation = (wanted / 2, 0.8) if good else (wanted / 2 + 0.4, 0.3)
        actions = random.normal(mean, deviation)
        return actions, norm.logpdf(actions, mean, deviation).sum(axis=1)


class Task:
    """Observations start normal and drift to 0. `push` adds the action's effect, and `pay` gives the mean reward."""

    def __init__(self, logger, rule, pay, *, horizon=1, push=None, noise=None, fails=None, scale=1.0):
        self.logger, self.rule, self.pay, self.horizon, self.scale = logger, rule, pay, horizon, scale
        self.push, self.noise, self.fails = push, noise, fails

    def _play(self, episodes, width, choose, random):
        seen, alive = random.normal(size=(episodes, width)), np.ones(episodes, bool)
        for _ in range(self.horizon):
            actions, log_probs = choose(seen)
            after = 0.8 * seen + 0.6 * random.normal(size=seen.shape)
            if self.push:
                after[:, :2] += self.push(seen, actions)
            ended = self.fails(after) if self.fails else np.full(episodes, self.horizon == 1)
            yield seen, actions, self.pay(seen, actions), ended, log_probs, alive
            seen, alive = after, alive & ~ended

    @functools.cached_property
    def truth(self):
        """Only the first five numbers matter."""
        episodes = 2_000_000 // self.horizon
        played = self._play(episodes, 5, lambda seen: (self.rule(seen), None), np.random.default_rng(0))
        return sum(paid @ alive for _, _, paid, _, _, alive in played) / episodes

    def case(self, seed, rows=10_000, *, width=5, good=True, known=True):
        random = np.random.default_rng([seed, width, good, known])
        choose = lambda seen: self.logger.sample(seen, self.rule(seen), good, random)  # noqa: E731
        played = zip(*self._play(rows // self.horizon, width, choose, random), strict=True)
        *fields, alive = (np.stack(each, axis=1) for each in played)
        seen, actions, paid, ended, log_probs = (each[alive] for each in fields)
        paid = random.random(len(paid)) < paid if self.noise is None else random.normal(paid, self.noise)
        spaces = tfrl.Spaces(Box(-np.inf, np.inf, (width,)), self.logger.space)
        cut = (np.nonzero(alive)[1] == self.horizon - 1) & ~ended
        log = tfrl.Episodes(seen, actions, paid, ended, cut, spaces=spaces, log_probs=log_probs if known else None)
        return Case(Batched(spaces, self.rule), log, self.truth, self.scale)


def _sign(seen):
    return 1 * (seen[:, 0] > 0)


def _clicks(rate):
    """Four items, of which the one that suits the first two numbers is clicked three times as often."""

    def pay(seen, items):
        return rate * np.where(items == 2 * _sign(seen) + (seen[:, 1] > 0.5), 1.5, 0.5) * (1 + np.tanh(seen[:, 2]) / 4)

    return Task(Choices(4), lambda seen: 2 * _sign(seen) + (seen[:, 1] > 0), pay, scale=0.4 * rate**0.5)


def _nudge(seen, actions):
    return np.outer(2 * actions - 1, [-0.4, 0.1])


TASKS = {
    "clicks at 0.2%": _clicks(0.002),
    "clicks at 5%": _clicks(0.05),
    "clicks at 50%": _clicks(0.5),
    "a dose": Task(
        Amounts(1),
        lambda seen: np.tanh(seen[:, :1]),
        lambda seen, doses: seen[:, 1] / 2 + np.exp(-np.square(doses[:, 0] - seen[:, 0])),
        noise=0.3,
        scale=0.3,
    ),
    "a sign, 50 steps": Task(Choices(2), _sign, lambda seen, signs: 1.0 * (signs == _sign(seen)), horizon=50, scale=10),
    "steering, 5 steps": Task(
        Choices(2), _sign, lambda seen, _: -abs(seen[:, 0]) + seen[:, 1] / 4, horizon=5, push=_nudge, noise=0.3
    ),
    "balancing, 20 steps": Task(
        Choices(2),
        _sign,
        lambda seen, _: np.ones(len(seen)),
        horizon=20,
        push=_nudge,
        fails=lambda seen: abs(seen[:, 0]) > 2,
        scale=6,
    ),
    "a regulator, 20 steps": Task(
        Amounts(2),
        lambda seen: -0.6 * seen[:, :2],
        lambda seen, forces: -np.square(seen[:, 0] + seen[:, 1]) / 2 - np.square(forces).sum(axis=1) / 4,
        horizon=20,
        push=lambda _, forces: forces / 2,
        noise=0.1,
        scale=10,
    ),
    "twelve offers": Task(
        Choices(12),
        lambda seen: (2 * (seen[:, 0] + seen[:, 3]) + 6).clip(0, 11).astype(int),
        lambda seen, offers: 0.4 * np.exp(-abs(offers - 6 - 2 * seen[:, 0]) / 2) * (1 + (seen[:, 1] * seen[:, 4] > 0)),
        scale=0.25,
    ),
    "a stock, 40 steps": Task(
        Choices(3),
        lambda seen: np.digitize(seen[:, 1] - seen[:, 0], [-0.5, 0.7]),
        lambda seen, orders: np.minimum(seen[:, 0], seen[:, 1]) - 0.4 * np.maximum(seen[:, 0], 0) - orders / 10,
        horizon=40,
        push=lambda _, orders: np.outer(orders - 1, [0.5, 0]),
        noise=0.5,
        scale=20,
    ),
    "a tank, 80 steps": Task(
        Amounts(1),
        lambda seen: np.tanh(seen[:, 1:2] - seen[:, :1]),
        lambda seen, flows: np.exp(-np.square(seen[:, 0] - seen[:, 1]) / 2) - abs(flows[:, 0]) / 10,
        horizon=80,
        push=lambda seen, flows: flows * [0.6, 0] + np.sin(seen[:, 3:4]) * [0, 0.2],
        noise=0.2,
        scale=20,
    ),
}


class Score(NamedTuple):
    """What `tfrl.estimate` made of one log. Errors and widths are in the task's `scale`, and NaN without an answer."""

    good: bool
    holds: bool
    width: float
    error: float
    self_normalized_error: float


def scores(task, seeds):
    """Estimates from logs of 5 and 50 numbers, with good and poor overlap, and with and without probabilities."""
    for seed, width, good, known in itertools.product(seeds, (5, 50), (True, False), (True, False)):
        actor, log, truth, scale = task.case(seed, width=width, good=good, known=known)
        found = tfrl.estimate(actor, log, max_episode_steps=task.horizon)
        errors = ((found[key] - truth) / scale for key in ("episode_return", "self_normalized"))
        width = np.nan if found["reason"] else (found["high"] - found["low"]) / scale
        yield Score(good, found["low"] - 1e-9 <= truth <= found["high"] + 1e-9, width, *errors)
