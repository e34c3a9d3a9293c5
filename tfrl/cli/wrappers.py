"""Wrappers as people spell them after `--wrapper`. The arguments are literals, and are not run as code."""

import argparse
import ast
import importlib
import re
from typing import Any, NamedTuple

from tfrl.core import InputError, suggest

_CALL = re.compile(r"(?:(?P<module>[\w.]+)[:.])?(?P<name>\w+)\s*(?P<arguments>\(.*\))?", re.DOTALL)
_GYMNASIUM = "gymnasium.wrappers"


class Wrapper(NamedTuple):
    """A class or function that takes an env first, and what it takes after that."""

    module: str
    name: str
    arguments: list[Any]
    keywords: dict[str, Any]

    def around(self, env: Any) -> Any:
        module = importlib.import_module(self.module)
        if not callable(wrap := getattr(module, self.name, None)):
            known = getattr(module, "__all__", [name for name in vars(module) if not name.startswith("_")])
            raise InputError(f"{self.module} has no wrapper {self.name!r}. {suggest(self.name, known)}")
        try:
            return wrap(env, *self.arguments, **self.keywords)
        except (AssertionError, TypeError, ValueError) as error:
            raise InputError(f"--wrapper {self.name} does not fit this env or its arguments: {error}") from error


def parse(text: str) -> Wrapper:
    try:
        if match := _CALL.fullmatch(text.strip()):
            call = ast.parse(f"wrap{match['arguments'] or '()'}", mode="eval").body
            if isinstance(call, ast.Call) and isinstance(call.func, ast.Name):
                keywords = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
                module = {None: _GYMNASIUM, "gym.wrappers": _GYMNASIUM}.get(match["module"], match["module"])
                return Wrapper(module, match["name"], list(map(ast.literal_eval, call.args)), keywords)
    except (SyntaxError, TypeError, ValueError):
        pass
    raise argparse.ArgumentTypeError(
        f"cannot read {text}. Write a name with Python literals as its arguments, without the env, "
        "as in 'FrameStackObservation(4)' or 'my_module:Noisy(scale=0.1)'."
    )


def checked(text: str) -> str:
    """Keeps the text, which is what a run's folder records."""
    parse(text)
    return text
