"""Distillation: the student acts, and a teacher says what it would have done."""

from collections.abc import Sequence

import numpy as np

from tfrl.core import InputError, Spaces, Transitions
from tfrl.envs.batch import EnvBatch
from tfrl.envs.source import Sampler
from tfrl.evaluation.actors import Controller, spaces_of_actor
from tfrl.evaluation.rollouts import Player
from tfrl.learners.dataset_feed import DatasetInputs
from tfrl.learners.minibatches import draw_minibatches, fresh_rows
from tfrl.runtime import Actor


class Teacher:
    """Is asked before each step, so a controller may also read the env itself."""

    def __init__(self, teacher: Actor | Controller, envs: EnvBatch) -> None:
        if spaces := spaces_of_actor(teacher, "teacher"):
            try:
                spaces.extended_to(envs.spaces).check_env(envs.spaces)
            except InputError as error:
                raise InputError(f"The teacher cannot act in this env. {error}") from None
        self._player, self._envs = Player(teacher, envs), envs

    def beside(self, student: Sampler) -> Sampler:
        """Returns a sampler whose raw samples end with the leaves of the teacher's greedy actions."""
        return lambda *inputs: [*student(*inputs), *self._labels()]

    def _labels(self) -> Sequence[np.ndarray]:
        spaces, observations = self._envs.spaces, self._envs.observe()
        try:
            labels = spaces.action.from_tensors(
                spaces.action.to_tensors(spaces.action.unflatten(self._player.actions()))
            )
            if spaces.mask:
                spaces.mask.check_actions(observations, labels)
        except InputError as error:
            raise InputError(f"The teacher gave no action that the env takes. {error}") from error
        return labels


def lesson(
    rollout: Transitions, spaces: Spaces, *, size: int, length: int, passes: int, random: np.random.Generator
) -> DatasetInputs:
    """Returns all passes over a rollout that was taken with `Teacher.beside`, as one. `spaces` are the student's."""
    rows = rollout.map(lambda array: array.reshape(-1, *array.shape[2:]))
    fields = {
        "observations": spaces.observation.unflatten(spaces.observation.as_tensors(rows.observations)),
        "actions": spaces.action.unflatten(spaces.action.as_tensors(rows.samples[-len(spaces.action.leaves) :])),
        "state": next(iter(rows.states), None),
    }
    drawn = draw_minibatches(
        rollout.rewards.shape, len(rows.rewards), size=size, length=length, passes=passes, random=random
    )
    return DatasetInputs(fields, fresh_rows(rollout), drawn._replace(per_pass=np.array(len(drawn.rows), "int32")))
