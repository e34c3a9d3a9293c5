"""Which settings are searched, and which values come next."""

import dataclasses
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import tfrl
from tfrl.core import InputError, suggest
from tfrl.tuning.study import Trial

if TYPE_CHECKING:
    from tfrl.agents import Agent

_RANGES = {
    "gamma": (1e-4, 0.2),
    "gae_lambda": (0.002, 0.2),
    "q_lambda": (0.01, 0.5),
    "entropy_weight": (1e-4, 0.05),
    "n_step": (1, 10),
    "learning_rate": (0.1, 10.0),
    "updates_per_step": (0.2, 2.0),
}
"""The bounds of each setting's coordinate, which is sampled on a logarithmic scale."""
_DISCOUNTS, _RELATIVE = ("gamma", "gae_lambda", "q_lambda"), ("learning_rate", "updates_per_step")
"""A discount's coordinate is its distance from 1, and a relative setting's is its ratio to the default."""
_FAMILIES = {
    "OnPolicyAgent": ("gamma", "gae_lambda", "learning_rate", "entropy_weight"),
    "PQN": ("gamma", "q_lambda", "learning_rate"),
    "ReplayAgent": ("gamma", "n_step", "learning_rate", "updates_per_step"),
}
_REFUSED = "GAIL", "BC", "FlowBC", "IQL", "Bandit"
_PROBES: list[dict[str, float]] = [
    {},
    {"gamma": 5e-4, "gae_lambda": 0.01},
    {"gamma": 0.1},
    {"learning_rate": 3.0},
    {"learning_rate": 0.3},
    {"entropy_weight": 0.01, "updates_per_step": 0.3},
]
"""The coordinates that the first trials change in the best settings so far. A sampler needs dozens to find them."""


def checked_algorithm(algorithm: Any) -> "type[Agent]":
    """Returns the class of an algorithm that can be tuned, from itself or its name."""
    name = next((each for each in tfrl.ALGORITHMS if each.lower() == str(algorithm).lower()), "")
    known = [each.lower() for each in tfrl.ALGORITHMS if each not in _REFUSED]
    if isinstance(algorithm, str) and name not in _REFUSED:
        if not name:
            raise InputError(f"There is no algorithm {algorithm!r}. {suggest(algorithm.lower(), known)}")
        algorithm = getattr(tfrl, name)
    bases = _bases(algorithm) if isinstance(algorithm, type) else [name]
    for name in set(bases) & set(_REFUSED):
        raise InputError(f"{name} learns from recorded episodes, so it has no search space. Tune {', '.join(known)}.")
    if not _FAMILIES.keys() & bases:
        raise InputError(f"algorithm is {algorithm!r}, but must be a class such as tfrl.PPO, or the name of one.")
    return algorithm


def _bases(algorithm: type) -> list[str]:
    return [base.__name__ for base in algorithm.__mro__ if base.__module__.startswith("tfrl.")]


@dataclasses.dataclass
class SearchSpace:
    """The settings to search, each with its default for the env."""

    defaults: dict[str, float]

    @classmethod
    def of(cls, agent: "Agent", fixed: Collection[str]) -> "SearchSpace":
        names = next(_FAMILIES[base] for base in _bases(type(agent)) if base in _FAMILIES)
        if not (defaults := {name: getattr(agent, name) for name in names if name not in fixed}):
            raise InputError(f"All that would be searched is fixed: {', '.join(names)}. Leave out at least one.")
        return cls(defaults)

    def propose(self, finished: Sequence[Trial], running: Collection[Trial], seed: int) -> Trial:
        """Returns the trial with the lowest free number, which is a probe while there is a new one."""
        earlier = [*finished, *running]
        number = next(each for each in itertools.count() if each not in {trial.number for trial in earlier})
        probes = [probe for probe in _PROBES if not probe or probe.keys() & self.defaults]
        if number < len(probes):
            best = max(finished, key=Trial.rank).settings if number and finished else {}
            settings = best | self._settings(probes[number])
            if not number or all(self.defaults | settings != self.defaults | each.settings for each in earlier):
                return Trial(number, settings, seed)
        return Trial(number, self._settings(self._sample(finished, seed + number)), seed)

    def _sample(self, finished: Sequence[Trial], seed: int) -> dict[str, float]:
        """Asks Optuna. It would ignore a trial that failed, but keeps away from one that was pruned."""
        import optuna
        from optuna.distributions import FloatDistribution

        ranges: dict[str, Any] = {name: FloatDistribution(*_RANGES[name], log=True) for name in self.defaults}
        sampler = optuna.samplers.TPESampler(n_startup_trials=0, seed=seed % 2**32)
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        optuna.logging.set_verbosity(verbosity)
        for trial in finished:
            state = optuna.trial.TrialState["PRUNED" if trial.score is None else "COMPLETE"]
            point = self._coordinates(trial.settings)
            study.add_trial(
                optuna.trial.create_trial(state=state, value=trial.score, params=point, distributions=ranges)
            )
        return study.ask(ranges).params

    def _settings(self, coordinates: Mapping[str, float]) -> dict[str, float]:
        settings = {}
        for name, default in self.defaults.items():
            if name in coordinates:
                value = float(f"{coordinates[name] * (default if name in _RELATIVE else 1):.2g}")
                settings[name] = round(1 - value if name in _DISCOUNTS else value, None if name == "n_step" else 12)
        return settings

    def _coordinates(self, settings: Mapping[str, float]) -> dict[str, float]:
        coordinates = {}
        for name, default in self.defaults.items():
            value, (low, high) = settings.get(name, default), _RANGES[name]
            value = 1 - value if name in _DISCOUNTS else value / default if name in _RELATIVE else value
            coordinates[name] = float(min(max(value, low), high))
        return coordinates
