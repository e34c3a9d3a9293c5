"""The policies of DQN and C51."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from tfrl.backend import Tensor, tfd
from tfrl.backend.variables import Untracked
from tfrl.core import InputError, Leaf, Nest, Spaces, internal
from tfrl.networks.memory import State
from tfrl.ops import chosen
from tfrl.policies.action_head import ActionHead
from tfrl.policies.gaussian import output_layer
from tfrl.policies.heads import ILLEGAL, CategoricalHead, Rate
from tfrl.policies.policy import Policy

_WIDEST_STREAM = 512
_ROUNDING = 2e-6


class ActionOutputs(keras.layers.Layer):
    """From features to (batch, actions, outputs).

    Dueling (Wang et al. 2016) adds a state's stream to the advantages' stream less its mean. Each has a hidden layer.
    """

    def __init__(self, actions: int, outputs: int, dueling: bool) -> None:
        super().__init__(name="outputs", dtype="float32")
        self.actions, self.outputs, self.dueling = actions, outputs, dueling

    def build(self, input_shape: tuple[Any, ...]) -> None:
        def stream(width: int) -> keras.Layer:
            layer = output_layer(width)
            if self.dueling:
                hidden = keras.layers.Dense(min(input_shape[-1], _WIDEST_STREAM), "relu", dtype="float32")
                layer = keras.Sequential([hidden, layer])
            layer.build(input_shape)
            return layer

        self.by_action = stream(self.actions * self.outputs)
        self.by_state = stream(self.outputs) if self.dueling else None

    def call(self, features: Tensor) -> Tensor:
        outputs = ops.reshape(self.by_action(features), (-1, self.actions, self.outputs))
        if self.by_state is None:
            return outputs
        return ops.expand_dims(self.by_state(features), 1) + outputs - ops.mean(outputs, axis=1, keepdims=True)

    def last_weights(self) -> list[keras.Variable]:
        """Returns the kernel and the bias of each stream's last layer."""
        streams = self.by_action, self.by_state
        return [weight for stream in streams if stream is not None for weight in stream.weights[-2:]]

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, int, int]:
        return input_shape[0], self.actions, self.outputs


class ValueHead(CategoricalHead):
    """Takes the best legal choice, or with probability epsilon any legal one.

    Noise has one number that decides whether to explore, then a score for each choice.

    Attributes:
        support: The returns that an action's outputs are the logits of, or None where their mean is its value.
    """

    def __init__(self, leaf: Leaf, *, outputs: int, support: np.ndarray | None, dueling: bool, epsilon: float) -> None:
        (actions,) = leaf.branches
        super().__init__(leaf, ActionOutputs(actions, outputs, dueling))
        self.noise_size = 1 + actions
        self.support = support
        self.epsilon = Rate(epsilon)

    @property
    def variables(self) -> list[keras.Variable]:
        return [*super().variables, self.epsilon.variable]

    def values(self, outputs: Tensor) -> Tensor:
        shared, own = self._value_parts(outputs)
        return shared + own

    def _value_parts(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Returns a part that all of a row's actions share, and the rest, which is what decides.

        Expected returns near 100 often differ by less than float32 resolves there, and each runtime would round its
        own way. Measured from their middle, they do not.
        """
        if self.support is None:
            return 0.0, ops.squeeze(outputs, -1) if outputs.shape[-1] == 1 else ops.mean(outputs, axis=-1)
        probs = ops.softmax(outputs)
        middle = ops.mean(ops.sum(probs * self.support, axis=-1), axis=-1, keepdims=True)
        return middle, ops.sum(probs * ops.expand_dims(ops.subtract(self.support, middle), 1), axis=-1)

    def ties(self, features: Tensor, legal: Tensor | None, margin: float) -> Tensor:
        """Only the rounding of the values' terms counts: a policy can depend on far less than their range."""
        outputs = self.outputs(features)
        middle, scores = self._value_parts(outputs)
        if self.support is None:
            terms = ops.mean(ops.abs(outputs), axis=-1)
        else:
            terms = ops.sum(ops.softmax(outputs) * ops.abs(ops.subtract(self.support, middle))[:, None], axis=-1)
        return self.near_best(scores, legal, _ROUNDING * terms[:, None])

    def distribution(self, features: Tensor, legal: Tensor | None) -> Any:
        return tfd.Categorical(logits=ops.maximum(ops.log(self._probs(features, legal)), ILLEGAL))

    def action_log_prob(self, features: Tensor, legal: Tensor | None, noise: Tensor, sample: Tensor) -> Tensor:
        return ops.log(ops.sum(self._probs(features, legal) * self.picked(sample), axis=-1))

    def _probs(self, features: Tensor, legal: Tensor | None) -> Tensor:
        values, epsilon = self.choice_scores(features, None), self.epsilon.variable.value
        allowed = ops.ones((1, values.shape[-1])) if legal is None else ops.cast(legal, "float32")
        greedy = self.picked(self.best(values, legal))
        return (1 - epsilon) * greedy + epsilon * allowed / ops.maximum(ops.sum(allowed, -1, keepdims=True), 1)

    def choice_scores(self, features: Tensor, noise: Tensor | None) -> Tensor:
        scores = self._value_parts(self.outputs(features))[1]
        return scores if noise is None else ops.where(noise[:, :1] < self.epsilon.variable.value, noise[:, 1:], scores)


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
