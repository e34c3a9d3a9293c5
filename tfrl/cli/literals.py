"""Values as people type them: settings, wrappers and an env's arguments. Nothing in them is run as code."""

import ast
import contextlib
import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from tfrl.core import InputError
from tfrl.episodes.numerals import EITHER_WAY, marks_of, to_number

GYMNASIUM_WRAPPERS = "gymnasium.wrappers"
_WORDS = {"true": True, "false": False, "none": None, "null": None}
_WRAPPER = re.compile(r"(?:(?P<module>[\w.]+)[:.])?(?P<name>\w+)\s*(?P<arguments>\(.*\))?", re.DOTALL)

Resolver = Callable[[str, list[Any] | None, dict[str, Any]], Any]
"""Returns the value of a call, from its name, arguments and keywords. The arguments of a bare name are None."""


class Wrapper(NamedTuple):
    """A class or function that takes an env first, and what it takes after that."""

    module: str
    name: str
    arguments: list[Any]
    keywords: dict[str, Any]


def parse(text: str, resolve: Resolver | None = None) -> Any:
    """Reads JSON or a Python literal, which may have names and calls if `resolve` is given. Raises ValueError."""
    with contextlib.suppress(ValueError):
        return json.loads(text)
    return _evaluate(_expression(text), resolve)


def parse_wrapper(text: str) -> Wrapper:
    """Reads `Name(arguments)`, which is one of Gymnasium's wrappers, or `module:Name(arguments)`."""
    match = _WRAPPER.fullmatch(text.strip())
    call = match and _expression(f"wrap{match['arguments'] or '()'}")
    if not (match and isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
        raise ValueError(f"{text} is not a call")
    module = GYMNASIUM_WRAPPERS if match["module"] in (None, "gym.wrappers") else match["module"]
    return Wrapper(module, match["name"], *_arguments(call, None))


def parse_number(text: str) -> int | float | str:
    """Returns the text itself if it is no plain number."""
    for kind in int, float:
        with contextlib.suppress(ValueError):
            return kind(text)
    return text


def number_of_kind(name: str, value: Any, kind: Any) -> Any:
    """Reads text such as "20,000" or "0,99" where the kind is int or float, and returns any other value as it is."""
    if not isinstance(value, str) or kind not in (int, float):
        return value
    text = value.strip()
    if EITHER_WAY.fullmatch(text) and text[-4] != ("," if kind is int else "."):
        raise InputError(
            f"{name} is {value!r}, whose {text[-4]!r} may be a decimal mark or separate thousands. "
            f"Write {to_number(text, text[-4]):g} or {text.replace(text[-4], '')}."
        )
    if (number := parse_number(text)) is not text or not (marks := marks_of(text)):
        return number
    number = to_number(text, marks[0])
    return int(number) if kind is int and number % 1 == 0 else number


def bare_id(env: str) -> str:
    """Returns an env's id without the module that registers it."""
    return env.rpartition(":")[2]


def _expression(text: str) -> ast.expr:
    try:
        return ast.parse(text.strip(), mode="eval").body
    except SyntaxError as error:
        raise ValueError(error.msg) from error


def _evaluate(node: Any, resolve: Resolver | None) -> Any:
    if isinstance(node, ast.List | ast.Tuple):
        return (list if isinstance(node, ast.List) else tuple)(_evaluate(each, resolve) for each in node.elts)
    if isinstance(node, ast.Name) and node.id.lower() in _WORDS:
        return _WORDS[node.id.lower()]
    if resolve and isinstance(node, ast.Name | ast.Attribute):
        return resolve(ast.unparse(node), None, {})
    if resolve and isinstance(node, ast.Call):
        return resolve(ast.unparse(node.func), *_arguments(node, resolve))
    if isinstance(node, ast.Dict) and all(isinstance(key, ast.Constant) for key in node.keys):
        pairs = zip(node.keys, node.values, strict=True)
        return {_evaluate(key, None): _evaluate(value, resolve) for key, value in pairs}
    try:
        return ast.literal_eval(node)
    except TypeError as error:  # A list cannot be a key, or a member of a set.
        raise ValueError(error) from error


def _arguments(call: ast.Call, resolve: Resolver | None) -> tuple[list[Any], dict[str, Any]]:
    keywords = {str(each.arg): _evaluate(each.value, resolve) for each in call.keywords}
    return [_evaluate(each, resolve) for each in call.args], keywords
