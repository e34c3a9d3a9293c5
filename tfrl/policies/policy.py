"""The model that is exported."""

from collections.abc import Sequence
from typing import Any, Self

import keras
from keras import ops

from tfrl.backend import ArraySpec, Tensor
from tfrl.distributions import ActionHead
from tfrl.networks.blueprint import Blueprint
from tfrl.networks.encoder import Encoder
from tfrl.networks.normalizers import Standardizer
from tfrl.networks.torsos import build_torso
from tfrl.runtime.actor import check_no_state
from tfrl.spaces import Nest, Spaces


class Policy(keras.Model):
    """From what the env returns to what `env.step` accepts, with normalisation, scaling and clipping inside.

    It is a pure function of the observation and the noise, so one definition serves training, Serving and TFLite.
    """

    def __init__(
        self,
        spaces: Spaces,
        head: ActionHead,
        *,
        activation: str,
        network: Blueprint | None,
        normalize_observations: bool | None,
    ) -> None:
        super().__init__(name="policy", autocast=False)
        self.spaces = spaces
        self.encoder = Encoder(spaces, normalize=normalize_observations)
        self.torso = build_torso(self.encoder, network, activation)
        self.head = head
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

    @property
    def layer_classes(self) -> set[type]:
        """The classes that loading this policy needs, the user's own among them."""
        return {type(layer) for layer in self.torso._flatten_layers()}

    def call(self, observations: Nest, noise: Tensor | None = None) -> Nest:
        """Returns a batch of actions: greedy ones, or those that uniform noise in [0, 1] stands for."""
        return self.spaces.action.unflatten(self._decide(observations, noise)[0])

    def distribution(self, observations: Nest, state: Tensor | None = None) -> Any:
        """Returns one TFP distribution of whole actions, for a batch of observations.

        Its samples are nested like the action space. Choices count from 0. A Box is flat, and finite bounds are ±1.
        """
        check_no_state(state)
        return self.head.distribution(self.features(observations), self.legal(observations))

    def features(self, observations: Nest) -> Tensor:
        """Returns what the head reads."""
        return self.torso(self.encoder.encode(observations))

    def legal(self, observations: Nest) -> Tensor | None:
        """Returns which choices the observations allow, or None if they have no mask."""
        leaves, mask = self.spaces.observation.flatten(observations), self.spaces.mask
        return mask and ops.not_equal(ops.reshape(ops.cast(leaves[mask.index], "float32"), (-1, mask.size)), 0)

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

    def _decide(self, observations: Nest, noise: Tensor | None) -> tuple[list[Tensor], list[Tensor]]:
        samples = self.head.sample(self.features(observations), self.legal(observations), noise)
        return self.head.to_actions(samples), samples

    def _config(self) -> dict[str, Any]:
        """Returns the keywords of the constructor."""
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        return {"spaces": self.spaces.to_json(), **keras.saving.serialize_keras_object(self._config())}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        options = keras.saving.deserialize_keras_object(config)
        return cls(Spaces.from_json(options.pop("spaces")), **options)
