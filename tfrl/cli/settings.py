"""Settings as people spell them, after `--set` or in a file. Nothing in them is run as code."""

import ast
import contextlib
import inspect
from collections.abc import Mapping
from typing import Any

import tfrl
from tfrl.core import InputError, suggest
from tfrl.episodes.numerals import EITHER_WAY, marks_of, to_number

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def from_assignments(assignments: list[str]) -> dict[str, Any]:
    """Reads `NAME=VALUE`, and `NAME.KEY=VALUE` for one entry of a dict, into what a file would hold."""
    spelled: dict[str, Any] = {}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set {assignment} has no value. Write --set NAME=VALUE.")
        name, dot, key = name.partition(".")
        name = name.replace("-", "_")
        if not dot:
            spelled[name] = _number_or_text(text)
        elif isinstance(spelled.setdefault(name, {}), dict):
            spelled[name][key] = _number_or_text(text)
        else:
            raise InputError(f"--set gives {name} both whole and in parts. Keep one of them.")
    return spelled


def with_numbers(spelled: Mapping[str, Any], kinds: Mapping[str, Any]) -> dict[str, Any]:
    """Reads text such as "20000", "20,000" or "0,99" under the names whose kind is int or float."""

    def read(name: str, value: Any) -> Any:
        if not isinstance(value, str) or (kind := kinds.get(name)) not in (int, float):
            return value
        text = value.strip()
        if EITHER_WAY.fullmatch(text) and text[-4] != ("," if kind is int else "."):
            raise InputError(
                f"{name} is {value!r}, whose {text[-4]!r} may be a decimal mark or separate thousands. "
                f"Write {to_number(text, text[-4]):g} or {text.replace(text[-4], '')}."
            )
        if (number := _number_or_text(text)) is not text or not (marks := marks_of(text)):
            return number
        number = to_number(text, marks[0])
        return int(number) if kind is int and number % 1 == 0 else number

    return {name: read(name, value) for name, value in spelled.items()}


def values_of(spelled: dict[str, Any], *, steps: int | None = None) -> dict[str, Any]:
    """Reads each text as a literal, a word such as `true`, or a call such as `Linear(1, 0, steps)` or `GRUCell(64)`."""
    words = _WORDS | ({"steps": steps} if steps else {})

    def read(value: Any) -> Any:
        if isinstance(value, dict):  # A Gaussian has choices that are named "none".
            return {key: entry if entry == "none" else read(entry) for key, entry in value.items()}
        if isinstance(value, list):
            return list(map(read, value))
        try:
            return _evaluate(ast.parse(value.strip(), mode="eval").body, words) if isinstance(value, str) else value
        except InputError:
            raise
        except (SyntaxError, TypeError, ValueError):
            return value  # The setting itself says what it takes.

    return {name: read(value) for name, value in spelled.items()}


def _number_or_text(text: str) -> Any:
    for kind in int, float:
        with contextlib.suppress(ValueError):
            return kind(text)
    return text


def _evaluate(node: ast.expr, words: dict[str, Any]) -> Any:
    if isinstance(node, ast.List | ast.Tuple):
        return (list if isinstance(node, ast.List) else tuple)(_evaluate(each, words) for each in node.elts)
    if not isinstance(node, ast.Call | ast.Name | ast.Attribute):
        return ast.literal_eval(node)
    call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
    name, classes = ast.unparse(call.func).rpartition(".")[2], _classes()
    found = {known.lower(): cls for known, cls in classes.items()}.get(name.lower())
    if found is None:
        if node is call:
            raise InputError(f"A setting cannot be a {name}. {suggest(name, classes)}")
        return words.get(name.lower(), ast.unparse(node))
    keywords = {str(keyword.arg): _evaluate(keyword.value, words) for keyword in call.keywords}
    try:
        return found(*(_evaluate(each, words) for each in call.args), **keywords)
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        names = [name for name in inspect.signature(found).parameters if name != "kwargs"]
        raise InputError(f"Cannot read {ast.unparse(node)} as {found.__name__}({', '.join(names)}): {error}") from error


def _classes() -> dict[str, type]:
    import keras

    modules = tfrl.schedules, tfrl.networks
    ours = [getattr(module, name) for module in modules for name in module.__all__]
    cells = keras.layers.GRUCell, keras.layers.LSTMCell, keras.layers.SimpleRNNCell
    return {cls.__name__: cls for cls in [*ours, tfrl.Gaussian, tfrl.ICM, *cells]}
