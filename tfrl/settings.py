"""Hyperparameters, each declared once. Validation, `get_config`, `--set` and the docs all read the declaration."""

import contextlib
import copy
import functools
import inspect
import math
import numbers
import secrets
import textwrap
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, Self

import numpy as np

from tfrl.core import InputError, internal, suggest
from tfrl.core.cases import Case
from tfrl.schedules import Schedule


class Setting:
    """Declares a hyperparameter in the body of an agent's class. It becomes a keyword and a read-only attribute.

    Args:
        default: The value when none is given.
        doc: One sentence on what it does.
        kind: `bool`, `int`, `float`, or a function `(value, name)` that checks a value and returns what to keep.
            By default it is the type of `default`.
        minimum: The lowest value allowed.
        above: A value that it must exceed.
        maximum: The highest value allowed.
        optional: Whether None is allowed. It always is when the default is None.
        schedule: Whether it also takes a `tfrl.schedules` object. The attribute then gives the current value.
        fixed: Whether it shapes the weights, so that `tfrl.load` cannot change it.
        atari: Another default for Atari games, if they need one.
    """

    def __init__(
        self,
        default: Any,
        doc: str = "",
        *,
        kind: Callable[..., Any] | None = None,
        minimum: float | None = None,
        above: float | None = None,
        maximum: float | None = None,
        optional: bool = False,
        schedule: bool = False,
        fixed: bool = False,
        atari: Any = ...,
    ) -> None:
        self.default = default
        self.cases: dict[Case, Any] = {} if atari is ... else {Case.ATARI: atari}
        self.doc = doc
        self.fixed = fixed
        self.kind: Any = kind or type(default)
        if kind is None and self.kind not in (bool, int, float):
            raise InputError(f"A Setting's default is {default!r}, so it needs a kind: bool, int, float or a function.")
        self._limits = {"at least": minimum, "above": above, "at most": maximum}
        self._optional = optional or default is None
        self._schedule = schedule

    def with_default(self, default: Any, *, atari: Any = ...) -> Self:
        """Returns the same setting with other defaults, to declare in a subclass."""
        setting = copy.copy(self)
        setting.default, setting.cases = default, {} if atari is ... else {Case.ATARI: atari}
        return setting

    @internal
    def where(self, case: Case, default: Any) -> Self:
        """Returns the same setting with another default in this case. Of several that hold, the last one counts."""
        setting = copy.copy(self)
        setting.cases = self.cases | {case: default}
        return setting

    @internal
    def default_in(self, cases: Collection[Case]) -> Any:
        return next((self.cases[case] for case in reversed(self.cases) if case in cases), self.default)

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, holder: Any, owner: type | None = None) -> Any:
        if holder is None:
            return self
        return holder.setting_values.value(self.name)

    def __set__(self, holder: Any, value: Any) -> None:
        raise AttributeError(
            f"{self.name} is compiled into the agent and cannot be assigned. "
            f"Save the agent and use tfrl.load(path, {self.name}=...)."
        )

    @internal
    def allowed(self) -> str:
        """The values that it takes, in words. Empty where a function decides."""
        noun = {bool: "True or False", int: "a whole number", float: "a number"}.get(self.kind, "")
        limits = " and ".join(f"{words} {limit}" for words, limit in self._limits.items() if limit is not None)
        others = ["a schedule"] * self._schedule + ["None"] * self._optional
        return noun and ", or ".join([f"{noun} {limits}".strip(), *others])

    @internal
    def defaults(self, quote: str = "") -> str:
        """The default, and in brackets that of each case."""
        cases = (f" ({case.value}: {quote}{value}{quote})" for case, value in self.cases.items())
        return f"{quote}{self.default}{quote}{''.join(cases)}"

    def _check(self, value: Any) -> Any:
        """Returns the value to keep, or refuses it."""
        if value is None and self._optional:
            return None
        if self.kind not in (bool, int, float):
            return self.kind(value, self.name)
        if self._schedule and isinstance(value, Schedule):
            if self._fits(value.start) and self._fits(value.end):
                return value
        elif self._fits(value):
            return self.kind(value)
        advice = ""
        if self._schedule and callable(value):
            advice = " Take a schedule from tfrl.schedules, such as Cosine(start, end, steps), which counts env steps."
            if self.name == "learning_rate":
                advice += " Keras's count gradient steps, and go to the optimizer: agent.compile(Adam(schedule))."
        raise InputError(f"{self.name} is {value!r}, but must be {self.allowed()}.{advice}")

    def _fits(self, value: Any) -> bool:
        if self.kind is bool or isinstance(value, bool | np.bool_):
            return self.kind is bool and isinstance(value, bool | np.bool_)
        if not isinstance(value, numbers.Real) or not math.isfinite(value) or (self.kind is int and value % 1):
            return False
        minimum, above, maximum = self._limits.values()
        number = float(value)
        return (
            (minimum is None or number >= minimum)
            and (above is None or number > above)
            and (maximum is None or number <= maximum)
        )


