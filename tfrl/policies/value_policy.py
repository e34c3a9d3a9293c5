"""The policies of DQN and C51."""

from typing import Any

import keras
import numpy as np

from tfrl.backend import Tensor, tfd
from tfrl.distributions import ActionHead
from tfrl.distributions.values import ValueHead
from tfrl.errors import InputError
from tfrl.ops import chosen
from tfrl.policies.policy import Policy
from tfrl.spaces import Nest, Spaces


@keras.saving.register_keras_serializable("tfrl")
class ValuePolicy(Policy):
    """Takes the legal action of the highest value. Its samples are epsilon-greedy.

    Args:
        support: `(v_min, v_max, atoms)` to learn the distribution of returns, or None to learn their mean.
    """

    def __init__(
        self, spaces: Spaces, *, dueling: bool, support: tuple[float, float, int] | None, epsilon: float, **options: Any
    ) -> None:
        atoms = None if support is None else np.linspace(*support, dtype="float32")
        head = ValueHead(spaces.action.structure, dueling=dueling, support=atoms, epsilon=epsilon)
        super().__init__(spaces, ActionHead(spaces.action, [head]), **options)
        self._options = {"dueling": dueling, "support": support, **options}.copy  # A function is not tracked.

    @property
    def epsilon(self) -> float:
        """How often a sampled action is a random one. The agent keeps it at its own `epsilon`."""
        return self.head.parts[0].epsilon.value

    def _set_epsilon(self, value: float) -> None:
        self.head.parts[0].epsilon.set(value)

    @property
    def support(self) -> Any:
        """The atoms of `value_distribution` as an array, or None."""
        return self.head.parts[0].support

    def q_values(self, observations: Nest) -> Tensor:
        """Returns (batch, actions), with the choices counted from 0. The values of illegal ones mean nothing."""
        return self.head.parts[0].values(self.features(observations))

    def value_distribution(self, observations: Nest) -> Any:
        """Returns the TFP distribution of the return over the atoms, with batch shape (batch, actions)."""
        if self.support is None:
            raise InputError("This policy learns only the mean of the return: use q_values, or train tfrl.C51.")
        return tfd.FiniteDiscrete(self.support, logits=self.head.parts[0].outputs(self.features(observations)))

    def best_choices(self, observations: Nest, q_values: Tensor) -> Tensor:
        """Returns the column of each row's highest value, among those that its observation allows."""
        return self.head.parts[0].best(q_values, self.legal(observations))

    def state_values(self, observations: Nest) -> Tensor:
        """Returns the value of the best legal action."""
        q_values = self.q_values(observations)
        return chosen(q_values, self.best_choices(observations, q_values))

    def settings(self) -> dict[str, Any]:
        options = self._options()
        return dict(zip(("v_min", "v_max", "atoms"), options.pop("support") or (), strict=False)) | options

    def _config(self) -> dict[str, Any]:
        return {**self._options(), "epsilon": self.epsilon}
