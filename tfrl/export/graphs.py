"""Tracing a policy into the TensorFlow graphs that every format is converted from. Needs Keras on TensorFlow."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

from tfrl.backend import Tensor
from tfrl.core.candidates import with_rows
from tfrl.core.leaf import LARGEST_VALUE
from tfrl.policies import FlatPolicy, Policy
from tfrl.runtime.description import DESCRIBE, SAMPLE_WITH_LOG_PROB, SCORES, Description, TensorSpec

Act = Callable[..., list[Tensor]]
"""A function from a signature's inputs to its outputs."""


def signatures(act: Act, description: Description, names: Sequence[str]) -> dict[str, Any]:
    """Traces the signatures with these names."""
    text = description.dumps()

    def describe(index: Tensor) -> list[Tensor]:
        return [tf.fill(tf.shape(index), text)]

    special: dict[str, Act] = {DESCRIBE: describe, SAMPLE_WITH_LOG_PROB: functools.partial(act, with_log_prob=True)}
    special[SCORES], keywords, traced = functools.partial(act, scores=True), description.keywords(), {}
    for name in names:
        inputs = {keywords.get(tensor, tensor): spec for tensor, spec in description.inputs(name).items()}
        traced[name] = trace(special.get(name, act), inputs, list(description.outputs(name)))
    return traced


def trace(function: Act, inputs: Mapping[str, TensorSpec], outputs: list[str]) -> Any:
    """Returns a concrete function with named inputs and outputs, for any batch size."""

    def named(*tensors: Tensor) -> dict[str, Tensor]:
        return dict(zip(outputs, function(*tensors), strict=True))

    specs = [tf.TensorSpec((None, *spec.shape), spec.dtype, name) for name, spec in inputs.items()]
    return tf.function(named, autograph=False).get_concrete_function(*specs)


def guarded(policy: Policy, act: Act) -> Act:
    """Wraps `act` to put a usual value in place of each input that is NaN, infinite, or would soon overflow.

    tfrl's runtime refuses those, but a graph cannot, and one of them would stay in the state for good.
    """
    readings = _usual_readings(policy)

    def run(*inputs: Tensor, **options: Any) -> list[Tensor]:
        observations, state, noise = FlatPolicy(policy).split(inputs)
        leaves = zip(policy.spaces.observation.flatten(observations), readings, strict=True)
        usable = [leaf if usual is None else _usable(leaf, usual) for leaf, usual in leaves]
        if state is not None:
            usable.append(_usable(state, np.zeros(1, "float32")))
        if noise is not None:
            usable.append(ops.where(ops.abs(noise - 0.5) <= 0.5, noise, 0.5))
        return act(*usable, **options)

    return run


def _usual_readings(policy: Policy) -> list[np.ndarray | None]:
    """Returns for each leaf of floats the normaliser's mean, or else the middle of its bounds. A mask's is 0."""
    encoder, readings = policy.encoder, list[np.ndarray | None]()
    maps = dict(zip(encoder.seen.paths, encoder.affine_maps(), strict=True))
    for path, leaf, is_listed in zip(
        encoder.space.paths, encoder.space.leaves, policy.spaces.listed_leaves(), strict=True
    ):
        leaf = with_rows(leaf) if is_listed else leaf
        low, high = (np.where(leaf.bounded, bound, 0).astype("float64") for bound in (leaf.low, leaf.high))
        scale, offset, limit = maps.get(path, (1, 0, 0))
        usual = np.clip((low + high) / 2 if limit == np.inf else -offset / scale, leaf.low, leaf.high).ravel()
        usual = usual[:1] if (usual == usual[0]).all() else usual
        readings.append(usual.astype("float32") if leaf.tensor_dtype == "float32" else None)
    return readings


def _usable(rows: Tensor, usual: np.ndarray) -> Tensor:
    """Replaces bad numbers in flattened rows, since some runtimes compare tensors of at most four dimensions."""
    if len(rows.shape) == 2:
        return ops.where(ops.abs(rows) < LARGEST_VALUE, rows, usual[None])
    shape = ops.shape(rows)[1:]
    width = len(usual) if len(usual) > 1 or rows.shape[1:2] == [None] else math.prod(shape)
    return ops.reshape(_usable(ops.reshape(rows, (-1, width)), usual), (-1, *shape))
