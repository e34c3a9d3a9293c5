"""Reading `--set`. Nothing in it is run as code: it can only name the classes that settings take."""

import ast
import inspect
from typing import Any

import tfrl
from tfrl.errors import InputError, suggest

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def parse_settings(assignments: list[str]) -> dict[str, Any]:
    """Reads `NAME=VALUE`, where a value is a literal, a word such as `true`, or a call such as `GRUCell(64)`.

    `NAME.KEY=VALUE` sets one entry of a dict.
    """
    settings: dict[str, Any] = {}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set {assignment} has no value. Write --set NAME=VALUE.")
        name, dot, key = name.partition(".")
        name = name.replace("-", "_")
        if not dot:
            settings[name] = _value(text)
        elif isinstance(settings.setdefault(name, {}), dict):
            settings[name][key] = text if text == "none" else _value(text)  # A Gaussian has choices of that name.
        else:
            raise InputError(f"--set gives {name} both whole and in parts. Keep one of them.")
    return settings


def _value(text: str) -> Any:
    try:
        return _evaluate(ast.parse(text, mode="eval").body)
    except InputError:
        raise
    except (SyntaxError, TypeError, ValueError):
        return text  # The setting itself says what it takes.


def _evaluate(node: ast.expr) -> Any:
    if isinstance(node, ast.List | ast.Tuple):
        return (list if isinstance(node, ast.List) else tuple)(map(_evaluate, node.elts))
    if not isinstance(node, ast.Call | ast.Name | ast.Attribute):
        return ast.literal_eval(node)
    call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
    name, classes = ast.unparse(call.func).rpartition(".")[2], _classes()
    found = {known.lower(): cls for known, cls in classes.items()}.get(name.lower())
    if found is None:
        if node is call:
            raise InputError(f"--set cannot make a {name}. {suggest(name, classes)}")
        return _WORDS.get(name.lower(), ast.unparse(node))
    keywords = {str(keyword.arg): _evaluate(keyword.value) for keyword in call.keywords}
    try:
        return found(*map(_evaluate, call.args), **keywords)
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
