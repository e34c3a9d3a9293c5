"""Making a rollout of steps that the user took with `act`, and gave to `update`."""

import math
import warnings
from typing import Any, Protocol

import numpy as np

from tfrl.collection import Transitions
from tfrl.noise import NoiseShape
from tfrl.spaces import Spaces

_SHORTEST_PADDING = 256
_STALE_POLICY = 0.1
"""In nats, how far the samples of a policy that is an update or two behind may be off."""
_STANDARD_ERRORS = 4
_UNCLIPPING_DRAWS = 16
"""An element that none of these clips is far in the tail, and so was near the bound."""


class PolicyCalls(Protocol):
    """What is asked of the policy, in Keras or in an exported file. `inputs` are the observations, then any state."""

    def to_samples(self, actions: list[np.ndarray]) -> list[np.ndarray]:
        """Returns the actions in the units of its distribution."""

    def sample(self, *inputs_and_noise: np.ndarray) -> list[np.ndarray]:
        """Is a `Sampler`."""

    def surprise(self, inputs: list[np.ndarray], samples: list[np.ndarray]) -> np.ndarray:
        """Returns −log p of each sample, less the entropy."""

    def states(self, observations: list[np.ndarray], ends: np.ndarray, first: np.ndarray | None) -> tuple[Any, Any]:
        """Returns the `states` and the `next_states` of consecutive steps, which are empty without memory."""


class RecordedRollouts:
    """Works out what a recording lacks: the policy's raw samples, and with memory its states.

    Args:
        warns: Whether to warn of actions that the policy is unlikely to have sampled.
    """

    def __init__(self, policy: PolicyCalls, spaces: Spaces, noise: NoiseShape, *, warns: bool) -> None:
        self._policy, self._spaces, self._noise, self._warns = policy, spaces, noise, warns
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
        self._unfinished = None if ends[-1] else transitions.map(lambda array: array[-1].copy())
        cut = np.append(transitions.truncations[:-1], not transitions.terminations[-1])
        padded = np.arange(length or max(_SHORTEST_PADDING, 1 << (rows - 1).bit_length())) % rows
        steps = transitions._replace(truncations=cut).map(lambda array: array[padded])
        inputs = [*self._spaces.observation.as_tensors(steps.observations), *steps.states]
        self._unclip(steps, inputs, random)
        if self._warns:
            self._warn_unless_own(steps, inputs, rows)
        return steps.map(lambda array: array[:, None])

    def _warn_unless_own(self, steps: Transitions, inputs: list[np.ndarray], rows: int) -> None:
        """The policy's own samples have a mean −log p that equals its entropy. Warns of actions that are far off."""
        excess = self._policy.surprise(inputs, steps.samples)[:rows].astype("float64")
        spread = max(excess.std(), math.sqrt(sum(leaf.size for leaf in self._spaces.action.leaves)))
        if abs(excess.mean()) > _STALE_POLICY + _STANDARD_ERRORS * spread * math.sqrt(self._noise.steps / rows):
            warnings.warn(
                f"These actions are too {'unlikely' if excess.mean() > 0 else 'regular'} to be the agent's own "
                "samples, and an on-policy agent learns correctly from no others. Collect them with "
                "act(observation, deterministic=False) since the last update. To learn from another controller's "
                "steps, use BC, or an agent with a replay buffer.",
                stacklevel=1,
            )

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
