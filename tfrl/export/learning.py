"""An agent's update as an export sees it, and the check that a trainable file learns as the agent does."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np

from tfrl import backend
from tfrl.backend.engine import Engine
from tfrl.core import ExportError, Transitions
from tfrl.export.sample import ObservationSample
from tfrl.learners.learner import Learner
from tfrl.policies import FlatPolicy, Policy
from tfrl.runtime.learning.file import TrainableFile, joined
from tfrl.runtime.learning.model import TrainableModel
from tfrl.runtime.learning.plan import Plan

TOLERANCE = 1e-5
_TRIALS = 3
"""Rounding may put one unit on the other side of a ReLU's kink. A fault shows in every trial."""
_ENDING_SHARE = 0.05


class Learning(NamedTuple):
    """What a trainable file is made from and checked against.

    Attributes:
        model: The agent.
        learner: Makes a new learner for the agent, with the settings that the device will have.
        update: What `engine.run` calls for an update, with that learner's arrays.
        add_moments: Likewise, for the observations' statistics.
    """

    model: keras.Model
    policy: Policy
    engine: Engine
    plan: Plan
    learner: Callable[[], Learner]
    update: Callable[..., Any]
    add_moments: Callable[..., Any]
    observations: ObservationSample
    custom_objects: dict[str, Any]

    def trial_steps(self, random: np.random.Generator) -> Transitions:
        """Returns kept observations with the policy's own samples, and made-up outcomes."""
        spaces, flat = self.policy.spaces, FlatPolicy(self.policy)
        observations = spaces.observation.flatten(self.observations.repeated())
        rows, parts = len(observations[0]), len(spaces.action.leaves)
        noise = random.random((rows, self.policy.noise_size), "float32")
        outputs = backend.eager(flat.actions_and_samples)(*observations, noise)
        ends = random.random((2, rows)) < _ENDING_SHARE
        following = [np.roll(leaf, -1, axis=0) for leaf in observations]
        outcome = random.standard_normal(rows), following, ends[0], ends[1] & ~ends[0], np.zeros(rows, bool)
        return Transitions(observations, spaces.action.from_tensors(outputs[:parts]), outputs[parts:], *outcome, [], [])


def learned_variables(model: keras.Model) -> list[keras.Variable]:
    """Returns those that a trainable file keeps, in its order."""
    return [*model.weights, *model.optimizer.variables]


def update_error(learning: Learning, model: bytes) -> float:
    """Runs one update in the agent and in the file, and returns how far their weights then differ. Neither changes."""
    file, errors = TrainableFile(model, "The export"), []
    for seed in range(_TRIALS):
        random, learner = np.random.default_rng(seed), learning.learner()
        steps = learning.trial_steps(random)
        arrays, moments = learner.example_arrays(steps, random), learner.model.moments(steps.observations)
        theirs = TrainableModel(file, learner.model.spaces, learner.model.noise, seed, None)
        with learning.engine.changing_nothing():
            for side in learner.model, theirs:
                side.update(arrays)
                if moments:
                    side.add_moments(moments)
            values = [np.array(variable.numpy()) for variable in learned_variables(learning.model)]
        (floats, integers), wanted = theirs.read(), joined(values, 0)
        weights = sum(each.size for each in values[: len(learning.model.weights)] if each.dtype.kind == "f")
        relative = abs(floats - wanted.floats) / np.maximum(1, abs(wanted.floats))
        errors.append(float(relative[:weights].max()))
        if errors[-1] <= TOLERANCE and np.array_equal(integers, wanted.integers):
            return errors[-1]
    raise ExportError(
        f"After one update the file's weights differ from the agent's by {min(errors):.2g}, and may by {TOLERANCE:g}, "
        "so nothing was written. Look in train_step for something random, or not finite, or export without trainable."
    )
