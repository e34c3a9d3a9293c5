"""The model that is exported."""

from collections.abc import Sequence
from typing import Any, Self

import keras
from keras import ops

from tfrl import backend
from tfrl.backend import ArraySpec, Tensor
from tfrl.distributions import ActionHead
from tfrl.errors import InputError
from tfrl.networks.blueprint import Blueprint
from tfrl.networks.custom_objects import custom_objects_of, reduced_with
from tfrl.networks.encoder import Encoder
from tfrl.networks.memory import Memory, Sequences
from tfrl.networks.normalizers import Standardizer
from tfrl.networks.precision import in_float32
from tfrl.networks.torsos import build_torso
from tfrl.runtime.actor import check_no_state
from tfrl.spaces import Nest, Spaces


class Policy(keras.Model):
    """From what the env returns to what `env.step` accepts, with normalisation, scaling and clipping inside.

    It is a pure function of the observation, the state and the noise, so one definition serves training,
    Serving and TFLite.
    """

    def __init__(
        self,
        spaces: Spaces,
        head: ActionHead,
        *,
        activation: str,
        network: Blueprint | None,
        normalize_observations: bool | None,
        images: bool | None = None,
        memory: Blueprint | None = None,
    ) -> None:
        super().__init__(name="policy", autocast=False)
        self.spaces = spaces
        if images is None and network is not None and network.has_layer:  # It may well convolve a small grid.
            images = True
        self.encoder = Encoder(spaces, normalize=normalize_observations, images=images)
        self.torso = build_torso(self.encoder, network, activation)
        self.memory = None if memory is None else Memory(memory, self.torso.output_shape)
        self.head = head
        self.head.build((None, self.width))
        self.build(spaces.observation.batch_shapes())

    def build(self, input_shape: Nest) -> None:
        """The layers are built already. Keras notes the shape, for `summary`."""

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

    def set_weights(self, weights: Sequence[Any]) -> None:
        normalizer, given = self.normalizer, list(weights)
        super().set_weights(given if normalizer is None else normalizer.completed(self.weights, given))

    def __reduce__(self) -> Any:
        return reduced_with(custom_objects_of(self), super().__reduce__())

    def call(self, observations: Nest, state: Tensor | None = None, noise: Tensor | None = None) -> Nest:
        """Returns a batch of actions: greedy ones, or those that uniform noise in [0, 1] stands for.

        With memory it returns `(actions, next_state)`.
        """
        actions, next_states, _ = self._decide(observations, state, noise)
        nested = self.spaces.action.unflatten(actions)
        return (nested, *next_states) if next_states else nested

    def distribution(self, observations: Nest, state: Tensor | Sequences | None = None) -> Any:
        """Returns one TFP distribution of whole actions, for a batch of observations.

        Its samples are nested like the action space. Choices count from 0. A Box is flat, and finite bounds are ±1.
        With memory, no state means the start of an episode.
        """
        backend.check_trains()
        return self.head.distribution(self.features(observations, state), self.legal(observations))

    def features(self, observations: Nest, state: Tensor | Sequences | None = None) -> Tensor:
        """Returns what the head reads."""
        return self._advance(self.encoder.encode(observations), state)[0]

    def legal(self, observations: Nest) -> Tensor | None:
        """Returns which choices the observations allow, or None if they have no mask."""
        leaves, mask = self.spaces.observation.flatten(observations), self.spaces.mask
        return mask and ops.not_equal(ops.reshape(ops.cast(leaves[mask.index], "float32"), (-1, mask.size)), 0)

    def _ties(self, observations: Nest, state: Tensor | None, margin: float) -> Tensor:
        """Returns (rows, the action's elements): where the best two scores are within `margin` of all scores' range."""
        return self.head.ties(self.features(observations, state), self.legal(observations), margin)

    def _input_specs(self, batch_size: int | None = None, *, noise: bool) -> list[ArraySpec]:
        """Describes what `_flat_actions` and `_flat_samples` take: the observation's leaves, any state, any noise."""
        specs = [ArraySpec((batch_size, *leaf.shape), leaf.tensor_dtype) for leaf in self.spaces.observation.leaves]
        widths = self.state_size, noise * self.noise_size
        return specs + [ArraySpec((batch_size, width), "float32") for width in widths if width]

    def _split(self, inputs: Sequence[Tensor]) -> tuple[Nest, Tensor | None, Tensor | None]:
        """Returns the observations, the state and the noise in a list that follows `_input_specs`."""
        space = self.spaces.observation
        rest = iter(inputs[len(space.leaves) :])
        return space.unflatten(inputs), next(rest) if self.state_size else None, next(rest, None)

    def _flat_actions(self, *inputs: Tensor) -> list[Tensor]:
        """`call` for compilers and converters, which take and give flat lists."""
        actions, next_states, _ = self._decide(*self._split(inputs))
        return [*actions, *next_states]

    def _flat_samples(self, *inputs: Tensor) -> list[Tensor]:
        """Returns `_flat_actions`, then the leaves of the samples of `distribution` that the actions came from."""
        return [tensor for part in self._decide(*self._split(inputs)) for tensor in part]

    def _sample_encoded(
        self, encoded: list[Tensor], legal: Tensor | None, state: Tensor | None, noise: Tensor | None
    ) -> tuple[list[Tensor], list[Tensor]]:
        """From the encoder's outputs to the leaves of a sample of `distribution`, and any next state."""
        with in_float32(
            self
        ):  # Only learning is in mixed precision: TFLite has no bfloat16, and acts as the agent does.
            features, next_states = self._advance(encoded, state)
        return self.head.sample(features, legal, noise), next_states

    def _advance(self, encoded: list[Tensor], state: Tensor | Sequences | None) -> tuple[Tensor, list[Tensor]]:
        features = self.torso(encoded)
        if self.memory is None:
            check_no_state(state)
            return features, []
        features, next_state = self.memory.advance(features, state)
        return features, [next_state]

    def _decide(self, observations: Nest, state: Tensor | None, noise: Tensor | None) -> tuple[list[Tensor], ...]:
        samples, next_states = self._sample_encoded(
            self.encoder.encode(observations), self.legal(observations), state, noise
        )
        return self.head.to_actions(samples), next_states, samples

    def _agent_settings(self) -> dict[str, Any]:
        """Returns the settings with which an agent makes a policy of this shape."""
        return self._config()

    def _start_from(self, other: "Policy") -> None:
        """Copies another policy's weights and statistics."""
        if other.spaces != self.spaces:
            raise InputError(f"policy was made for {other.spaces}, but the env has {self.spaces}. Use the same env.")
        if other._form() != self._form():
            raise InputError(
                "policy has other weights than this agent's, or would act differently in it. Leave out the settings "
                "that shape them, which come with it. DQN, C51 and TD3 start only from their own kind, and SAC from a "
                "policy whose Gaussian is squashed."
            )
        self.set_weights(other.get_weights())

    def _form(self) -> Any:
        """What two policies must share for the same weights to mean the same."""
        return type(self), [weight.shape for weight in self.weights], self._config()["activation"]

    def _config(self) -> dict[str, Any]:
        """Returns the keywords of the constructor."""
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        return {"spaces": self.spaces.to_json(), **keras.saving.serialize_keras_object(self._config())}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        options = keras.saving.deserialize_keras_object(config)
        return cls(Spaces.from_json(options.pop("spaces")), **options)
