"""`public.txt` follows the manual: it lists the names of the API reference, the settings, and the commands' flags.

All that it lists must work. It may lose a line that was released only if the changelog has since named that line.
"""

import argparse
import ast
import inspect
import re
import subprocess
from pathlib import Path

import pytest

import tfrl
from tests.surface import base_of, call, members, public
from tfrl import cli
from tfrl.settings import declared_settings

ROOT = Path(__file__).parents[1]
RELEASE = "bdd3ca9"
"""The commit of the last release."""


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


def lines_now(path):
    return set((ROOT / path).read_text("utf-8").splitlines())


def lines_at_the_release(path):
    shown = subprocess.run(["git", "show", f"{RELEASE}:{path}"], cwd=ROOT, capture_output=True, check=False)
    if shown.returncode:
        pytest.skip(f"This checkout lacks the commit {RELEASE}.")
    return set(shown.stdout.decode().splitlines())


def broken(lines):
    """Returns those of the lines that no longer work."""
    working = {*python_lines(), *command_lines(), *inherited_lines()}
    return {old for old in lines - working if not any(takes_the_calls_of(new, old) for new in working)}


def is_named(line, text):
    """Whether code in a Markdown text has the line's last name, which is that of a class, member, setting or flag."""
    name = re.findall(r"[\w-]+", line.partition("(")[0])[-1]
    return any(name in re.findall(r"[\w-]+", code) for code in re.findall(r"`(.+?)`", text))


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("tfrl.Agent: act(observation, deterministic=True)", True),
        ("tfrl train --out", True),
        ("tfrl.PPO: clip=", True),
        ("tfrl.Agent: act_batch(observations)", False),
        ("tfrl train --o", False),
        ("tfrl.envs.make(env)", False),
    ],
)
def test_which_lines_a_changelog_names(line, named):
    assert is_named(line, "| `agent.act(x)` and `--out` make way. | Leave out `clip=0.1`. |") == named


def test_names_signatures_and_flags_are_those_that_are_pinned():
    pinned = lines_now("tests/public.txt")
    assert not broken(pinned), "Keep these working, or take them out of public.txt and say so in the changelog."
    unpinned = {*python_lines(), *command_lines()} - pinned
    assert not unpinned, "\n".join(["Make these private, or add them to public.txt:", *sorted(unpinned)])


def test_the_changelog_names_all_that_was_released_and_is_gone():
    news = "\n".join(lines_now("docs/changelog.md") - lines_at_the_release("docs/changelog.md"))
    unnamed = {line for line in broken(lines_at_the_release("tests/public.txt")) if not is_named(line, news)}
    assert not unnamed, "Name these in docs/changelog.md, each with its upgrade step."


def test_the_manual_shows_every_flag():
    manual = "\n".join(page.read_text("utf-8") for page in ROOT.glob("docs/*.md"))
    offered, shown = (set(re.findall(r"--[\w-]+", text)) for text in ("\n".join(command_lines()), manual))
    assert sorted(offered - shown) == []


def test_all_that_is_public_has_a_docstring():
    assert all(getattr(tfrl, name).__doc__.partition("Settings:")[0].strip() for name in tfrl.__all__)
    for value in filter(inspect.isclass, public().values()):
        assert [name for name, member in members(value).items() if not member.__doc__] == []
