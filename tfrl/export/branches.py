"""Skipping the part of a converted model whose result is not used, such as a network between two chunks of actions.

The model is converted and quantised as one flat graph, which selects by a single condition. Only then do the ops that
serve nothing but the selected value move behind that condition.
"""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from ai_edge_litert import schema_py_generated as schema

from tfrl.export import flatbuffer


class Branch(NamedTuple):
    """A selection, and in their order the ops that it needs only if its condition holds."""

    select: Any
    ops: list[Any]


def skippable(ops: Sequence[Any], select: Any, outputs: Iterable[Any], ends: Callable[[Any], Any]) -> list[Any]:
    """Returns the ops that serve only a selection's first value. `ends` gives an op's inputs and its outputs."""
    needed, found = set(outputs), []
    for op in reversed(ops):
        taken, given = ends(op)
        if needed.isdisjoint(given):
            found.append(op)
        else:
            needed.update(taken[::2] if op is select else taken)
    return found[::-1]


def costly_branch(graph: Any) -> Branch | None:
    """Returns the subgraph's selection by one scalar that can skip layers with weights, if there is one."""
    for select in reversed(graph.operators):
        if select.name in ("SELECT", "SELECT_V2") and not len(graph.tensors[select.inputs[0]].shape):
            ops = skippable(graph.operators, select, graph.outputs, lambda op: (op.inputs, op.outputs))
            if any(op.name in flatbuffer.WEIGHTED_OPS for op in ops):
                return Branch(select, ops)
    return None


def make_conditional(model: Any) -> None:
    """Turns each signature's costly selection into an IF, with a subgraph for each of its two values."""
    for graph in list(model.subgraphs):
        if (branch := costly_branch(graph)) is None:
            continue
        select, ops = branch
        condition, chosen, otherwise = map(int, select.inputs)
        graph.operators = [op for op in graph.operators if op not in ops]
        known = {*graph.inputs, *(index for op in graph.operators for index in op.outputs)}
        taken = sorted(known & {otherwise, *(index for op in ops for index in op.inputs)})
        keep = flatbuffer.become(schema.OperatorT(0, [otherwise, otherwise], [chosen]), "MAXIMUM")
        options = schema.IfOptionsT(len(model.subgraphs), len(model.subgraphs) + 1)
        model.subgraphs += [_subgraph(graph, each, taken, chosen) for each in (ops, [keep])]
        select.inputs = [condition, *taken]
        flatbuffer.become(select, "IF", options)


def _subgraph(graph: Any, ops: list[Any], inputs: list[int], output: int) -> Any:
    """Returns a subgraph of these ops, with copies of only those tensors that they use."""
    used = sorted({*inputs, *(int(index) for op in ops for index in [*op.inputs, *op.outputs])} - {-1})
    places, ops = {index: place for place, index in enumerate(used)} | {-1: -1}, list(map(copy.copy, ops))
    for op in ops:
        op.inputs, op.outputs = [places[index] for index in op.inputs], [places[index] for index in op.outputs]
    tensors = [copy.copy(graph.tensors[index]) for index in used]
    return schema.SubGraphT(tensors, [places[index] for index in inputs], [places[output]], ops, b"branch")
