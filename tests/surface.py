"""What is public: the names in each `__all__`, the classes that they hand out, and the members of both."""

import inspect

import keras

import tfrl
from tfrl.evaluation.env_check import EnvReport
from tfrl.evaluation.verifying import Report
from tfrl.export.report import ExportReport
from tfrl.policies import Policy, StochasticPolicy, ValuePolicy
from tfrl.replay import Replay
from tfrl.runtime.learning.actor import TrainableActor
from tfrl.tuning.tuner import TuneResult

REACHED = {
    "agent.policy": Policy,
    "policy of PPO, A2C, IMPALA, GAIL, BC and SAC": StochasticPolicy,
    "policy of DQN and C51": ValuePolicy,
    "agent.replay": Replay,
    "agent.export_report": ExportReport,
    "report of tfrl.check": EnvReport,
    "result of tfrl.tune": TuneResult,
    "report of tfrl.verify": Report,
    "actor of a trainable file": TrainableActor,
}
"""Classes that users meet, but do not make."""
_KERAS = keras.Model, keras.callbacks.Callback


def public():
    """Returns the public classes and functions by name: the agents first, and a base before its subclasses."""
    found = {}
    for name in tfrl.__all__:
        value = getattr(tfrl, name)
        inner = {f".{each}": getattr(value, each) for each in value.__all__} if inspect.ismodule(value) else {"": value}
        found |= {f"tfrl.{name}{suffix}": each for suffix, each in inner.items()}

    def place(name):
        is_agent = inspect.isclass(found[name]) and issubclass(found[name], tfrl.Agent)
        return (0, not name.endswith("Agent"), name) if is_agent else (name.count("."), True, name)

    return {name: found[name] for name in sorted(found, key=place)} | REACHED


def base_of(cls):
    """Returns the name of the nearest public base, or None."""
    names = {value: name for name, value in public().items()}
    return next((names[base] for base in cls.__mro__[1:] if base in names), None)


def members(cls):
    """Returns the methods and properties that a class adds to its public base, or describes anew."""
    base, found = public().get(base_of(cls), object), {}
    for owner in reversed(cls.__mro__):
        if owner.__module__.startswith("tfrl") and owner not in base.__mro__:
            for name, member in vars(owner).items():
                is_code = isinstance(member, property | classmethod) or inspect.isfunction(member)
                is_known = name in found or any(hasattr(each, name) for each in (base, *_KERAS))
                is_hidden = name[0] == "_" or name == "build" or hasattr(getattr(owner, name), "is_internal")
                if is_code and not is_hidden and (member.__doc__ or not is_known):
                    found[name] = getattr(owner, name)
    return found


def call(name, value):
    """Returns how a function or class is called, without annotations. An agent's settings are left as keywords."""
    if isinstance(value, property) or " " in name or name in REACHED or name.endswith("Error"):
        return name
    if not inspect.isroutine(value := value.__init__ if inspect.isclass(value) else value) or value is object.__init__:
        return name
    parameters = inspect.signature(value).parameters.values()
    plain = [
        each.replace(annotation=each.empty) for each in parameters if each.name not in ("self", "unknown", "unused")
    ]
    return f"{name}{inspect.Signature(plain)}"
