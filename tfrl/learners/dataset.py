"""Supervised learning: passes over demonstrations, or over a teacher's actions on the student's own steps."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tfrl.core import InputError, Space, Spaces, Transitions
from tfrl.episodes.checking import checked_steps, outside
from tfrl.episodes.episodes import Episodes, EpisodeSource, as_episodes
from tfrl.learners.learner import Figures, Learner, Training, pooled_logs
from tfrl.learners.rollouts import DEFAULT_ROLLOUT, Minibatches, draw_minibatches, fresh_rows

if TYPE_CHECKING:
    from tfrl.envs.source import Source

MINIBATCHES_A_CALL = 64


class Demonstrations:
    """The leaves of observations and actions as a policy has them, with one row a step.

    Where the demonstrations name their actions by words, `spaces` gets those words.
    """

    def __init__(self, source: EpisodeSource, spaces: Spaces) -> None:
        episodes = as_episodes(source, spaces)
        observations, actions = checked_steps(spaces, episodes.observations, episodes.actions)
        check_within_bounds(spaces.action, actions)
        episodes.warn_outside(spaces.observation)
        episodes.lend_names(spaces)
        self.observations = spaces.observation.as_tensors(observations)
        self.actions = spaces.action.as_tensors(spaces.action.from_tensors(actions))
        self.ends, self.terminations, self.lengths = episodes.ends, episodes.terminations, episodes.lengths
        self.may_lack_terminations = not (self.terminations.any() or _ended_by_time(episodes))

    def __len__(self) -> int:
        return len(self.ends)


def _ended_by_time(episodes: Episodes) -> bool:
    """Whether a common length points to a time limit. Recordings from an env may have been cut in more places."""
    is_longest = episodes.lengths == episodes.lengths.max()
    if episodes.spaces is not None and episodes.final_observations is not None and not episodes.is_from_table():
        return bool(np.average(is_longest, weights=episodes.lengths) >= 0.5)
    return len(is_longest) > 1 and bool(is_longest[:-1].all())


def check_within_bounds(space: Space, leaves: list[np.ndarray]) -> None:
    for leaf, label, actions in zip(space.leaves, space.labels, leaves, strict=True):
        if len(steps := outside(leaf, actions).nonzero()[0]):
            raise InputError(
                f"The demonstrations' {label} is {actions[steps[0]]} at step {steps[0]}, which is outside {leaf}. "
                "Convert the actions to the env's units, or clip them as the env does."
            )


class DatasetSettings(NamedTuple):
    """The settings of a `DatasetLearner`, which are the agent's of the same name.

    Attributes:
        sequence_length: It is 1 without memory.
        minibatches: For how many each update has room, where that is fixed as in a trainable file.
        repeats: How many times one epoch takes each demonstrated step.
    """

    batch_size: int
    sequence_length: int = 1
    rollout_steps: int | None = None
    passes: int = 1
    minibatches: int | None = None
    repeats: int = 1


class DatasetArrays(NamedTuple):
    """The input of a supervised update. Trainable files name their inputs by their places here.

    Attributes:
        fields: Those of a `Batch` with the rows of some minibatches. Its actions are in the env's units.
        fresh: With memory, which rows do not follow from the step before them.
    """

    fields: dict[str, Any]
    fresh: np.ndarray | None
    minibatches: Minibatches


class DatasetLearner(Learner[DatasetSettings, DatasetArrays]):
    """An update is one pass over the demonstrations, or some passes over a rollout that a teacher has labelled."""

    examine: Callable[[Demonstrations, Spaces], None] | None = None
    """Is shown the first demonstrations of a model that has not learned yet."""

    def on_episodes(self, episodes: Episodes) -> Training:
        data = Demonstrations(episodes, self.model.spaces)
        examine, self.examine = self.examine, None
        if examine and not self.model.env_steps:
            examine(data, self.model.spaces)
        return Training(lambda: self._passes(data), len(data))

    def _passes(self, data: Demonstrations) -> Iterator[Figures]:
        model = self.model

        def learn(*, is_first: bool = False) -> Figures:
            if is_first:
                self.observe(data)
            return self.one_pass(data, model.update, model.new_generator())

        yield model.advance(len(data), functools.partial(learn, is_first=True))
        while True:
            yield model.advance(len(data), learn)

    def observe(self, data: Demonstrations) -> None:
        """Shows the model the demonstrations before it learns from them."""
        self.model.observe(data.observations)
        self.model.keep_observations(data.observations)

    def states(self, data: Demonstrations) -> list[np.ndarray]:
        """Returns the memory's state before each step, in a list that is empty without one."""
        return self.model.states(data.observations, data.ends)[0]

    def fields(self, data: Demonstrations, rows: np.ndarray, random: np.random.Generator) -> dict[str, Any]:
        """Returns the fields of a `Batch` of these steps, apart from the state."""
        spaces = self.model.spaces
        return {
            "observations": spaces.observation.unflatten(leaf[rows] for leaf in data.observations),
            "actions": spaces.action.unflatten(leaf[rows] for leaf in data.actions),
        }

    def one_pass(
        self, data: Demonstrations, call: Callable[[DatasetArrays], tuple[Figures, Any]], random: np.random.Generator
    ) -> Figures:
        """Gives all minibatches to `call`, which is the model's update or a test of it. Returns the mean logs."""
        return pooled_logs((call(arrays)[0], int(arrays.minibatches.per_pass)) for arrays in self._arrays(data, random))

    def fixed_settings(self) -> DatasetSettings:
        return self.model.settings._replace(minibatches=MINIBATCHES_A_CALL)

    def example_arrays(self, steps: Transitions, random: np.random.Generator) -> DatasetArrays:
        spaces = self.model.spaces
        nests = spaces.observation.unflatten(steps.observations), spaces.action.unflatten(steps.actions)
        return next(self._arrays(Demonstrations(Episodes(*nests, spaces=spaces), spaces), random))

    def _arrays(self, data: Demonstrations, random: np.random.Generator) -> Iterator[DatasetArrays]:
        """Yields the arrays of each call in one pass. The last call is filled up with the first minibatches."""
        model, spaces, settings = self.model, self.model.spaces, self.model.settings
        batch_size, length = settings.batch_size, settings.sequence_length
        bytes_each = batch_size * spaces.observation.tensor_nbytes
        size = settings.minibatches or model.minibatches_per_call(MINIBATCHES_A_CALL, bytes_each)
        states, fresh = self.states(data), np.append(True, data.ends[:-1])
        room = max(len(data), 2 * batch_size, length)  # So that minibatches have one shape.
        drawn = draw_minibatches(
            (room, 1), len(data), size=batch_size, length=length, passes=settings.repeats, random=random
        )
        total = int(drawn.per_pass) * settings.repeats
        for start in range(0, total, size):
            shaped = drawn.rows[(start + np.arange(size)) % total]
            rows, places = shaped.ravel(), np.arange(shaped.size, dtype="int32").reshape(shaped.shape)
            fields = self.fields(data, rows, random) | {"state": states[0][rows] if states else None}
            minibatches = Minibatches(places, np.array(min(size, total - start), "int32"))
            yield DatasetArrays(fields, fresh[rows] if states else None, minibatches)

    def in_envs(self, source: "Source") -> Training:
        """Takes a source whose raw samples end with the leaves of a teacher's actions."""
        length = self.model.settings.rollout_steps or math.ceil(DEFAULT_ROLLOUT / source.size)
        return Training(lambda: self._distillation(source, length), length * source.size, source)

    def _distillation(self, source: "Source", length: int) -> Iterator[Figures]:
        model, random = self.model, self.model.new_generator()
        observation, action, steps = model.spaces.observation, model.spaces.action, length * source.size
        source.restart(random)

        def learn() -> Figures:
            rollout, settings = source.rollouts(length, may_lag=False)[0].transitions, model.settings
            size, sequence, passes = settings.batch_size, settings.sequence_length, settings.passes
            rows = rollout.map(lambda array: array.reshape(-1, *array.shape[2:]))
            seen = observation.as_tensors(rows.observations)
            fields = {
                "observations": observation.unflatten(seen),
                "actions": action.unflatten(action.as_tensors(rows.samples[-len(action.leaves) :])),
                "state": next(iter(rows.states), None),
            }
            drawn = draw_minibatches(
                rollout.rewards.shape, steps, size=size, length=sequence, passes=passes, random=random
            )
            model.observe(seen)
            model.keep_observations(seen)
            all_passes = drawn._replace(per_pass=np.array(len(drawn.rows), "int32"))
            return model.update(DatasetArrays(fields, fresh_rows(rollout), all_passes))[0]

        while True:
            yield model.advance(steps, learn)