class Settings:
    """The values of one agent's settings.

    Attributes:
        given: Every setting's value, or its schedule.
        defaults: Every setting's default for this agent.
        chosen: The names of those that the user gave.
        env_steps: The agent's lifetime count of steps, on which schedules run.
        seed_was_drawn: Whether the seed is a random one, in place of None.
    """

    def __init__(self, agent_class: type, values: Mapping[str, Any], cases: Collection[Case] = ()) -> None:
        self._agent_name = agent_class.__name__
        self.declared = declared_settings(agent_class)
        self.given: dict[str, Any] = {}
        self.chosen, self.env_steps, self.seed_was_drawn = set(values), 0, False
        self._stand_ins: Mapping[str, Any] = {}
        self.defaults = {name: each.default_in(cases) for name, each in self.declared.items()}
        self.update(self.defaults | dict(values))

    def update(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            if name not in self.declared:
                raise InputError(f"{self._agent_name} has no setting {name!r}. {suggest(name, self.declared)}")
            self.given[name] = self.declared[name]._check(value)
        if "seed" in values and values["seed"] is None:
            self.given["seed"], self.seed_was_drawn = secrets.randbits(31), True
        self._schedules = {name: value for name, value in self.given.items() if isinstance(value, Schedule)}

    def inherit_choices(self, other: "Settings") -> None:
        """For an agent that was built again from all of another's values, says which of them the user gave."""
        self.chosen, self.seed_was_drawn = other.chosen, other.seed_was_drawn

    def value(self, name: str) -> Any:
        if name not in self._schedules:
            return self.given[name]
        return self._stand_ins[name] if self._stand_ins else self._schedules[name](self.env_steps)

    def scheduled(self) -> dict[str, np.ndarray]:
        """Returns each schedule's present value."""
        return {name: np.array(schedule(self.env_steps), "float32") for name, schedule in self._schedules.items()}

    @contextlib.contextmanager
    def standing_in(self, tensors: Mapping[str, Any]) -> Iterator[None]:
        """While an update is compiled, makes the schedules' values these tensors, which are among its inputs."""
        self._stand_ins = tensors
        try:
            yield
        finally:
            self._stand_ins = {}


def declared_settings(agent_class: type) -> dict[str, Setting]:
    """Returns a class's settings, from those of its first base to its own."""
    names = [*(name for base in agent_class.__bases__ for name in declared_settings(base)), *vars(agent_class)]
    return {name: member for name in names if isinstance(member := getattr(agent_class, name, None), Setting)}


def explain_settings(agent_class: type) -> str:
    """Returns the section of a docstring, or of `--help`, that explains each setting."""
    lines = ["Settings:"]
    for name, each in declared_settings(agent_class).items():
        takes = each.allowed() and f" It takes {each.allowed()}."
        entry = f"    {name}: {each.doc}{takes} Default: {each.defaults()}."
        lines.append(_wrapped(entry))
    return "\n".join([*lines, "", "A default in brackets holds in the case that it names, and of several the last."])


@functools.cache
def _wrapped(entry: str) -> str:
    """Every agent class is explained as it is imported, and most of their entries are the same."""
    return textwrap.fill(entry, 100, subsequent_indent=" " * 8)


def signature_with_settings(agent_class: type) -> inspect.Signature:
    """Returns a signature that lists the settings, for `help` and for notebooks."""
    parameters = [*_constructor(agent_class).values()][1:]
    named = {parameter.name: parameter for parameter in parameters if parameter.kind is not parameter.VAR_KEYWORD}
    for name, setting in declared_settings(agent_class).items():
        named.setdefault(name, inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=setting.default))
    return inspect.Signature([*named.values()])


def own_arguments(agent_class: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Returns what a call gives to the parameters that a subclass's constructor has added."""
    parameters = _constructor(agent_class)
    own = [
        name
        for name, parameter in [*parameters.items()][2:]
        if name not in ("name", "policy") and parameter.kind is not parameter.VAR_KEYWORD
    ]
    given = dict(zip([*parameters][1:], args, strict=False)) | kwargs
    return {name: given[name] for name in own if name in given}


def _constructor(agent_class: Any) -> dict[str, inspect.Parameter]:
    return dict(inspect.signature(agent_class.__init__).parameters)
