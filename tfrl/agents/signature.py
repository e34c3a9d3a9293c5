"""The arguments of an agent's constructor."""

import inspect
from typing import Any

from tfrl.settings import declared_settings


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
