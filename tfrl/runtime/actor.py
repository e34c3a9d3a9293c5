"""What agents and exported policies have in common: they act."""

import numpy as np

from tfrl.errors import InputError
from tfrl.spaces import Nest, Spaces


class Actor:
    """Anything that holds a policy: an agent, a `.tflite` file, a SavedModel or a served model.

    Attributes:
        spaces: The observation and action spaces.
        state_size: The width of the memory's state, or 0 without memory.
    """

    spaces: Spaces
    state_size = 0
    _carried: np.ndarray | None = None
    _noise_size: int
    _random: np.random.Generator

    def act(self, observation: Nest, deterministic: bool = True) -> Nest:
        """Returns the action for one observation, as a member of the action space. Memory lasts until `reset`."""
        tensors = self.spaces.observation.to_row(observation)
        actions, state = self._act(self._with_state(tensors, self._carried), deterministic, None)
        self.__dict__["_carried"] = state  # Past an agent's tracking of attributes, which is slow.
        return self.spaces.action.rows(actions)[0]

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
            state: The `next_state` of the call before. None, or a row of zeros, starts an episode.
            deterministic: Whether to take the likeliest action or to sample one.
            seed: Where sampling draws its noise, in place of the actor's own generator.
        """
        actions, next_state = self._act(self._inputs(observations, state), deterministic, seed)
        return self.spaces.action.unflatten(actions), next_state

    def reset(self) -> None:
        """Marks the start of an episode for `act`, which forgets the last."""
        self._carried = None
        self._begin_episodes()

    def _begin_episodes(self) -> None:
        """Marks a moment at which the policy may change."""

    def _act(
        self, inputs: list[np.ndarray], deterministic: bool, seed: int | np.random.Generator | None
    ) -> tuple[list[np.ndarray], np.ndarray | None]:
        if self.spaces.mask:
            self.spaces.mask.check(inputs, "Row {} of the observations")
        if not deterministic:
            random = self._random if seed is None else np.random.default_rng(seed)
            inputs.append(random.random((len(inputs[0]), self._noise_size), "float32"))
        outputs = self._run_policy(inputs, sample=not deterministic)
        next_state = outputs.pop() if self.state_size else None
        return self.spaces.action.from_tensors(outputs), next_state

    def _inputs(self, observations: Nest, state: np.ndarray | None) -> list[np.ndarray]:
        """Checks what a caller gave, and returns the observations' leaves, then with memory the state."""
        tensors = self.spaces.observation.to_tensors(observations)
        shape = len(tensors[0]), self.state_size
        if not self.state_size:
            check_no_state(state)
        elif state is not None and (np.shape(state) != shape or not np.isfinite(state).all()):
            raise InputError(
                f"state has shape {np.shape(state)}, but must be {shape}, and finite. "
                "Give the next_state of the call before, with one row for each observation."
            )
        return self._with_state(tensors, state)

    def _with_state(self, tensors: list[np.ndarray], state: np.ndarray | None) -> list[np.ndarray]:
        if not self.state_size:
            return tensors
        if state is None:
            state = np.zeros((len(tensors[0]), self.state_size), "float32")
        return [*tensors, np.ascontiguousarray(state, "float32")]

    def _run_policy(self, inputs: list[np.ndarray], sample: bool) -> list[np.ndarray]:
        """From `_inputs`, then noise if it samples, to the actions' leaves, then with memory the next state."""
        raise NotImplementedError


def check_no_state(state: object) -> None:
    """Refuses a state, which is most often another argument in the wrong place."""
    if state is not None:
        raise InputError("state was given, but this policy has no memory. Leave it out.")
