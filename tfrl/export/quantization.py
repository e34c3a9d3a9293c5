"""Quantising a policy: its layout for 8 bits, and the changes to a converted model. Needs Keras on TensorFlow."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from keras import ops

from tfrl.backend import Tensor
from tfrl.backend.private import all_layers, quantized_model
from tfrl.core import ExportError
from tfrl.core.leaf import LARGEST_VALUE
from tfrl.core.library_logs import library_logs_hidden
from tfrl.core.litert import Model
from tfrl.export import flatbuffer
from tfrl.networks.encoder import arranged
from tfrl.networks.ids import Ids
from tfrl.policies import FlatPolicy, Policy
from tfrl.policies.flow import FlowPolicy
from tfrl.runtime.description import MARGIN, Description, Range, Scaling

_SAME = Scaling(np.ones((), "float32"), np.zeros((), "float32"))
_BARRIER = 1e4
"""A clip that nothing reaches. It keeps the converter from folding both ways into each other."""
_ELU_SLOPE = 12345 / 2**16
_MOST_ROWS, _BATCH_SIZE = 4096, 64
_FLOAT32, _FLOAT16 = schema.TensorType.FLOAT32, schema.TensorType.FLOAT16


class Equalized:
    """A policy laid out for 8 bits, with each feature of a Box spread over ±1, by its range in some real inputs.

    One scale serves a whole int8 tensor, so a feature of size 0.01 would vanish beside one of 1,000. The converter
    folds the way back from ±1 into the first layer's weights.

    Attributes:
        scalings: For each float tensor of `integer`, how it stands for the env's own numbers.
        ranges: For each Box but images, the values that the inputs covered and a margin, in the env's own numbers.
    """

    def __init__(self, policy: Policy, calibration: Sequence[np.ndarray]) -> None:
        self._policy, self._seen = policy, policy.encoder.seen
        self.ranges: dict[str, Range] = {}
        space, description = policy.spaces.observation, Description.of(policy)
        names = dict(zip(space.paths, description.observation_names, strict=True))
        self.scalings = {
            name: _SAME for name, leaf in zip(names.values(), space.leaves, strict=True) if not leaf.branches
        }
        self._spreads: list[Scaling | None] = []
        self._limits: dict[str, float] = {}
        parts = self._seen.flatten(FlatPolicy(policy).split(calibration)[0])
        for path, leaf, part, (scale, offset, limit) in zip(
            self._seen.paths, self._seen.leaves, parts, policy.encoder.affine_maps(), strict=True
        ):
            spread = None
            if leaf.kind == "Box" and not leaf.image_axes and not isinstance(leaf, Ids):
                spread = _spread(np.clip(part.reshape(-1, *leaf.shape) * scale + offset, -limit, limit))
                self.ranges[names[path]], limit = _range(spread, scale, offset, limit), 1
            if not leaf.branches:
                self.scalings[names[path]] = _chained(spread or _SAME, Scaling(1 / scale, -offset / scale))
                self._limits[names[path]] = limit
            self._spreads.append(spread)
        for name, head in zip(description.action_names, policy.head.parts, strict=True):
            if head.leaf.kind == "Box":
                self.scalings[name] = Scaling(*(each.reshape(head.leaf.shape) for each in head.units()))
        self.scalings |= dict.fromkeys(["state", "next_state"] if policy.state_size else [], _SAME)

    def mixed(self, *inputs: Tensor, with_log_prob: bool = False) -> list[Tensor]:
        """Computes `FlatPolicy.actions` by way of ±1, for a model whose layers alone become int8."""

        def there_and_back(part: Tensor, spread: Scaling) -> Tensor:
            return spread.to_reals(ops.clip((part - spread.offset) / spread.scale, -_BARRIER, _BARRIER))

        def rescale(encoded: list[Tensor]) -> list[Tensor]:
            parts = zip(encoded, self._spreads, strict=True)
            return [there_and_back(part, spread) if spread else part for part, spread in parts]

        return bounded_actions(self._policy, *inputs, rescale=rescale, with_log_prob=with_log_prob)

    def integer(self, *inputs: Tensor) -> list[Tensor]:
        """Computes the greedy policy without its `scalings`. All but choices are floats, which become int8."""
        policy = self._policy
        observations, state, _ = FlatPolicy(policy).split(inputs)
        parts = zip(map(arranged, self._seen.leaves, self._seen.flatten(observations)), self._spreads, strict=True)
        encoded = [spread.to_reals(part) if spread else part for part, spread in parts]
        mask = policy.spaces.mask
        legal = mask and ops.reshape(inputs[mask.index], (-1, mask.size)) > 0  # int8 has no "not equal".
        samples, next_states = _bounded_samples(policy, encoded, legal, state, None, False)
        actions = [
            head.shaped(sample) if head.leaf.kind == "Box" else head.to_action(sample)
            for head, sample in zip(policy.head.parts, samples, strict=True)
        ]
        return [*actions, *next_states]

    def for_integer(self, name: str, array: np.ndarray) -> np.ndarray:
        """Returns a batch of one of the policy's inputs as `integer` takes it."""
        if name not in self.scalings:
            return array
        (scale, offset), limit = self.scalings[name], self._limits.get(name, np.inf)
        return np.clip((array - offset) / scale, -limit, limit).astype("float32")

    def scalings_in(self, model: Any) -> dict[str, Scaling]:
        """Returns the env's own numbers that each input and output stands for, once `integer` is an int8 model."""
        signature, found = model.signatureDefs[0], {}
        for entry in [*signature.inputs, *signature.outputs]:
            tensor = model.subgraphs[0].tensors[entry.tensorIndex]
            if tensor.type == schema.TensorType.INT8:
                scale, zero = tensor.quantization.scale[0], tensor.quantization.zeroPoint[0]
                found[entry.name.decode()] = Scaling(scale, -zero * scale)
        return {name: _chained(found[name], each) for name, each in self.scalings.items()}


