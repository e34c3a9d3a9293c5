"""The signatures of an exported policy, and the two formats that hold them. Needs Keras on TensorFlow."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import flatbuffers
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from tfrl.backend import ArraySpec, Tensor, litert
from tfrl.errors import ExportError
from tfrl.policies import Policy
from tfrl.runtime.description import DESCRIBE, GREEDY, SAMPLE, Description

# The converter sorts subgraphs by name, and a plain `invoke()` runs the first. So the greedy signature is converted
# under a name that comes first, and gets its own back afterwards.
_GREEDY_FIRST = f"a_{GREEDY}"


def write_saved_model(policy: Policy, path: Path, greedy_name: str = GREEDY) -> None:
    description = Description.of(policy.spaces, policy.noise_size, policy.state_size)
    text = description.dumps()

    def act(*inputs: Tensor) -> dict[str, Tensor]:
        return dict(zip(description.output_names, policy.flat_actions(*inputs), strict=True))

    def describe(index: Tensor) -> dict[str, Tensor]:
        return {"description": tf.fill(tf.shape(index), text)}

    signatures = {
        greedy_name: _trace(act, description.input_names(sample=False), policy.input_specs(noise=False)),
        SAMPLE: _trace(act, description.input_names(sample=True), policy.input_specs(noise=True)),
        DESCRIBE: _trace(describe, ["index"], [ArraySpec((None,), "int32")]),
    }
    # A bare module: TF Serving's loader and the converter both fail on a saved Keras model.
    module = tf.Module()
    module.weights = [variable.value for variable in policy.variables]
    tf.saved_model.save(module, str(path), signatures)


def write_tflite(policy: Policy, path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_saved_model(policy, Path(folder), _GREEDY_FIRST)
        try:
            converted = litert.convert(lambda: tf.lite.TFLiteConverter.from_saved_model(folder))
        except litert.NotConvertible as error:
            raise ExportError(
                f"The policy does not convert. {error} Change that part of the network, or export a SavedModel."
            ) from error
    path.write_bytes(_with_greedy_name(converted))


def _trace(function: Callable[..., Any], names: Sequence[str], specs: Sequence[ArraySpec]) -> Any:
    signature = [tf.TensorSpec(*spec, name=name) for name, spec in zip(names, specs, strict=True)]
    return tf.function(function, autograph=False).get_concrete_function(*signature)


def _with_greedy_name(converted: bytes) -> bytes:
    model = schema.ModelT.InitFromPackedBuf(converted)
    alias, name = _GREEDY_FIRST.encode(), GREEDY.encode()
    for signature in model.signatureDefs:
        signature.signatureKey = signature.signatureKey.replace(alias, name)
    for named in model.subgraphs[0], *model.subgraphs[0].tensors:
        named.name = named.name.replace(alias, name)
    builder = flatbuffers.Builder(len(converted))
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
