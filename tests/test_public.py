"""A program that was written against a release keeps working, so `public.txt` may gain lines but never lose one."""

import argparse
import inspect
import runpy
from pathlib import Path

import tfrl
from tfrl import cli
from tfrl.training.settings import declared_settings

REFERENCE = runpy.run_path(str(Path(__file__).parents[1] / "docs" / "reference.py"))


def python_lines():
    call = REFERENCE["call"]
    for name, value in REFERENCE["public"]().items():
        yield call(name, value)
        if not inspect.isclass(value):
            continue
        if base := REFERENCE["base_of"](value):
            yield f"{name} is a {base}"
        yield from (f"{name}: {call(*member)}" for member in REFERENCE["members"](value).items())
        yield from (f"{name}: {field}" for field in getattr(value, "__dataclass_fields__", ()))
        inherited = declared_settings(REFERENCE["public"]()[base]) if base else {}
        yield from (f"{name}: {setting}=" for setting in declared_settings(value) if setting not in inherited)


def command_lines():
    for name, command in cli._COMMANDS.items():
        command.add_arguments(parser := argparse.ArgumentParser(add_help=False))
        yield " ".join(["tfrl", name, *(action.metavar for action in parser._actions if not action.option_strings)])
        yield from (f"tfrl {name} {flag}" for action in parser._actions for flag in action.option_strings)


def test_names_signatures_and_flags_are_those_that_are_pinned():
    pinned = set(Path(__file__).with_name("public.txt").read_text("utf-8").splitlines())
    offered = {*python_lines(), *command_lines()}
    assert not pinned - offered, "These were released. Only a new keyword with a default may change such a line."
    assert not offered - pinned, "Make these private, or add them to public.txt."


def test_the_reference_is_that_of_the_docstrings():
    assert REFERENCE["PAGE"].read_text("utf-8") == REFERENCE["page"](), "Run `make docs`."
    assert all(getattr(tfrl, name).__doc__ for name in tfrl.__all__)
