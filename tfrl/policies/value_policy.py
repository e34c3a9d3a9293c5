"""The policy of DQN, C51 and PQN, which acts on the values of the actions."""

from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from tfrl import backend
from tfrl.backend import Tensor, tfd
from tfrl.backend.variables import Untracked
from tfrl.core import InputError, Leaf, Nest, Spaces, internal
from tfrl.networks.candidates import on_rows
from tfrl.networks.layers import output_layer
from tfrl.networks.memory import State
from tfrl.ops import chosen
from tfrl.policies.action_head import ActionHead
from tfrl.policies.heads import ILLEGAL, CategoricalHead
from tfrl.policies.policy import Policy

WIDEST = 100.0
"""C51's default support runs from minus this to this, in a unit that follows the returns."""
_WIDEST_STREAM = 512
_BLOCK = 2**14
"""The columns of the last layer in one product. Memory for all of a very wide one takes longer than its arithmetic."""
_MANY_OUTPUTS = 1024
"""Up to so many outputs, one product for all actions is quicker than gathering the weights of one."""
_ROUNDING = 2e-6


class ActionOutputs(keras.layers.Layer):
    """Maps features to (batch, actions, outputs).

    Dueling (Wang et al. 2016) adds a state's stream to the advantages' stream less its mean. Each has a hidden layer.

    Args:
        actions: None if the features have a row for each action.
    """

    def __init__(self, actions: int | None, outputs: int, dueling: bool) -> None:
        super().__init__(name="outputs", dtype="float32")
        self.actions, self.outputs, self.dueling = actions, outputs, dueling

    def build(self, input_shape: tuple[Any, ...]) -> None:
        def stream(width: int) -> Any:
            layer = output_layer(width)
            if self.dueling:
                hidden = keras.layers.Dense(min(input_shape[-1], _WIDEST_STREAM), "relu", dtype="float32")
                layer = keras.Sequential([hidden, layer])
            layer.build(input_shape)
            return layer

        self.by_action = stream((self.actions or 1) * self.outputs)
        self.by_state = stream(self.outputs) if self.dueling else None

    def call(self, features: Tensor) -> Tensor:
        if self.actions is None:
            return on_rows(self.by_action, features)
        outputs = ops.reshape(self.by_action(features), (-1, self.actions, self.outputs))
        if self.by_state is None:
            return outputs
        return ops.expand_dims(self.by_state(features), 1) + outputs - ops.mean(outputs, axis=1, keepdims=True)

    def of_choices(self, features: Tensor, choices: Tensor) -> Tensor:
        """Returns (batch, outputs) for one action in each row. Of many actions, it does not compute the others."""
        if (self.actions or 0) * self.outputs <= _MANY_OUTPUTS:
            return chosen(self(features), choices)
        hidden, kernel, bias, shared = self._terms(features)
        # A gather along the first axis has the cheapest gradient, so the kernel gets a row for each feature and action.
        rows = choices[:, None] + self.actions * np.arange(hidden.shape[-1], dtype="int32")
        kernels = backend.take(ops.reshape(kernel, (-1, self.outputs)), rows, axis=0)
        biases = backend.take(ops.reshape(bias, (-1, self.outputs)), choices, axis=0)
        return ops.sum(hidden[..., None] * kernels, axis=1) + biases + shared

    def in_blocks(self, features: Tensor) -> Iterator[Tensor]:
        """Yields what `call` gives, for as many actions at a time as stay in the processor's cache."""
        size = max(1, _BLOCK // self.outputs) * self.outputs
        if self.outputs == 1 or (self.actions or 0) * self.outputs <= size:
            yield self(features)
            return
        hidden, kernel, bias, shared = self._terms(features)
        for start in range(0, bias.shape[0], size):
            block = ops.matmul(hidden, kernel[:, start : start + size]) + bias[start : start + size]
            yield ops.reshape(block, (-1, block.shape[-1] // self.outputs, self.outputs)) + shared[:, None]

    def _terms(self, features: Tensor) -> tuple[Tensor, ...]:
        """Returns the last layer's input, kernel and bias, and the outputs that dueling adds to every action."""
        kernel, bias = (each.value for each in self.by_action.weights[-2:])
        if self.by_state is None:
            return features, kernel, bias, ops.zeros((1, 1))
        hidden = self.by_action.layers[0](features)
        means = [ops.mean(ops.reshape(each, (-1, self.actions, self.outputs)), axis=1) for each in (kernel, bias)]
        return hidden, kernel, bias, self.by_state(features) - ops.matmul(hidden, means[0]) - means[1]

    def last_weights(self) -> list[keras.Variable]:
        """Returns the kernel and the bias of each stream's last layer."""
        streams = self.by_action, self.by_state
        return [weight for stream in streams if stream is not None for weight in stream.weights[-2:]]

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, int | None, int]:
        return input_shape[0], self.actions, self.outputs


class ValueHead(CategoricalHead):
    """Takes the best legal choice, or with probability epsilon any legal one.

    Noise has one number that decides whether to explore, then a score for each choice.

    Attributes:
        support: The returns that an action's outputs are the logits of, or None where their mean is its value.
    """

    outputs: ActionOutputs

    def __init__(
        self, spaces: Spaces, outputs: int, support: tuple[float, float] | None, dueling: bool, epsilon: float
    ) -> None:
        leaf, per_candidate = spaces.action.structure, spaces.candidates is not None
        if dueling and per_candidate:
            raise InputError("dueling=True does not work with candidates, which are valued one by one. Leave it out.")
        layer = ActionOutputs(None if per_candidate else leaf.branches[0], outputs, dueling)
        super().__init__(leaf, layer, 1 + leaf.branches[0], exploration=epsilon, per_candidate=per_candidate)
        self.support = None if support is None else np.linspace(*support, outputs, dtype="float32")

    def values(self, features: Tensor) -> Tensor:
        """Returns (batch, actions): the value of each action."""
        terms = map(self.split_values, self.outputs.in_blocks(features))
        return ops.concatenate([shared + own for shared, own in terms], -1)

    def split_values(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the values as two terms: one that all of a row's actions share, and the rest, which decides.

        Expected returns near 100 often differ by less than float32 resolves there, and each runtime would round its
        own way. Measured from their middle, they do not.
        """
        if self.support is None:
            return 0.0, ops.squeeze(outputs, -1) if outputs.shape[-1] == 1 else ops.mean(outputs, axis=-1)
        probs = ops.softmax(outputs)
        middle = ops.mean(ops.sum(probs * self.support, axis=-1), axis=-1, keepdims=True)
        return middle, ops.sum(probs * ops.expand_dims(ops.subtract(self.support, middle), 1), axis=-1)

    def ties(self, features: Tensor, legal: Tensor | None, margin: float) -> Tensor:
        """Finds values that differ by no more than rounding, since a policy can depend on far less than `margin`."""
        outputs = self.outputs(features)
        middle, scores = self.split_values(outputs)
        if self.support is None:
            terms = ops.mean(ops.abs(outputs), axis=-1)
        else:
            terms = ops.sum(ops.softmax(outputs) * ops.abs(ops.subtract(self.support, middle))[:, None], axis=-1)
        return self.near_best(scores, legal, _ROUNDING * terms[:, None])

    def distribution(self, features: Tensor, legal: Tensor | None) -> Any:
        return tfd.Categorical(logits=ops.maximum(ops.log(self._probs(features, legal)), ILLEGAL))

    def action_log_prob(self, features: Tensor, legal: Tensor | None, noise: Tensor, sample: Tensor) -> Tensor:
        probs = self._probs(features, legal)
        return ops.log(ops.sum(probs * self.picked_among(sample, probs), axis=-1))

    def _probs(self, features: Tensor, legal: Tensor | None) -> Tensor:
        values, epsilon = self.choice_scores(features, None), self.exploration
        allowed = ops.ones((1, ops.shape(values)[-1])) if legal is None else ops.cast(legal, "float32")
        greedy = self.picked_among(self.best(values, legal), values)
        return (1 - epsilon) * greedy + epsilon * allowed / ops.maximum(ops.sum(allowed, -1, keepdims=True), 1)

    def choice_scores(self, features: Tensor, noise: Tensor | None) -> Tensor:
        scores = self.split_values(self.outputs(features))[1]
        return scores if noise is None else ops.where(noise[:, :1] < self.exploration, noise[:, 1:], scores)


@keras.saving.register_keras_serializable("tfrl")
class ValuePolicy(Policy):
    """Takes the legal action of the highest value. Its samples are epsilon-greedy."""

    exploration_option = "epsilon"

    def __init__(self, spaces: Spaces, **options: Any) -> None:
        """Beside those of `Policy`, the options are the `outputs`, `support`, `dueling` and `epsilon` of its head."""
        own = {name: options[name] for name in ("outputs", "support", "dueling", "epsilon")}
        head = ValueHead(spaces, **own)
        super().__init__(spaces, ActionHead(spaces.action, [head]), **options)
        self.unit_of_values: Untracked[Callable[[], float]] = Untracked(lambda: 0.0)
        """A function of its agent's for what a value of 1 is worth in the env's units, or 0 before any reward."""

    @internal
    def value_head(self) -> ValueHead:
        return self.head.parts[0]

    @property
    def epsilon(self) -> float:
        """How often a sampled action is a random one. The agent keeps it at its own `epsilon`."""
        return self.constructor_options()["epsilon"]

    @property
    def support(self) -> Any:
        """The atoms of `value_distribution` as an array, or None."""
        return self.value_head().support

    def action_outputs(self, observations: Nest, state: State = None) -> Tensor:
        """Returns (batch, actions, outputs): what the network gives for each action, such as C51's logits."""
        return self.value_head().outputs(self.features(observations, state))

    def q_values(self, observations: Nest, state: State = None) -> Tensor:
        """Returns (batch, actions), with the choices counted from 0. The values of illegal ones mean nothing."""
        return self.value_head().values(self.features(observations, state))

    def value_distribution(self, observations: Nest, state: State = None) -> Any:
        """Returns the TFP distribution of the return over the atoms, with batch shape (batch, actions)."""
        if self.support is None:
            raise InputError("This policy has no atoms: use q_values, or train tfrl.C51.")
        return tfd.FiniteDiscrete(self.support, logits=self.action_outputs(observations, state))

    @internal
    def best_values(self, observations: Nest, state: State) -> Tensor:
        """Returns the value of the best legal action."""
        values = self.q_values(observations, state)
        return chosen(values, self.value_head().best(values, self.legal(observations)))

    @internal
    def fingerprint(self) -> list[Tensor]:
        return super().fingerprint() + ([] if self.support is None else [self.support])

    @internal
    def agent_settings(self) -> dict[str, Any]:
        options = super().agent_settings()
        support, outputs = options.pop("support"), options.pop("outputs")
        if not support:
            return options
        ends = (None, None) if tuple(support) == (-WIDEST, WIDEST) else support
        return options | {"v_min": ends[0], "v_max": ends[1], "atoms": outputs}


def check_discrete(
    spaces: Spaces,
    algorithm: str,
    advice: str = "Use SAC, TD3 or PPO for continuous actions, and SAC or PPO for multiple and nested ones.",
) -> None:
    space = spaces.action.structure
    if not isinstance(space, Leaf) or space.kind != "Discrete":
        raise InputError(f"action_space is {space}, but {algorithm} needs Discrete. {advice}")
