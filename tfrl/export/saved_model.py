"""Writing a SavedModel. Needs Keras on TensorFlow."""

import contextlib
import dataclasses
import importlib.util
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from tfrl.backend.tensorflow import without_lone_rows
from tfrl.core import ExportError
from tfrl.core.files import NO_ROOM
from tfrl.core.library_logs import library_logs_hidden
from tfrl.core.text import LONGEST, MODULUS, NUMERAL, as_strings
from tfrl.export.graphs import guarded, signatures
from tfrl.policies import FlatPolicy, Policy
from tfrl.runtime.description import DESCRIBE, GREEDY, Description

WARMUP = Path("assets.extra", "tf_serving_warmup_requests")
_NOT_SERVED = {"XlaCallModule": "XLA", "PyFunc": "Python", "PyFuncStateless": "Python", "EagerPyFunc": "Python"}


def write_for_serving(policy: Policy, *inputs: np.ndarray, path: str) -> None:
    """Writes one version for TF Serving, with requests made from `inputs` to warm it up."""
    description = Description.of(policy).for_requests()
    description = dataclasses.replace(description, signatures=(*description.signatures, DESCRIBE))
    on_codes = without_lone_rows(guarded(policy, FlatPolicy(policy).actions), policy.variables)

    def act(*tensors: tf.Tensor, **options: Any) -> list[tf.Tensor]:
        return on_codes(*(_codes(each) if each.dtype == tf.string else each for each in tensors), **options)

    with saved(policy.variables, signatures(act, description, description.signatures)) as folder:
        model = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
        _refuse_what_serving_cannot_run(model.meta_graphs[0].graph_def)
        if renamed := {name: keyword for name, keyword in description.keywords().items() if name != keyword}:
            _rename_inputs(model.meta_graphs[0].signature_def.values(), renamed)
            (folder / "saved_model.pb").write_bytes(model.SerializeToString())
        if importlib.util.find_spec("tensorflow_serving"):
            with _os_errors():
                _write_warmup(folder, description, inputs)
        for file in (each for each in folder.rglob("*") if each.is_file()):
            (copy := Path(path, file.relative_to(folder))).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)


@contextlib.contextmanager
def saved(variables: Sequence[Any], traced: Mapping[str, Any]) -> Iterator[Path]:
    """Yields a SavedModel in a temporary folder. TensorFlow would take some of a user's paths for patterns."""
    module = tf.Module()  # A bare one: TF Serving's loader and the converter both fail on a saved Keras model.
    module.weights = [variable.value for variable in variables]
    with tempfile.TemporaryDirectory() as folder:
        with library_logs_hidden(), _os_errors():
            tf.saved_model.save(module, folder, traced)
        yield Path(folder)


@contextlib.contextmanager
def _os_errors() -> Iterator[None]:
    """Raises an `OSError` for a full disk, which TensorFlow reports only in the text of its own errors."""
    try:
        yield
    except tf.errors.OpError as error:
        for code in (code for code in NO_ROOM if os.strerror(code) in error.message):
            raise OSError(code, os.strerror(code)) from error
        raise


def _codes(strings: tf.Tensor) -> tf.Tensor:
    """Computes `tfrl.core.text.code` in the graph."""
    flat = tf.reshape(strings, [-1])
    width = tf.clip_by_value(tf.reduce_max(tf.strings.length(flat)), 1, LONGEST)
    content = tf.cast(tf.io.decode_raw(flat, tf.uint8, fixed_length=width), tf.int64)
    powers = tf.constant([pow(256, place, MODULUS) for place in range(LONGEST)], tf.int64)
    hashed = -1 - tf.reduce_sum(content * powers[:width], axis=-1) % MODULUS
    is_numeral = tf.strings.regex_full_match(flat, NUMERAL)
    numbers = tf.strings.to_number(tf.where(is_numeral, flat, "0"), tf.int64)
    chosen = tf.where(is_numeral & (numbers >= tf.int32.min) & (numbers <= tf.int32.max), numbers, hashed)
    return tf.ensure_shape(tf.reshape(tf.cast(chosen, tf.int32), tf.shape(strings)), strings.shape)


def _rename_inputs(definitions: Iterable[Any], keywords: Mapping[str, str]) -> None:
    """Gives the inputs a request's names. A server takes any text there, but TensorFlow's tracing does not."""
    for inputs in (each.inputs for each in definitions):
        for name in (name for name, keyword in keywords.items() if keyword in inputs):
            inputs[name].CopyFrom(inputs[keywords[name]])
            del inputs[keywords[name]]


def _refuse_what_serving_cannot_run(graph: Any) -> None:
    """Refuses XLA and Python in the graph. The server would load them, and fail at the first request."""
    for node in (node for function in graph.library.function for node in function.node_def):
        compiled = "_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b
        if needs := "XLA" if compiled else _NOT_SERVED.get(node.op):
            raise ExportError(
                f"The network's {node.name} needs {needs}, which TF Serving does not run, so nothing was written. "
                "Write that layer in keras.ops, without jit_compile or py_function."
            )


def _write_warmup(path: Path, description: Description, inputs: Sequence[np.ndarray]) -> None:
    """Writes one request for each signature, which the server runs before it takes a client's."""
    from tensorflow_serving.apis import prediction_log_pb2

    from tfrl.runtime.serving.rpc import predict_request

    specs = zip(description.inputs(GREEDY).items(), inputs, strict=True)
    row = {name: as_strings(array[:1]) if spec.dtype == "string" else array[:1] for (name, spec), array in specs}
    row |= {"noise": np.full((1, description.noise_size), 0.5, "float32")}
    (path / WARMUP).parent.mkdir()
    with tf.io.TFRecordWriter(str(path / WARMUP)) as writer:
        for name in description.signatures:
            known = {"index": np.zeros(1, "int32")} if name == DESCRIBE else row
            request = predict_request(name, {tensor: known[tensor] for tensor in description.inputs(name)})
            writer.write(prediction_log_pb2.PredictionLog(predict_log={"request": request}).SerializeToString())
