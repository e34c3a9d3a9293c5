"""Converting an agent's update to TFLite, with the weights as variables. Needs Keras on TensorFlow."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.backend import Tensor
from tfrl.backend.private import replacing_ops
from tfrl.core.nests import by_path
from tfrl.export import flatbuffer, tflite
from tfrl.export.graphs import guarded, signatures
from tfrl.export.learning import Learning, learned_variables
from tfrl.export.op_replacements import GRADIENTS
from tfrl.policies import FlatPolicy
from tfrl.runtime import metadata
from tfrl.runtime.description import SAMPLE, SAMPLE_WITH_LOG_PROB, Description
from tfrl.runtime.learning import plan as names
from tfrl.runtime.learning.plan import Variable

_REFUSAL = (
    "update does not convert. {} A device learns with dense layers, without dropout or a full covariance. Change that "
    "part of the agent, or export without trainable."
)


def trainable_model(learning: Learning) -> bytes:
    description, variables = Description.of(learning.policy), learned_variables(learning.model)
    acting = [name for name in description.signatures if name != SAMPLE]
    traced = signatures(guarded(learning.policy, FlatPolicy(learning.policy).actions), description, acting)
    logs: list[str] = []
    functions = _functions(learning, logs)
    with replacing_ops(GRADIENTS):
        traced |= {name: _traced(*each) for name, each in functions.items()}
    values = [np.array(variable.numpy()) for variable in variables]
    with learning.engine.changing_nothing():
        marks = _mark(variables)
        model = tflite.converted(learning.engine.state(), traced, f"{learning.plan.algorithm}'s {_REFUSAL}")
    buffers = {bytes(each.data): index for index, each in enumerate(model.buffers) if each.data is not None}
    stored = []
    for variable, value, mark in zip(variables, values, marks, strict=True):
        stored.append(Variable(variable.path, list(value.shape), value.dtype.name, buffers[mark]))
        model.buffers[buffers[mark]].data = np.frombuffer(value.tobytes(), "uint8")
    inputs = {name: [path for path, _ in by_path(nests)] for name, (_, nests, _) in functions.items()}
    plan = learning.plan._replace(inputs=inputs, logs=tuple(logs), variables=tuple(stored))
    entries = {
        metadata.PLAN: plan.dumps(),
        metadata.SHIPPED: b"".join(value.tobytes() for value in values),
        metadata.ENV_STEPS: plan.env_steps.to_bytes(8, "little"),
    }
    flatbuffer.add_metadata(model, entries)
    flatbuffer.add_signature(model, SAMPLE, like=SAMPLE_WITH_LOG_PROB, outputs=description.outputs(SAMPLE))
    return flatbuffer.finished(model, description, named=())


def _mark(variables: Sequence[keras.Variable]) -> list[bytes]:
    """Gives each variable a value that nothing else has, so that it gets a buffer of its own and is found there."""
    random = np.random.default_rng(0)
    for variable in variables:
        variable.assign(random.uniform(2**20, 2**30, variable.shape).astype(variable.dtype))
    return [np.array(variable.numpy()).tobytes() for variable in variables]


def _functions(learning: Learning, logs: list[str]) -> dict[str, tuple[Callable[..., Any], tuple[Any, ...], bool]]:
    """Returns for each signature its function, an example of its arguments, and whether those may have any length.

    Tracing the update puts the names of its figures into `logs`.
    """
    policy, learner, random = learning.policy, learning.learner(), np.random.default_rng(0)
    flat, steps, variables = FlatPolicy(policy), learning.trial_steps(random), learned_variables(learning.model)
    groups = [
        [each for each in variables if keras.backend.is_float_dtype(each.dtype) == side] for side in (True, False)
    ]
    sizes, dtypes = [[int(np.prod(each.shape)) for each in group] for group in groups], ("float32", "int64")
    standalone, example = learning.engine.standalone(learning.update), learner.example_arrays(steps, random)

    def update(rate_share: Tensor, *arrays: Any) -> list[Tensor]:
        figures, *results = standalone(rate_share, example._make(arrays))
        logs[:] = figures
        return [tf.stack(list(figures.values())), *results]

    def observe(moments: list[list[Tensor]]) -> list[Tensor]:
        learning.add_moments(moments)
        return [moments[0][0]]

    def read(_: Tensor) -> list[Tensor]:
        return [
            tf.concat([tf.reshape(tf.cast(each.value, dtype), [-1]) for each in group], 0)
            for group, dtype in zip(groups, dtypes, strict=True)
        ]

    def write(*joined: Tensor) -> list[Tensor]:
        for group, tensor, lengths in zip(groups, joined, sizes, strict=True):
            for variable, part in zip(group, tf.split(tensor, lengths), strict=True):
                variable.assign(tf.cast(tf.reshape(part, variable.shape), variable.dtype))
        return [joined[1]]

    noise = np.zeros((1, policy.noise_size), "float32")
    functions: dict[str, Any] = {
        names.UPDATE: (update, (np.ones((), "float32"), *example), False),
        names.READ: (read, (np.zeros(1, "int32"),), False),
        names.WRITE: (write, tuple(map(np.zeros, map(sum, sizes), dtypes)), False),
        names.SAMPLE: (flat.actions_and_samples, (*steps.observations, noise), True),
    }
    if moments := learner.model.moments(steps.observations):
        functions[names.OBSERVE] = observe, (moments,), False
    if learning.plan.family == "rollouts":
        rows = np.arange(learner.model.settings.rollout_steps) % len(steps.rewards)
        rollout = steps.map(lambda array: array[rows])
        functions[names.TO_SAMPLES] = policy.head.to_samples, (policy.spaces.action.as_tensors(steps.actions),), True
        functions[names.SURPRISE] = flat.surprise, (rollout.observations, rollout.samples), False
    return functions


def _traced(function: Callable[..., list[Tensor]], nests: tuple[Any, ...], any_length: bool) -> Any:
    """Returns a concrete function with numbered inputs and outputs."""
    # Distinct objects, so that each leaf finds its own tensor.
    layout = keras.tree.map_structure(lambda array: array.view(), nests, none_is_leaf=False)
    arrays = [array for _, array in by_path(layout)]

    def numbered(*tensors: Tensor) -> dict[str, Tensor]:
        found = dict(zip(map(id, arrays), tensors, strict=True))
        outputs = function(*keras.tree.map_structure(lambda array: found[id(array)], layout, none_is_leaf=False))
        return {f"output_{index}": tensor for index, tensor in enumerate(outputs)}

    shapes = [(None, *array.shape[1:]) if any_length else array.shape for array in arrays]
    specs = [tf.TensorSpec(shapes[index], array.dtype, f"input_{index}") for index, array in enumerate(arrays)]
    return tf.function(numbered, autograph=False).get_concrete_function(*specs)
