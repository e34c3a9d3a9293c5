"""What agents and exported policies have in common: they act."""

import numpy as np

from tfrl.errors import InputError
from tfrl.spaces import Nest, Spaces


class Actor:
    """Anything that holds a policy: an agent, a `.tflite` file or a SavedModel.

    Attributes:
        spaces: The observation and action spaces.
    """

    spaces: Spaces
    _noise_size: int
    _random: np.random.Generator

    def act(self, observation: Nest, deterministic: bool = True) -> Nest:
        """Returns the action for one observation, as a member of the action space."""
        space = self.spaces.observation
        batch = space.unflatten(space.columns([observation]))
        return self.spaces.action.rows(self._act(batch, deterministic, None))[0]

    def act_batch(
        self,
        observations: Nest,
        state: np.ndarray | None = None,
        *,
        deterministic: bool = True,
        seed: int | np.random.Generator | None = None,
    ) -> tuple[Nest, np.ndarray | None]:
        """Returns `(actions, next_state)` for many episodes at once.

        Args:
            observations: One observation in each row, as the env gives them.
            state: The `next_state` of the call before. It is None for a policy without memory.
            deterministic: Whether to take the likeliest action or to sample one.
            seed: Where sampling draws its noise, in place of the actor's own generator.
        """
        check_no_state(state)
        return self.spaces.action.unflatten(self._act(observations, deterministic, seed)), None

    def reset(self) -> None:
        """Marks the start of an episode for `act`. A policy without memory has nothing to forget."""

    def _act(self, observations: Nest, deterministic: bool, seed: int | np.random.Generator | None) -> list[np.ndarray]:
        tensors = self.spaces.observation.to_tensors(observations)
        if self.spaces.mask:
            self.spaces.mask.check(tensors, "Row {} of the observations")
        noise = None
        if not deterministic:
            random = self._random if seed is None else np.random.default_rng(seed)
            noise = random.random((len(tensors[0]), self._noise_size), "float32")
        return self.spaces.action.from_tensors(self._run_policy(tensors, noise))

    def _run_policy(self, observations: list[np.ndarray], noise: np.ndarray | None) -> list[np.ndarray]:
        """Maps the leaves of observations to the leaves of actions: greedy ones when there is no noise."""
        raise NotImplementedError


def check_no_state(state: object) -> None:
    """Refuses a state, which is most often another argument in the wrong place."""
    if state is not None:
        raise InputError("state was given, but this policy has no memory. Leave it out.")
