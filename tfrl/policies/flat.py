"""A policy as functions of flat lists of tensors, which is how compilers, converters and collectors take it."""

from collections.abc import Sequence

import keras

from tfrl.backend import ArraySpec, Tensor
from tfrl.core import Nest, Space
from tfrl.core.action_mask import KEY as MASK_KEY
from tfrl.policies.policy import Policy


class FlatPolicy:
    """A policy's functions on flat inputs: the observation's leaves, then any state, then a sampled action's noise.

    Args:
        space: The observation space, if it has more entries than the policy's own.

    Attributes:
        variables: All that those functions read.
    """

    def __init__(self, policy: Policy, space: Space | None = None) -> None:
        self._policy, self._space, self.variables = policy, space or policy.spaces.observation, policy.variables

    def input_specs(self, batch_size: int | None = None, *, noise: bool) -> list[ArraySpec]:
        """With a free number of rows, the number of any candidates is free too."""
        policy = self._policy
        specs = [ArraySpec((batch_size, *leaf.shape), leaf.tensor_dtype) for leaf in self._space.leaves]
        widths = policy.state_size, noise * policy.noise_size
        specs += [ArraySpec((batch_size, width), "float32") for width in widths if width]
        if batch_size is None and (key := policy.spaces.candidates) is not None:
            is_free = [path[0] in (key, MASK_KEY) for path in self._space.paths] + [True] * noise
            specs = [
                ArraySpec((None, None, *s.shape[2:]), s.dtype) if free else s
                for s, free in zip(specs, is_free, strict=True)
            ]
        return specs

    def split(self, inputs: Sequence[Tensor]) -> tuple[Nest, Tensor | None, Tensor | None]:
        """Returns the observations, the state and the noise."""
        space = self._space
        rest = iter(inputs[len(space.leaves) :])
        return space.unflatten(inputs), next(rest) if self._policy.state_size else None, next(rest, None)

    def actions(self, *inputs: Tensor, with_log_prob: bool = False, scores: bool = False) -> list[Tensor]:
        """Returns the action's leaves, then with memory the next state, and then any log-probability. Or `scores`."""
        if scores:
            return [self._policy.expected_rewards(self.split(inputs)[0])]
        actions, others, _ = self._policy.decide(*self.split(inputs), with_log_prob=with_log_prob)
        return [*actions, *others]

    def actions_and_samples(self, *inputs: Tensor) -> list[Tensor]:
        """Returns `actions`, then the leaves of the distribution's samples that the actions came from."""
        return [tensor for part in self._policy.decide(*self.split(inputs)) for tensor in part]

    def under(self, weights: Sequence[Tensor], *inputs: Tensor) -> list[Tensor]:
        """Returns `actions_and_samples`, with these values in place of those of `variables`."""
        with keras.StatelessScope(list(zip(self.variables, weights, strict=True))):
            return self.actions_and_samples(*inputs)

    def surprise(self, inputs: Sequence[Tensor], samples: Sequence[Tensor]) -> list[Tensor]:
        """Returns −log p of each sample less the entropy, whose mean is 0 over the policy's own samples."""
        distribution = self._policy.distribution(*self.split(inputs)[:2])
        return [-distribution.log_prob(self._policy.spaces.action.unflatten(samples)) - distribution.entropy()]

    def ties(self, *inputs: Tensor, margin: float) -> Tensor:
        """Returns (rows, the action's elements): where the best two scores are within `margin` of all scores' range."""
        policy, (observations, state, _) = self._policy, self.split(inputs)
        return policy.head.ties(policy.features(observations, state), policy.legal(observations), margin)
