"""Writes api.md from the docstrings of everything that is public: `make docs`."""

import inspect
import re
from pathlib import Path

import keras

import tfrl
from tfrl.evaluation.verifying import Report
from tfrl.export.report import ExportReport
from tfrl.policies import Policy, StochasticPolicy, ValuePolicy
from tfrl.replay import Replay
from tfrl.runtime.learning.actor import TrainableActor

PAGE = Path(__file__).with_name("api.md")
HEAD = """# API reference

`make docs` writes this page from the docstrings. What it lists, with the agents' [settings](settings.md) and the
[command line](command-line.md), is the public API, and keeps working in later releases. Nothing else is. A class also
has the members of its base, and those of Keras's `Model` or `Callback` where it is one.

The examples start from this:

```python
import keras

import tfrl

expert = tfrl.runtime.load("saved_models/pendulum_sac/policy.tflite")
tfrl.record(expert, "Pendulum-v1", episodes=5).save("expert.npz")
```
"""
REACHED = {
    "agent.policy": Policy,
    "policy of PPO, A2C, IMPALA, GAIL, BC and SAC": StochasticPolicy,
    "policy of DQN and C51": ValuePolicy,
    "agent.replay": Replay,
    "agent.export_report": ExportReport,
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


def markdown(value):
    """Turns the entries under `Args:` and its like into lists."""
    text = inspect.cleandoc(value.__doc__)
    text = re.sub(r"^(Args|Attributes|Returns|Raises):\n", r"\1:\n\n", text, flags=re.MULTILINE)
    return re.sub(r"^    (?:([\w*.]+):|(?=\S))", lambda m: f"- `{m[1]}`:" if m[1] else "- ", text, flags=re.MULTILINE)


def page():
    parts = [HEAD.rstrip()]
    for name, value in public().items():
        base = inspect.isclass(value) and base_of(value)
        parts.append(f"## {'The ' * (' ' in name)}{name}")
        parts += [f"`{call(name, value)}`" + f", a `{base}`" * bool(base)] * (call(name, value) != name)
        parts.append(markdown(value))
        for member_name, member in members(value).items() if inspect.isclass(value) else ():
            parts += [f"#### `{call(member_name, member)}`", markdown(member)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
