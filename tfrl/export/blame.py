"""Tracing the ops that a target lacks back to the user's layers."""

import re
from collections.abc import Iterable

from tfrl.backend.private import all_layers
from tfrl.policies import Policy


def ops_in_layers(found: Iterable[tuple[str, str]], policy: Policy) -> str:
    """Lists ops for a message, from pairs of an op and its name in the graph, such as `torso/dense_1/Gelu/mul`.

    TensorFlow adds a number to a layer's scope where that has been used before, and has scopes of its own.
    """
    names, layers = {layer.name for layer in all_layers(policy)}, dict[str, set[str]]()
    for op, path in found:
        scopes = path.partition(";")[0].split("/")[:-1]
        spellings = [name for scope in scopes for name in (re.sub(r"_\d+$", "", scope), scope)]
        layers.setdefault(op, set()).update([name for name in spellings if name in names][-1:])
    return ", ".join(op + f" (in {', '.join(sorted(each))})" * bool(each) for op, each in sorted(layers.items()))
