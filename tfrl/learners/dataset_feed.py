"""From a fixed set of demonstrations to the inputs of compiled calls."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tfrl.core import Spaces
from tfrl.learners.demonstrations import Demonstrations
from tfrl.learners.minibatches import Minibatches, draw_minibatches


class DatasetInputs(NamedTuple):
    fields: dict[str, Any]
    """Those of a `Batch` with the rows of some minibatches, end to end. Its actions are in the env's units."""
    fresh: np.ndarray | None
    minibatches: Minibatches


class DatasetFeed(NamedTuple):
    """Without memory, `sequence_length` is 1."""

    spaces: Spaces
    batch_size: int
    sequence_length: int

    def one_pass(
        self, data: Demonstrations, per_call: int, random: np.random.Generator, state: np.ndarray | None = None
    ) -> Iterator[DatasetInputs]:
        """Yields all the minibatches of a pass. With memory, `state` is the one that the policy has at each step."""
        spaces, ends = self.spaces, data.ends
        observations, actions = data.observations, data.actions
        fresh = np.append(True, ends[:-1])
        room = max(len(ends), 2 * self.batch_size, self.sequence_length)  # So that minibatches have one shape.
        drawn = draw_minibatches(
            (room, 1), len(ends), size=self.batch_size, length=self.sequence_length, passes=1, random=random
        )
        total = int(drawn.per_pass)
        for start in range(0, total, per_call):
            shaped = drawn.rows[(start + np.arange(per_call)) % total]
            rows, places = shaped.ravel(), np.arange(shaped.size, dtype="int32").reshape(shaped.shape)
            fields = {
                "observations": spaces.observation.unflatten(leaf[rows] for leaf in observations),
                "actions": spaces.action.unflatten(leaf[rows] for leaf in actions),
                "state": None if state is None else state[rows],
            }
            minibatches = Minibatches(places, np.array(min(per_call, total - start), "int32"))
            yield DatasetInputs(fields, None if state is None else fresh[rows], minibatches)
