"""Making a rollout of steps that the user took with `act`, and gave to `update`."""

import math
import warnings

import numpy as np
from keras import ops

from tfrl import backend
from tfrl.backend import Tensor
from tfrl.collection import Transitions
from tfrl.engine import Cache
from tfrl.evaluation.replaying import replay
from tfrl.policies import FlatPolicy, Policy
from tfrl.runtime import Actor

_SHORTEST_PADDING = 256
_STALE_POLICY = 0.1
"""In nats, how far the samples of a policy that is an update or two behind may be off."""
_STANDARD_ERRORS = 4
_UNCLIPPING_DRAWS = 16
"""An element that none of these clips is far in the tail, and so was near the bound."""


class RecordedRollouts:
    """Works out what a recording lacks: the policy's raw samples, and with memory its states.

    Args:
        actor: Plays the policy.
        warns: Whether to warn of actions that the policy is unlikely to have sampled.
    """

    def __init__(self, policy: Policy, actor: Actor, *, warns: bool) -> None:
        self._warns = warns
        self._policy, self._actor, self._spaces, self._compiled = policy, actor, policy.spaces, Cache()
        self._unfinished: Transitions | None = None
        """The last step of the call before, if its episode went on."""

    def rollout(self, transitions: Transitions, random: np.random.Generator) -> Transitions:
        """Returns arrays of shape (steps, 1, ...). Each length compiles anew, so steps repeat up to a power of two."""
        rows = len(transitions.rewards)
        samples = self._policy.head.to_samples(self._spaces.action.as_tensors(transitions.actions))
        transitions = transitions._replace(samples=list(map(ops.convert_to_numpy, samples)))
        ends = transitions.terminations | transitions.truncations
        if self._policy.state_size:
            _, states, next_states = replay(self._actor, transitions.observations, ends, self._first_state(transitions))
            transitions = transitions._replace(states=states, next_states=next_states)
        self._unfinished = None if ends[-1] else transitions.map(lambda array: array[-1].copy())
        cut = np.append(transitions.truncations[:-1], not transitions.terminations[-1])
        padded = np.arange(max(_SHORTEST_PADDING, 1 << (rows - 1).bit_length())) % rows
        steps = transitions._replace(truncations=cut).map(lambda array: array[padded])
        inputs = [*self._spaces.observation.as_tensors(steps.observations), *steps.states]
        self._unclip(steps, inputs, random)
        if self._warns:
            self._warn_unless_own(steps, inputs, rows)
        return steps.map(lambda array: array[:, None])

    def _warn_unless_own(self, steps: Transitions, inputs: list[np.ndarray], rows: int) -> None:
        """The policy's own samples have a mean −log p that equals its entropy. Warns of actions that are far off."""
        policy = self._policy
        measure = self._compiled.get("surprise", lambda: backend.compiled(self._surprise, policy.variables, jit=False))
        excess = measure(inputs, steps.samples)[0][:rows].astype("float64")
        spread = max(excess.std(), math.sqrt(sum(leaf.size for leaf in self._spaces.action.leaves)))
        if abs(excess.mean()) > _STALE_POLICY + _STANDARD_ERRORS * spread * math.sqrt(policy.noise_steps / rows):
            warnings.warn(
                f"These actions are too {'unlikely' if excess.mean() > 0 else 'regular'} to be the agent's own "
                "samples, and an on-policy agent learns correctly from no others. Collect them with "
                "act(observation, deterministic=False) since the last update. To learn from another controller's "
                "steps, use BC, or an agent with a replay buffer.",
                stacklevel=1,
            )

    def _surprise(self, inputs: list[Tensor], samples: list[Tensor]) -> list[Tensor]:
        distribution = self._policy.distribution(*FlatPolicy(self._policy).split(inputs)[:2])
        return [-distribution.log_prob(self._spaces.action.unflatten(samples)) - distribution.entropy()]

    def _unclip(self, steps: Transitions, inputs: list[np.ndarray], random: np.random.Generator) -> None:
        """Replaces the sample of each clipped element by one of the policy's own that clips alike.

        Taken for a sample at the bound, a bad action would push a mean that is beyond the bound further out.
        """
        space, actions = self._spaces.action, steps.actions
        clipped = [
            (leaf.kind == "Box") & ((part <= leaf.low) | (part >= leaf.high))
            for leaf, part in zip(space.leaves, actions, strict=True)
        ]

        def make() -> backend.HostFunction:
            flat = FlatPolicy(self._policy)
            return backend.live_function(flat.actions_and_samples, flat.variables, flat.input_specs(noise=True))

        for _ in range(_UNCLIPPING_DRAWS):
            if not any(map(np.any, clipped)):
                return
            noise = random.random((len(actions[0]), self._policy.noise_size), "float32")
            outputs = self._compiled.get("sample", make)(*inputs, noise)
            for index, drawn in enumerate(space.from_tensors(outputs[: len(actions)])):
                alike = clipped[index] & (drawn == actions[index])
                clipped[index] &= ~alike
                sample = outputs[index - len(actions)]
                np.copyto(steps.samples[index], sample, where=alike.reshape(sample.shape))

    def _first_state(self, transitions: Transitions) -> np.ndarray | None:
        """Steps that start where the last call's stopped go on with its memory."""
        last, first = self._unfinished, (leaf[0] for leaf in transitions.observations)
        return last.next_states[0] if last and all(map(np.array_equal, last.next_observations, first)) else None
