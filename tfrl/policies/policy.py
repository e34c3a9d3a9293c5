"""The model that is exported."""

from collections.abc import Sequence
from typing import Any, Self

import keras

from tfrl.backend import ArraySpec, Tensor
from tfrl.distributions import head_for
from tfrl.networks.blueprint import Blueprint
from tfrl.networks.encoder import Encoder
from tfrl.networks.normalizers import Standardizer
from tfrl.runtime.actor import check_no_state
from tfrl.spaces import Nest, Spaces


@keras.saving.register_keras_serializable("tfrl")
class Policy(keras.Model):
    """From what the env returns to what `env.step` accepts, with normalisation, scaling and clipping inside.

    It is a pure function of the observation and the noise, so one definition serves training, Serving and TFLite.
    """

    def __init__(self, spaces: Spaces, *, network: Blueprint, normalize_observations: bool) -> None:
        super().__init__(name="policy")
        self.spaces = spaces
        self.network = network
        self.normalize_observations = normalize_observations
        self.encoder = Encoder(spaces.observation, normalize=normalize_observations)
        self.torso = network.build(self.encoder.shape)
        self.head = head_for(spaces.action.leaves[0])
        self.head.build(self.torso.output_shape)
        self.build(spaces.observation.batch_shapes())

    def build(self, input_shape: Nest) -> None:
        """The layers are built already. Keras notes the shape, for `summary`."""

    def compute_output_shape(self, input_shape: Nest) -> Nest:
        return self.spaces.action.batch_shapes()

    @property
    def noise_size(self) -> int:
        """How many uniform numbers one sampled action takes."""
        return self.head.noise_size

    @property
    def normalizer(self) -> Standardizer | None:
        """The observations' running `mean` and `variance`, if they are normalised."""
        return self.encoder.normalizer

    def call(self, observations: Nest, noise: Tensor | None = None) -> Nest:
        """Returns a batch of actions: greedy ones, or those that uniform noise in [0, 1] stands for."""
        return self.spaces.action.unflatten(self._decide(observations, noise)[0])

    def distribution(self, observations: Nest, state: Tensor | None = None) -> Any:
        """Returns the TFP distribution of actions for a batch. For a Box it is flat, and finite bounds are ±1."""
        check_no_state(state)
        return self.head.distribution(self._parameters(observations))

    def input_specs(self, batch_size: int | None = None, *, noise: bool) -> list[ArraySpec]:
        """Describes the arguments of `flat_actions` and `flat_samples`: the observation's leaves, then any noise."""
        specs = [ArraySpec((batch_size, *leaf.shape), leaf.tensor_dtype) for leaf in self.spaces.observation.leaves]
        return [*specs, ArraySpec((batch_size, self.noise_size), "float32")] if noise else specs

    def flat_actions(self, *inputs: Tensor) -> list[Tensor]:
        """`call` for compilers and converters, which take and give flat lists."""
        return self._decide(*self._split(inputs))[0]

    def flat_samples(self, *inputs: Tensor) -> list[Tensor]:
        """Returns the leaves of the actions, then those of the samples of `distribution` that they came from."""
        actions, samples = self._decide(*self._split(inputs))
        return [*actions, *samples]

    def _split(self, inputs: Sequence[Tensor]) -> tuple[Nest, Tensor | None]:
        space = self.spaces.observation
        return space.unflatten(inputs), inputs[-1] if len(inputs) > len(space.leaves) else None

    def _parameters(self, observations: Nest) -> Tensor:
        return self.head(self.torso(self.encoder(observations)))

    def _decide(self, observations: Nest, noise: Tensor | None) -> tuple[list[Tensor], list[Tensor]]:
        sample = self.head.sample(self._parameters(observations), noise)
        return [self.head.to_action(sample)], [sample]

    def get_config(self) -> dict[str, Any]:
        return {
            "spaces": self.spaces.to_json(),
            "network": keras.saving.serialize_keras_object(self.network),
            "normalize_observations": self.normalize_observations,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        options = keras.saving.deserialize_keras_object(config)
        return cls(Spaces.from_json(options.pop("spaces")), **options)
