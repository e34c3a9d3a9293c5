"""A program that was written against a release keeps working, so `public.txt` may gain lines but never lose one."""

import argparse
import ast
import inspect
from pathlib import Path

import pytest

import tfrl
from tests.surface import base_of, call, members, public
from tfrl import cli
from tfrl.settings import declared_settings


def python_lines():
    for name, value in public().items():
        yield call(name, value)
        if not inspect.isclass(value):
            continue
        if base := base_of(value):
            yield f"{name} is a {base}"
        yield from (f"{name}: {call(*member)}" for member in members(value).items())
        yield from (f"{name}: {field}" for field in getattr(value, "__dataclass_fields__", ()))
        inherited = declared_settings(public()[base]) if base else {}
        yield from (f"{name}: {setting}=" for setting in declared_settings(value) if setting not in inherited)


def inherited_lines():
    """What a class gets from its bases counts too, so a member may move to a base that has become public."""
    for name, value in public().items():
        base = inspect.isclass(value) and base_of(value)
        while base:
            cls = public()[base]
            yield f"{name} is a {base}"
            yield from (f"{name}: {call(each, getattr(value, each))}" for each in members(cls))
            base = base_of(cls)
        yield from (f"{name}: {setting}=" for setting in (declared_settings(value) if inspect.isclass(value) else ()))


def command_lines():
    for name, command in cli._COMMANDS.items():
        command.add_arguments(parser := argparse.ArgumentParser(add_help=False))
        yield " ".join(["tfrl", name, *(action.metavar for action in parser._actions if not action.option_strings)])
        yield from (f"tfrl {name} {flag}" for action in parser._actions for flag in action.option_strings)


def parameters(line):
    """Returns a pinned signature's name, and each of its parameters with its place, or None for a keyword."""
    name, _, rest = line.partition("(")
    signature = ast.parse(f"def f({rest}: pass").body[0].args
    defaults = [None] * (len(signature.args) - len(signature.defaults)) + signature.defaults
    places = [*range(len(signature.args)), *[None] * len(signature.kwonlyargs)]
    found = zip(signature.args + signature.kwonlyargs, places, defaults + signature.kw_defaults, strict=True)
    stars = {each.arg: (None, "*") for each in (signature.vararg, signature.kwarg) if each}
    return name, {each.arg: (place, default and ast.unparse(default)) for each, place, default in found} | stars


def takes_the_calls_of(new, old):
    """A signature may gain parameters with defaults, and a default may become None, which leaves the value to tfrl."""
    if "(" not in old or "(" not in new:
        return False
    (new_name, offered), (old_name, released) = parameters(new), parameters(old)
    kept = all(
        offered.get(name) in [(place, default), (place, default and "None")]
        for name, (place, default) in released.items()
    )
    added = [offered[name] for name in offered.keys() - released.keys()]
    return new_name == old_name and kept and all(default for _, default in added)


@pytest.mark.parametrize(
    ("new", "fits"),
    [
        ("f(a, b=1, *, c=2, d=3)", True),
        ("f(a, b=1, *, c=None)", True),
        ("f(a, b=1, d=0, *, c=2)", True),
        ("f(a, b=1, *, c=3)", False),
        ("f(a, b=1, *, c=2, d)", False),
        ("f(a, d=0, b=1, *, c=2)", False),
        ("f(a, b=1)", False),
        ("g(a, b=1, *, c=2)", False),
    ],
)
def test_which_signatures_take_the_calls_of_a_released_one(new, fits):
    assert takes_the_calls_of(new, "f(a, b=1, *, c=2)") == fits


def test_names_signatures_and_flags_are_those_that_are_pinned():
    pinned = set(Path(__file__).with_name("public.txt").read_text("utf-8").splitlines())
    offered = {*python_lines(), *command_lines()}
    working = offered | {*inherited_lines()}
    lost = {old for old in pinned - working if not any(takes_the_calls_of(new, old) for new in working)}
    assert not lost, "These were released, and must keep working."
    assert not offered - pinned, "Make these private, or add them to public.txt."


def test_all_that_is_public_has_a_docstring():
    assert all(getattr(tfrl, name).__doc__ for name in tfrl.__all__)
    for value in filter(inspect.isclass, public().values()):
        assert [name for name, member in members(value).items() if not member.__doc__] == []
