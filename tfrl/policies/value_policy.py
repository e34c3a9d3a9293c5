"""The policies of DQN and C51."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from tfrl.backend import Tensor, tfd
from tfrl.backend.untracked import Untracked
from tfrl.core import InputError, Leaf, Nest, Spaces, internal
from tfrl.networks.memory import State
from tfrl.ops import chosen
from tfrl.policies.action_head import ActionHead
from tfrl.policies.policy import Policy
from tfrl.policies.values import ValueHead

WIDEST = 100.0
"""A support from minus this to this is the default, whose unit follows the returns."""


@keras.saving.register_keras_serializable("tfrl")
class ValuePolicy(Policy):
    """Takes the legal action of the highest value. Its samples are epsilon-greedy."""

    def __init__(
        self,
        spaces: Spaces,
        *,
        outputs: int,
        support: tuple[float, float] | None,
        dueling: bool,
        epsilon: float,
        **options: Any,
    ) -> None:
        atoms = None if support is None else np.linspace(*support, outputs, dtype="float32")
        head = ValueHead(spaces.action.structure, outputs=outputs, support=atoms, dueling=dueling, epsilon=epsilon)
        super().__init__(
            spaces, ActionHead(spaces.action, [head]), outputs=outputs, support=support, dueling=dueling, **options
        )
        self.unit_of_values: Untracked[Callable[[], float]] = Untracked(lambda: 0.0)
        """Its agent says what its values are worth in the env's units, or 0 while they mean nothing."""

    @property
    def epsilon(self) -> float:
        """How often a sampled action is a random one. The agent keeps it at its own `epsilon`."""
        return self.head.parts[0].epsilon.value

    @internal
    def set_epsilon(self, value: float) -> None:
        self.head.parts[0].epsilon.set(value)

    @property
    def support(self) -> Any:
        """The atoms of `value_distribution` as an array, or None."""
        return self.head.parts[0].support

    def action_outputs(self, observations: Nest, state: State = None) -> Tensor:
        """Returns (batch, actions, outputs): what the network gives for each action, such as C51's logits."""
        return self.head.parts[0].outputs(self.features(observations, state))

    def q_values(self, observations: Nest, state: State = None) -> Tensor:
        """Returns (batch, actions), with the choices counted from 0. The values of illegal ones mean nothing."""
        return self.values_of(self.action_outputs(observations, state))

    @internal
    def values_of(self, action_outputs: Tensor) -> Tensor:
        return self.head.parts[0].values(action_outputs)

    def value_distribution(self, observations: Nest, state: State = None) -> Any:
        """Returns the TFP distribution of the return over the atoms, with batch shape (batch, actions)."""
        if self.support is None:
            raise InputError("This policy has no atoms: use q_values, or train tfrl.C51.")
        return tfd.FiniteDiscrete(self.support, logits=self.action_outputs(observations, state))

    @internal
    def best_choices(self, observations: Nest, q_values: Tensor) -> Tensor:
        """Returns the column of each row's highest value, among those that its observation allows."""
        return self.head.parts[0].best(q_values, self.legal(observations))

    @internal
    def best_values(self, observations: Nest, state: State) -> Tensor:
        """Returns the value of the best legal action."""
        values = self.q_values(observations, state)
        return chosen(values, self.best_choices(observations, values))

    @internal
    def head_fingerprint(self, features: Tensor, noise: Tensor | None = None) -> list[Tensor]:
        return [] if self.support is None else [self.support]

    @internal
    def agent_settings(self) -> dict[str, Any]:
        options = super().constructor_options()
        support, outputs = options.pop("support"), options.pop("outputs")
        if not support:
            return options
        ends = (None, None) if tuple(support) == (-WIDEST, WIDEST) else support
        return options | {"v_min": ends[0], "v_max": ends[1], "atoms": outputs}

    @internal
    def constructor_options(self) -> dict[str, Any]:
        return {**super().constructor_options(), "epsilon": self.epsilon}


def check_discrete(spaces: Spaces, algorithm: str) -> None:
    space = spaces.action.structure
    if not isinstance(space, Leaf) or space.kind != "Discrete":
        raise InputError(
            f"action_space is {space}, but {algorithm} needs Discrete. "
            "Use SAC, TD3 or PPO for continuous actions, and SAC or PPO for multiple and nested ones."
        )
