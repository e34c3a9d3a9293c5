"""The models from observations to actions, which are what an agent exports."""

import math
from typing import Any, ClassVar, Self

import keras
import numpy as np
from keras import ops

from tfrl import backend
from tfrl.backend import Tensor, modes
from tfrl.backend.variables import Untracked
from tfrl.core import InputError, Nest, Spaces, internal
from tfrl.networks.blueprint import Blueprint
from tfrl.networks.encoder import Encoder, seen_space
from tfrl.networks.layers import in_float32, output_layer
from tfrl.networks.memory import Memory, State
from tfrl.networks.normalizers import Standardizer
from tfrl.networks.serialization import custom_objects_of, reduced_with
from tfrl.networks.torsos import Functional, Style, build_torso
from tfrl.policies.action_head import ActionHead, Proposal
from tfrl.policies.gaussian import Gaussian
from tfrl.policies.heads import DeterministicHead
from tfrl.runtime.actor import check_no_state

_DEAD = 1e-4
"""A feature counts as constant if its deviation is below this share of the largest feature's size."""


class Policy(keras.Model):
    """Maps what the env returns to what `env.step` accepts, with normalisation, scaling and clipping inside.

    It is a pure function of the observation, the state and the noise, so one definition serves training,
    Serving and TFLite.
    """

    exploration_option: ClassVar[str | None] = None
    """The keyword of the amount of exploration that the agent schedules, in a policy that does not learn its own."""
    gives_log_probs: ClassVar[bool] = True
    gives_scores: ClassVar[bool] = False
    play_steps = 1
    """For how many steps one run of the networks decides."""

    def __init__(
        self,
        spaces: Spaces,
        head: ActionHead,
        *,
        activation: str,
        network: Blueprint | None,
        normalize_observations: bool | None,
        images: bool | None = None,
        float_images: bool | None = False,
        key_torsos: bool | None = None,
        layer_norm: bool = False,
        batch_norm: bool = False,
        embed_ids: bool = False,
        max_ids: int | None = None,
        memory: Blueprint | None = None,
        **head_options: Any,
    ) -> None:
        """`head_options` are a subclass's own keywords, which are kept for its config."""
        super().__init__(name="policy", autocast=False)
        self.spaces = spaces
        own_style = Style(activation, layer_norm, key_torsos, batch_norm)
        self.style = Untracked(own_style._replace(batch_norm=False))
        """That of the networks beside the policy. Batch normalisation would need care in a critic's targets."""
        encoding: dict[str, Any] = {"images": images, "float_images": float_images, "max_ids": max_ids}
        others = {"normalize_observations": normalize_observations, "embed_ids": embed_ids, "network": network}
        self._options = Untracked(head_options | encoding | others | own_style._asdict() | {"memory": memory})
        has_layer = network is not None and network.has_layer
        if images is None and has_layer:  # It may well convolve a small grid.
            encoding["images"] = True
        if float_images is None:  # A layer gets such a Box in its own shape.
            encoding["float_images"] = images is not False and not has_layer
        if memory is not None and spaces.candidates is not None:
            raise InputError("memory does not work with candidates. Put what matters of the past into the observation.")
        if embed_ids:
            encoding["embeds_large"] = not has_layer
            encoding["id_paths"] = network.id_paths(seen_space(spaces).structure) if network else []
        encoding["normalize"] = normalize_observations
        self.encoder, self._encoding = Encoder(spaces, **encoding), Untracked(encoding)
        self.torso = self.make_torso(network, own_style)
        self.memory = None if memory is None else Memory(memory, self.torso.output_shape)
        self.head = head
        self.head.build((None, self.width))
        self.build(spaces.observation.batch_shapes())

    def __call__(self, observations: Nest, *arguments: Any, **options: Any) -> Nest:
        """Takes strings as they are. Keras would try to make tensors of them."""
        return super().__call__(self.encoder.with_codes(observations), *arguments, **options)

    def compute_output_shape(self, input_shape: Nest) -> Nest:
        shapes = self.spaces.action.batch_shapes()
        return (shapes, (None, self.state_size)) if self.state_size else shapes

    @property
    def noise_size(self) -> int:
        """How many uniform numbers one sampled action takes."""
        return self.head.noise_size

    @property
    def noise_steps(self) -> int:
        """For how many steps of an episode the same noise is meant."""
        return self.head.noise_steps

    @property
    def state_size(self) -> int:
        """The width of the memory's state, or 0 without memory."""
        return 0 if self.memory is None else self.memory.state_size

    @property
    def width(self) -> int:
        """The width of `features`."""
        return self.torso.output_shape[-1] if self.memory is None else self.memory.width

    @property
    def normalizer(self) -> Standardizer | None:
        """The observations' running `mean` and `variance`, if they are normalised."""
        return self.encoder.normalizer

    def __reduce__(self) -> Any:
        return reduced_with(custom_objects_of(self), super().__reduce__())

    def call(self, observations: Nest, state: Tensor | None = None, noise: Tensor | None = None) -> Nest:
        """Returns a batch of actions: greedy ones, or those that uniform noise in [0, 1] stands for.

        With memory it returns `(actions, next_state)`.
        """
        actions, next_states, _ = self.decide(observations, state, noise)
        nested = self.spaces.action.unflatten(actions)
        return (nested, *next_states) if next_states else nested

    def distribution(self, observations: Nest, state: State = None) -> Any:
        """Returns one TFP distribution of whole actions, for a batch of observations.

        Its samples are nested like the action space. Choices count from 0. A Box is flat, and finite bounds are ±1.
        With memory, no state means the start of an episode.
        """
        backend.check_trains()
        return self.head.distribution(self.features(observations, state), self.legal(observations))

    def features(self, observations: Nest, state: State = None) -> Tensor:
        """Returns what the head reads."""
        return self._advance(self.encoder.encode(observations), state)[0]

    def legal(self, observations: Nest) -> Tensor | None:
        """Returns which choices the observations allow, or None if they have no mask."""
        leaves, mask = self.spaces.observation.flatten(observations), self.spaces.mask
        if mask is None:
            return None
        flags = ops.cast(leaves[mask.index], "float32")
        return ops.not_equal(ops.reshape(flags, (-1, mask.size)) if self.spaces.candidates is None else flags, 0)

    @internal
    def expected_rewards(self, observations: Nest) -> Tensor:
        """Returns (batch, choices), in a policy that `gives_scores`."""
        raise NotImplementedError

    @internal
    def make_torso(self, network: Blueprint | None, style: Style) -> Functional:
        """Returns a new model from the encoder's outputs to features."""
        return build_torso(self.encoder, network, style)

    @internal
    def encoder_for(self, spaces: Spaces) -> Encoder:
        """Returns the encoder of a critic that sees these spaces. With privileged entries it has its own statistics."""
        return self.encoder if spaces is self.spaces else Encoder(spaces, **self._encoding.value)

    @internal
    def decide(
        self, observations: Nest, state: Tensor | None, noise: Tensor | None, *, with_log_prob: bool = False
    ) -> tuple[list[Tensor], ...]:
        """Returns the action's leaves, what else `sample_encoded` gives, and the leaves of the sample behind them."""
        encoded = self.encoder.encode(observations)
        samples, others = self.sample_encoded(encoded, self.legal(observations), state, noise, with_log_prob)
        return self.head.to_actions(samples), others, samples

    @internal
    def sample_encoded(
        self,
        encoded: list[Tensor],
        legal: Tensor | None,
        state: Tensor | None,
        noise: Tensor | None,
        with_log_prob: bool,
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Maps the encoder's outputs to the leaves of a sample, and a list of any next state and log-probability."""
        with in_float32(self):  # Only learning is in mixed precision, since TFLite has no bfloat16.
            features, next_states = self._advance(encoded, state)
        samples = self.head.sample(features, legal, noise)
        log_probs = [self.head.action_log_prob(features, legal, noise, samples)] if with_log_prob else []
        return samples, [*next_states, *log_probs]

    @internal
    def greedy_box_samples(self, encoded: list[Tensor], state: State) -> Tensor:
        """Maps the encoder's outputs to the greedy action's Boxes side by side, in the units of `distribution`."""
        features, _ = self._advance(encoded, state)
        heads = [head for head in self.head.parts if head.leaf.kind == "Box"]
        return ops.concatenate([head.sample(features, None, None) for head in heads], -1)

    def _advance(self, encoded: list[Tensor], state: State) -> tuple[Tensor, list[Tensor]]:
        features = modes.run(self, self.torso, encoded)
        if self.memory is None:
            check_no_state(state)
            return features, []
        features, next_state = self.memory.advance(features, state, lambda past: self.torso(self.encoder.encode(past)))
        return features, [next_state]

    @internal
    def set_exploration(self, amount: float) -> None:
        """Sets the option that `exploration_option` names. Compiled code sees the change."""
        options = self._options.value
        if amount != options[name := str(self.exploration_option)]:
            options[name] = amount
            for head in self.head.parts:
                head.scheduled.value[0].assign(np.float32(amount))

    @internal
    def start_from(self, other: "Policy") -> None:
        """Copies another policy's weights and statistics."""
        if other.spaces != self.spaces:
            raise InputError(f"policy was made for {other.spaces}, but the env has {self.spaces}. Use the same env.")
        kind, weights = self.weights_from(other)
        if (kind, *other.weights_layout(weights)) != (type(self), *self.weights_layout(self.weights)):
            raise InputError(
                "policy has other weights than this agent's, or would act differently in it. Leave out the settings "
                "that shape them, which come with it. The policy of DQN, C51, TD3 or TD7 goes only into an agent of "
                "its own kind. To take it elsewhere, clone it with tfrl.BC(env).fit(env, steps, teacher=agent)."
            )
        self.set_weights([weight.numpy() for weight in weights])

    @internal
    def weights_from(self, other: "Policy") -> tuple[type["Policy"], list[keras.Variable]]:
        """Returns the weights of another policy that this one would take, and the kind of policy that they make."""
        return type(other), other.weights

    @internal
    def squashes(self) -> bool:
        """Whether tanh bounds the actions, or there is no Box to bound. Otherwise they are clipped."""
        options, has_box = self._options.value, any(leaf.kind == "Box" for leaf in self.spaces.action.leaves)
        return bool(options.get("squash", getattr(options.get("gaussian"), "squash", not has_box)))

    @internal
    def weights_layout(self, weights: list[keras.Variable]) -> Any:
        """Returns what two policies must share for the same weights to mean the same."""
        return [weight.shape for weight in weights], self._options.value["activation"], self.squashes()

    @internal
    def fingerprint(self) -> list[Tensor]:
        """Returns the features and the actions that the policy computes from some fixed numbers.

        They tell what its weights mean. So choices and whole numbers are left out, since rounding may change those,
        and so is any exploration that the weights do not decide.
        """
        shapes: list[Any] = self.encoder.compute_output_shape()
        with in_float32(self):
            features, _ = self._advance([fixed_pattern(shape[1:]) for shape in shapes], None)
        noise = None if self.exploration_option else fixed_pattern((self.noise_size,))
        actions = zip(self.head.to_actions(self.head.sample(features, None, noise)), self.head.parts, strict=True)
        return [features, *(action for action, head in actions if head.leaf.dtype.kind == "f")]

    @internal
    def constructor_options(self) -> dict[str, Any]:
        """Returns the keywords of the constructor."""
        return dict(self._options.value)

    @internal
    def agent_settings(self) -> dict[str, Any]:
        """Returns the settings with which an agent makes a policy of this shape."""
        options = {name: value for name, value in self._options.value.items() if name != self.exploration_option}
        return options | {"candidates": self.spaces.candidates}

    def get_config(self) -> dict[str, Any]:
        return {"spaces": self.spaces.to_json(), **keras.saving.serialize_keras_object(self.constructor_options())}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        options = keras.saving.deserialize_keras_object(config, custom_objects)
        return cls(Spaces.from_json(options.pop("spaces")), **options)


@keras.saving.register_keras_serializable("tfrl")
class StochasticPolicy(Policy):
    """Learns a distribution over any action space, and greedily takes its likeliest action."""

    def __init__(self, spaces: Spaces, *, gaussian: Gaussian | None, **options: Any) -> None:
        head = ActionHead.of(spaces.action, gaussian, per_candidate=spaces.candidates is not None)
        super().__init__(spaces, head, gaussian=gaussian, **options)

    def propose(self, observations: Nest, noise: Nest, state: State = None) -> Proposal:
        """Samples actions from a minibatch's `noise`, so that gradients flow through the Boxes and their densities.

        Returns:
            A named tuple of the `actions`, the `box_log_probs` of their Boxes, and the `choice_log_probs` of every
            choice. Each of the last two is None if the action has no such part.
        """
        features = self.features(observations, state)
        return self.head.propose(features, self.legal(observations), self.spaces.action.flatten(noise))


@keras.saving.register_keras_serializable("tfrl")
class DeterministicPolicy(Policy):
    """Learns one action, within its bounds. Its samples add Gaussian noise to that."""

    exploration_option = "exploration_noise"

    def __init__(self, spaces: Spaces, *, exploration_noise: float, squash: bool = True, **options: Any) -> None:
        leaves, options = spaces.action.leaves, options | {"exploration_noise": exploration_noise, "squash": squash}
        heads = [DeterministicHead(leaf, output_layer(leaf.size), exploration_noise, squash=squash) for leaf in leaves]
        super().__init__(spaces, ActionHead(spaces.action, heads), **options)

    @internal
    def weights_from(self, other: Policy) -> tuple[type[Policy], list[keras.Variable]]:
        """Of a Gaussian policy it takes the means."""
        if type(self) is not DeterministicPolicy or not isinstance(other, StochasticPolicy):
            return super().weights_from(other)
        layers = [part.outputs for part in other.head.parts]
        left_out = {id(each) for layer in layers for each in layer.weights}
        left_out -= {id(each) for layer in layers for each in layer.mean.weights}
        return DeterministicPolicy, [weight for weight in other.weights if id(weight) not in left_out]


def torso_function(policy: Policy) -> backend.HostFunction:
    """Compiles a function from the leaves of some observations to the torso's features."""
    space = policy.spaces.observation
    specs = [backend.ArraySpec((None, *leaf.shape), leaf.tensor_dtype) for leaf in space.leaves]
    return backend.live_function(
        lambda *leaves: [policy.torso(policy.encoder.encode(space.unflatten(leaves)))], policy.variables, specs
    )


def dead_share(features: np.ndarray) -> float:
    """Returns the share of the columns that are the same in all rows."""
    features = features.reshape(-1, features.shape[-1])
    return float(np.mean(features.std(axis=0) <= _DEAD * abs(features).max()))


def fixed_pattern(shape: tuple[int, ...]) -> Tensor:
    """Returns four rows of numbers between 0 and 1 that never change: the fractions of the golden ratio's multiples."""
    multiples = np.arange(1, 4 * math.prod(shape) + 1) * (1 + 5**0.5) / 2
    return ops.convert_to_tensor((multiples % 1).astype("float32").reshape(4, *shape))