def bounded_actions(
    policy: Policy, *inputs: Tensor, rescale: Callable[[list[Tensor]], list[Tensor]] = list, with_log_prob: bool = False
) -> list[Tensor]:
    """Computes `FlatPolicy.actions` in a form that can be quantised. `rescale` changes the encoded observations."""
    observations, state, noise = FlatPolicy(policy).split(inputs)
    if isinstance(policy, FlowPolicy):  # Its layers are far from its actions, and it encodes only when it plans.
        actions, states, _ = policy.decide(observations, state, noise, rescale=rescale)
        return [*actions, *states]
    encoded = rescale(policy.encoder.encode(observations))
    samples, others = _bounded_samples(policy, encoded, policy.legal(observations), state, noise, with_log_prob)
    return [*policy.head.to_actions(samples), *others]


def _bounded_samples(policy: Policy, encoded: list[Tensor], *arguments: Any) -> tuple[list[Tensor], list[Tensor]]:
    """Returns the policy's samples, clipped before they are scaled to actions, and its other outputs.

    A mean far beyond its bound would use up an int8's range for nothing, and the converter would fold the action's
    scale into the last weights, where float16 may not hold it.
    """
    samples, others = policy.sample_encoded(encoded, *arguments)
    for index, head in enumerate(policy.head.parts):
        if head.leaf.kind == "Box":
            limits = np.where(head.leaf.bounded.ravel(), 1, LARGEST_VALUE).astype("float32")
            limit = 1.0 if head.leaf.bounded.all() else limits  # One number fuses with the layer.
            samples[index] = ops.maximum(ops.minimum(samples[index], limit), -limit)
    return samples, others


def _chained(first: Scaling, second: Scaling) -> Scaling:
    return Scaling(*(np.array(each, "float32") for each in (first.scale * second.scale, second.to_reals(first.offset))))


def _spread(rows: np.ndarray) -> Scaling:
    low, high = rows.min(axis=0), rows.max(axis=0)
    return _chained(Scaling(np.where(low < high, (high - low) / 2, 1), (high + low) / 2), _SAME)


def _range(spread: Scaling, scale: np.ndarray, offset: np.ndarray, limit: float) -> Range:
    """Returns a spread's range in the env's numbers. It has no end where it reaches the normaliser's own `limit`."""
    ends = {sign: spread.to_reals(np.array(sign * (1 + 2 * MARGIN))) for sign in (-1, 1)}
    return Range(
        *(np.where(sign * end < limit, (end - offset) / scale, sign * LARGEST_VALUE) for sign, end in ends.items())
    )


def quantize_layers(model: Any, description: Description, calibration: Sequence[np.ndarray]) -> Any:
    """Returns the model with its dense and convolutional layers in int8.

    The normaliser, the noise and the actions' bounds would not survive 8 bits, so they stay in floats.
    """
    _add_ranges(model, description, calibration, of_ops=flatbuffer.WEIGHTED_OPS)
    return _quantized(model, denylisted_ops=sorted(flatbuffer.op_names(model) - flatbuffer.WEIGHTED_OPS))


