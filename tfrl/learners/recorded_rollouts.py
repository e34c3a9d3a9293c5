"""Making a rollout of steps that the user took with `act`, and gave to `update`."""

import numpy as np

from tfrl.core import Transitions
from tfrl.learners.learner import Trainable
from tfrl.learners.own_samples import DRAWS, check_own

_SHORTEST_PADDING = 256
_UNCLIPPING_DRAWS = 16
"""An element that none of these clips is far in the tail, and so was near the bound."""


class RecordedRollouts:
    """Works out what a recording lacks: the policy's raw samples, and with memory its states."""

    def __init__(self, model: Trainable) -> None:
        self._policy, self._spaces, self._noise = model, model.spaces, model.noise
        self._greed = 0.0
        self._unfinished: Transitions | None = None
        """The last step of the call before, if its episode went on."""

    def rollout(self, transitions: Transitions, random: np.random.Generator, length: int | None = None) -> Transitions:
        """Returns arrays of shape (length, 1, ...), in which the steps repeat.

        Each length compiles anew, so by default it is the next power of two.
        """
        rows, ends = len(transitions.rewards), transitions.terminations | transitions.truncations
        samples = self._policy.to_samples(self._spaces.action.as_tensors(transitions.actions))
        states, next_states = self._policy.states(transitions.observations, ends, self._first_state(transitions))
        transitions = transitions._replace(samples=samples, states=states, next_states=next_states)
        cut = np.append(transitions.truncations[:-1], not transitions.terminations[-1])
        padded = np.arange(length or max(_SHORTEST_PADDING, 1 << (rows - 1).bit_length())) % rows
        steps = transitions._replace(truncations=cut).map(lambda array: array[padded])
        inputs = [*self._spaces.observation.as_tensors(steps.observations), *steps.states]
        if self._policy.settings.needs_own_samples:
            self._check_own(steps, inputs, rows, random.spawn(2)[1])  # `record` samples from a seed's first child.
        self._unclip(steps, inputs, random)
        self._unfinished = None if ends[-1] else transitions.map(lambda array: np.copy(array[-1]))
        return steps.map(lambda array: array[:, None])

    def _check_own(self, steps: Transitions, inputs: list[np.ndarray], rows: int, random: np.random.Generator) -> None:
        """The policy's own draws go to the env's units and back, to be clipped and rounded as the actions were."""
        space, candidates = self._spaces.action, [steps.actions]
        for _ in range(DRAWS):
            noise = random.random((len(steps.rewards), self._noise.size), "float32")
            candidates.append(space.from_tensors(self._policy.sample(*inputs, noise)[: len(space.leaves)]))
        tensors = list(map(space.as_tensors, candidates))
        surprises = [self._policy.surprise(inputs, self._policy.to_samples(each))[:rows] for each in tensors]
        actions = [[leaf[:rows] for leaf in each] for each in tensors]
        seen = [leaf[:rows] for leaf in self._policy.env_spaces.observation.as_tensors(steps.observations)]
        self._greed = check_own(seen, actions, np.array(surprises), self._noise.steps, self._greed)

    def _unclip(self, steps: Transitions, inputs: list[np.ndarray], random: np.random.Generator) -> None:
        """Replaces the sample of each clipped element by one of the policy's own that clips alike.

        Taken for a sample at the bound, a bad action would push a mean that is beyond the bound further out.
        """
        space, actions = self._spaces.action, steps.actions
        clipped = [
            (leaf.kind == "Box") & ((part <= leaf.low) | (part >= leaf.high))
            for leaf, part in zip(space.leaves, actions, strict=True)
        ]
        for _ in range(_UNCLIPPING_DRAWS):
            if not any(map(np.any, clipped)):
                return
            noise = random.random((len(actions[0]), self._noise.size), "float32")
            outputs = self._policy.sample(*inputs, noise)
            for index, drawn in enumerate(space.from_tensors(outputs[: len(actions)])):
                alike = clipped[index] & (drawn == actions[index])
                clipped[index] &= ~alike
                sample = outputs[index - len(actions)]
                np.copyto(steps.samples[index], sample, where=alike.reshape(sample.shape))

    def _first_state(self, transitions: Transitions) -> np.ndarray | None:
        """Steps that start where the last call's stopped go on with its memory."""
        last, first = self._unfinished, (leaf[0] for leaf in transitions.observations)
        goes_on = last and last.next_states and all(map(np.array_equal, last.next_observations, first))
        return last.next_states[0] if last and goes_on else None
