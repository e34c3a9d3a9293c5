"""Every use of what TensorFlow, JAX and Keras keep private. After an upgrade, run `tests/backend/test_private.py`.

Each framework is imported where it is needed, since a process loads only its own backend.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import keras

_Function = TypeVar("_Function")

JAX_COMPILER_OPTIONS = {
    # On a minibatch of images, Eigen's convolutions take under half of YNNPACK's time.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_REDUCE",
    # By default XLA uses half of each vector register on a processor that has AVX-512.
    "xla_cpu_prefer_vector_width": 512,
}


def direct_call(graph: Any) -> Callable[[Sequence[Any]], list[Any]]:
    """Returns a way to run a TensorFlow concrete function on flat arrays or tensors.

    The public call matches its arguments to the signature each time, which takes longer than a small update does.
    """
    from tensorflow.python.eager import context
    from tensorflow.python.framework.constant_op import convert_to_eager_tensor

    captured, count = graph.captured_inputs, len(graph.outputs)

    def call(arrays: Sequence[Any]) -> list[Any]:
        now = context.context()
        tensors = [convert_to_eager_tensor(array, now) for array in arrays]
        return now.call_function(graph.inference_fn.name, tensors + captured, count)

    return call


def variables_reader(variables: Sequence[Any]) -> Callable[[], list[Any]]:
    """Returns a function that reads TensorFlow variables with one op. A single `numpy()` takes longer than that op."""
    from tensorflow.python.eager import context, execute

    handles = [variable.handle for variable in variables]
    attributes = "N", len(variables), "dtypes", [variable.dtype.as_datatype_enum for variable in variables]
    return lambda: execute.execute("_ReadVariablesOp", len(handles), handles, attributes, context.context())


@contextlib.contextmanager
def replacing_ops(replacements: Mapping[str, Callable[..., Any]]) -> Iterator[None]:
    """While TensorFlow traces, puts `replacement(op, *inputs)` in the place of each op of these types.

    A gradient tape ignores the public `gradient_override_map`.
    """
    from tensorflow.python.framework import op_callbacks

    def replace(kind: str, inputs: Any, _: Any, outputs: Any, op_name: Any = None, graph: Any = None) -> Any:
        return [replacements[kind](outputs[0].op, *inputs)] if graph is not None and kind in replacements else None

    op_callbacks.add_op_callback(replace)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(replace)


def quantized_model(model: bytes, **options: Any) -> bytes:
    """Runs the TFLite converter's last stage. It has no public way to quantise some ops alone, by given ranges."""
    from tensorflow.lite.python import convert

    return convert.mlir_quantize(model, **options)


def clear_bijector_cache(tfp: Any) -> None:
    """Empties the cache that all of TFP's bijectors share. It would keep each graph that took a density alive."""
    storage = tfp.bijectors.Bijector._cache.storage
    for key, entry in list(storage.items()):
        key.cancel()  # A weak reference would otherwise delete its entry later, and print an error.
        entry.input_ref.cancel()
    storage.clear()


def prepare_jax_for_tfp() -> None:
    """TensorFlow Probability 0.25 looks for a table where JAX kept it before 0.7, and does not import without it."""
    import jax

    jax.interpreters.xla.pytype_aval_mappings = jax.core.pytype_aval_mappings


def keep_convolutions_fast_in_loops() -> None:
    """Has JAX transpose each convolution on the CPU to channels last, the only layout that XLA has a fast kernel for.

    XLA does that by itself only outside loops. A convolution's gradients have other layouts, and within a loop take
    some thirty times as long.
    """
    import jax
    from jax._src.lax.convolution import _conv_general_dilated_lower, conv_general_dilated_p
    from jax.interpreters import mlir

    def lower(context: Any, *operands: Any, dimension_numbers: Any, **options: Any) -> Any:
        last = len(dimension_numbers.lhs_spec) - 1
        image, kernel = (0, last, *range(1, last)), (last, last - 1, *range(last - 1))
        options["dimension_numbers"] = fast = jax.lax.ConvDimensionNumbers(image, kernel, image)
        if dimension_numbers == fast:
            return _conv_general_dilated_lower(context, *operands, expand_complex_convolutions=True, **options)

        def transposed(*arrays: Any) -> Any:
            outputs = conv_general_dilated_p.bind(*map(jax.numpy.moveaxis, arrays, dimension_numbers, fast), **options)
            return jax.numpy.moveaxis(outputs, image, dimension_numbers.out_spec)

        return mlir.lower_fun(transposed, multiple_results=False)(context, *operands)

    mlir.register_lowering(conv_general_dilated_p, lower, platform="cpu")


@contextlib.contextmanager
def tensorflow_hidden() -> Iterator[None]:
    """TensorFlow Probability on JAX loads TensorFlow if it finds it, for seconds, and only to copy its docstrings."""
    modules: dict[str, Any] = sys.modules
    is_hidden = modules.setdefault("tensorflow", None) is None
    try:
        yield
    finally:
        if is_hidden:
            del modules["tensorflow"]


def assign_unchecked(variable: keras.Variable, value: Any) -> None:
    """Assigns a tensor of the right shape and dtype outside any scope, in a fraction of the time of `assign`."""
    variable._direct_assign(value)


def all_layers(layer: keras.Layer) -> list[keras.Layer]:
    """Returns a layer and all that are nested in it. Keras lists only the direct children, and only of a model."""
    return layer._flatten_layers()


def child_layers(layer: keras.Layer) -> list[keras.Layer]:
    """Returns what `Model.layers` does, for any layer."""
    return layer._flatten_layers(include_self=False, recursive=False)


def own_variables(layer: keras.Layer, *, learned: bool) -> list[keras.Variable]:
    """Returns the weights that a layer made itself. Unlike the public lists, these do not change when it is frozen."""
    return list(layer._trainable_variables if learned else layer._non_trainable_variables)


def producer(tensor: keras.KerasTensor) -> tuple[Any, list[keras.KerasTensor]]:
    """Returns the operation that made a symbolic tensor, and its inputs. Keras shows a graph only within a model."""
    operation, node, _ = tensor._keras_history  # type: ignore[attr-defined]
    return operation, operation._inbound_nodes[node].input_tensors


def is_decayed(optimizer: Any, variable: keras.Variable) -> bool:
    """Whether weight decay applies to a variable. `exclude_from_weight_decay` has no getter, and is in no config."""
    return not optimizer._is_excluded_from_weight_decay(variable)


def optimized_variables(optimizer: Any) -> list[keras.Variable]:
    """Returns the variables that an optimizer was built for, which `finalize_variable_values` must be given."""
    return optimizer._trainable_variables


def moving_averages(optimizer: Any) -> list[keras.Variable]:
    """Returns the averages that `use_ema=True` keeps. They start at zero, and no public call sets them."""
    return optimizer._model_variables_moving_average


def pop_restored_epoch(model: keras.Model) -> int | None:
    """Returns the epoch that Keras's `BackupAndRestore` wants `fit` to start at, which it leaves on the model."""
    epoch, model._initial_epoch = getattr(model, "_initial_epoch", None), None
    return epoch


def with_automatic_arguments(get_config: _Function) -> _Function:
    """Lets Keras add a subclass's constructor arguments to the config, as it does where no base defines one."""
    vars(get_config)["_is_default"] = True
    return get_config
