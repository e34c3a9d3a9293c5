"""Teaching a classifier the greedy choice of a policy of action values (Rusu et al. 2016, arXiv:1511.06295).

Values near 100 that differ by 0.05 fall on one step of an int8. A classifier's scores hold nothing but the choice.
"""

from typing import Any

import keras
import numpy as np
from keras import ops

from tfrl import backend
from tfrl.backend import Logs, Tensor
from tfrl.backend.private import all_layers
from tfrl.networks.layers import seeded_initializers
from tfrl.policies import FlatPolicy, ValuePolicy
from tfrl.policies.heads import ILLEGAL

_JITTER = 0.2
"""The most noise on an observation, in deviations. The teacher labels what lies beside the recorded steps too."""
_ROUNDS_A_CALL = 50


def distil(teacher: ValuePolicy, observations: list[np.ndarray]) -> ValuePolicy:
    """Returns a policy whose "values" are the classifier's scores, so that it samples as the teacher does."""
    has_images = any(leaf.image_axes for leaf in teacher.encoder.seen.leaves)
    options: dict[str, Any] = teacher.constructor_options() | {"outputs": 1, "support": None, "dueling": False}
    keeps_features = has_images or teacher.memory is not None or teacher.encoder.has_ids
    if not keeps_features:
        options["normalize_observations"] = True
    with seeded_initializers(0):
        student = ValuePolicy(teacher.spaces, **options)
    if keeps_features:  # Images and ids take too long to learn again, and a memory's states depend on the torso.
        student.encoder.set_weights(teacher.encoder.get_weights())
        student.torso.set_weights(teacher.torso.get_weights())
    else:
        student.encoder.update(student.encoder.moments(observations))
    if teacher.memory is not None and student.memory is not None:
        student.memory.set_weights(teacher.memory.get_weights())
        student.torso.trainable = student.memory.trainable = False
    if has_images:
        _teach(teacher, student, observations, rounds=1000, size=32, learning_rate=3e-4)
    else:
        _teach(teacher, student, observations, rounds=6000, size=256, learning_rate=1e-2)
    return student


def _teach(
    teacher: ValuePolicy,
    student: ValuePolicy,
    observations: list[np.ndarray],
    *,
    rounds: int,
    size: int,
    learning_rate: float,
) -> None:
    learned = student.trainable_variables
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(learning_rate, rounds))
    optimizer.build(learned)
    state = [*teacher.variables, *student.variables, *optimizer.variables]
    loops = backend.suits_loop(all_layers(student))
    count = _ROUNDS_A_CALL if loops else 1

    def loss(leaves: list[Tensor]) -> tuple[Tensor, Logs]:
        batch, memory, _ = FlatPolicy(student).split(leaves)
        scores, legal = student.q_values(batch, memory), student.legal(batch)
        scores = scores if legal is None else ops.where(legal, scores, ILLEGAL)
        choices = ops.one_hot(FlatPolicy(teacher).actions_and_samples(*leaves)[-1], scores.shape[-1])
        mean = -ops.mean(ops.sum(choices * ops.log_softmax(scores), axis=-1))
        return mean, {"loss": mean}

    def learn(*batches: Tensor) -> list[Tensor]:
        def step(index: Tensor) -> tuple[Logs, Tensor, list[Tensor]]:
            leaves = [backend.take(leaf, index, axis=0) for leaf in batches]
            gradients, logs = backend.gradients(lambda: loss(leaves), learned, state)
            optimizer.apply(gradients, learned)
            return logs, ops.convert_to_tensor(False), []

        return [(backend.repeat(step, count, count, state) if loops else step(0))[0]["loss"]]

    run, random = backend.compiled(learn, state, jit=loops), np.random.default_rng(0)
    mask = teacher.spaces.mask
    deviations = {
        index: _JITTER * leaf.std(axis=0)
        for index, leaf in enumerate(observations)
        if leaf.dtype.kind == "f" and not (mask and index == mask.index)
    }
    for _ in range(rounds // count):
        rows = random.integers(len(observations[0]), size=(count, size))
        batches = [leaf[rows] for leaf in observations]
        for index, deviation in deviations.items():
            strengths = random.random((*rows.shape, *[1] * deviation.ndim), "float32")
            batches[index] += strengths * deviation * random.standard_normal(batches[index].shape, "float32")
        run(*batches)