def quantize_fully(model: Any, policy: Policy, description: Description, calibration: Sequence[np.ndarray]) -> Any:
    """Returns a model of `Equalized.integer` in int8 throughout, or names the ops that have no integer form."""
    _add_ranges(model, description, calibration)
    # The runtimes have an integer ELU, but the quantiser does not. So it is shown a leaky ReLU with a telltale slope.
    for _, op in flatbuffer.operators(model, "ELU"):
        flatbuffer.become(op, "LEAKY_RELU", schema.LeakyReluOptionsT(_ELU_SLOPE))
    model = _quantized(model, input_data_type=tf.int8, output_data_type=tf.int8)
    for _, op in flatbuffer.operators(model, "LEAKY_RELU"):
        if op.builtinOptions.alpha == _ELU_SLOPE:
            flatbuffer.become(op, "ELU")
    if floats := [(graph, op) for graph, op in flatbuffer.operators(model) if _floats(graph, op)]:
        causes = [(graph, op) for graph, op in floats if op.name not in ("QUANTIZE", "DEQUANTIZE")] or floats
        listed = flatbuffer.ops_in_layers(flatbuffer.origins(causes), all_layers(policy))
        raise ExportError(
            f"full_int8 cannot make these ops integer: {listed}. Nothing was written. "
            "Use quantize='int8', which leaves them in floats and runs on a microcontroller too, or train without "
            "those layers: dense and convolutional ones with ReLU, ELU or tanh all have an integer form."
        )
    return model


def _quantized(model: Any, **options: Any) -> Any:
    with library_logs_hidden():
        return flatbuffer.unpacked(quantized_model(flatbuffer.packed(model), **options))


def _add_ranges(
    model: Any, description: Description, inputs: Sequence[np.ndarray], of_ops: set[str] | None = None
) -> None:
    """Notes in the model the range that each float tensor takes, which is what the quantiser works from.

    TensorFlow's own calibrator takes one row at a time, and gives an input the range of an output in the same memory.
    """
    running, count = Model(flatbuffer.packed(model), keep_tensors=True), len(inputs[0])
    noise = np.random.default_rng(0).random((count, description.noise_size), "float32")
    rows = np.linspace(0, count - 1, min(count, _MOST_ROWS)).astype(int)
    for signature in model.signatureDefs:
        name, graph = signature.signatureKey.decode(), model.subgraphs[signature.subgraphIndex]
        arrays = dict(zip(description.inputs(name), [*inputs, noise], strict=False))
        floats = {index for op in graph.operators if not of_ops or op.name in of_ops for index in _floats(graph, op)}
        ranges = {index: (0.0, 0.0) for index in floats if model.buffers[graph.tensors[index].buffer].data is None}
        for start in range(0, len(rows), _BATCH_SIZE):
            running.run(name, {key: array[rows[start : start + _BATCH_SIZE]] for key, array in arrays.items()})
            for index, (low, high) in ranges.items():
                values = running.interpreter.get_tensor(index, signature.subgraphIndex)
                ranges[index] = min(low, values.min()), max(high, values.max())
        for index, (low, high) in ranges.items():
            graph.tensors[index].quantization = schema.QuantizationParametersT([low], [high])


def halve_weights(model: Any) -> None:
    """Stores the layers' kernels as float16. The converter would round and saturate the normaliser's numbers too."""
    halves: dict[bytes, int] = {}
    for subgraph, op, kernel in _kernels(model):
        content = model.buffers[kernel.buffer].data.view("float32").astype("float16").tobytes()
        if content not in halves:  # The signatures share their weights.
            halves[content] = flatbuffer.add_buffer(model, content)
        subgraph.tensors.append(schema.TensorT(kernel.shape, _FLOAT16, halves[content], kernel.name + b"_float16"))
        restore = schema.OperatorT(0, [len(subgraph.tensors) - 1], [op.inputs[1]])
        subgraph.operators.insert(0, flatbuffer.become(restore, "DEQUANTIZE", version=3))
        kernel.buffer = 0
    used = {tensor.buffer for subgraph in model.subgraphs for tensor in subgraph.tensors}
    for index in set(range(len(model.buffers))) - used - {entry.buffer for entry in model.metadata}:
        model.buffers[index].data = None


def round_weights(model: Any) -> None:
    """Rounds the layers' kernels to what int8 can hold, but leaves them as floats."""
    for _, op, kernel in _kernels(model):
        buffer = model.buffers[kernel.buffer]
        weights = buffer.data.view("float32").reshape(kernel.shape)
        integers, scales = flatbuffer.in_eight_bits(weights, -1 if op.name == "DEPTHWISE_CONV_2D" else 0)
        buffer.data = np.frombuffer((integers * scales).tobytes(), "uint8")


def _kernels(model: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Yields the ops that have a stored float32 kernel, each between its subgraph and that kernel."""
    for subgraph, op in flatbuffer.operators(model, *flatbuffer.WEIGHTED_OPS):
        kernel = subgraph.tensors[op.inputs[1]]
        if kernel.type == _FLOAT32 and model.buffers[kernel.buffer].data is not None:
            yield subgraph, op, kernel


def _floats(graph: Any, op: Any) -> list[int]:
    """Returns an op's inputs and outputs that are floats."""
    return [int(index) for index in [*op.inputs, *op.outputs] if index >= 0 and graph.tensors[index].type == _FLOAT32]
