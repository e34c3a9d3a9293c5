"""A torso or another layer as the user described it, from which each role builds a copy of its own."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Self

import keras

from tfrl.backend.private import all_layers, producer
from tfrl.core import InputError, Nest, whole_number
from tfrl.core.nests import walk
from tfrl.networks.serialization import config_of, custom_objects_of, uncompiled, unsavable

_LOOKUPS = "StringLookup", "IntegerLookup", "Hashing", "HashedCrossing", "TextVectorization"
_INSTEAD_OF_LOOKUPS = (
    "Make those entries of the observation Text spaces, or columns of words in a table. tfrl then looks them up, and "
    "gives your network their embeddings, or their row numbers if it has an Embedding of its own."
)


@keras.saving.register_keras_serializable("tfrl")
class Blueprint:
    """The description of a network: its widths, a Keras layer's config, or a blueprint for each key of a Dict.

    It holds no layer, so Keras does not count one among an agent's weights.

    Attributes:
        parts: For a dict, each key's blueprint, or False where that key is left out.
        takes_nest: Whether the layer is a functional model whose inputs are nested like the observation.
    """

    def __init__(self, network: Any, name: str = "network") -> None:
        self.name = name
        self.widths: tuple[int, ...] | None = None
        self.parts: dict[Any, Blueprint | Literal[False]] | None = None
        self._config: Any = None
        if isinstance(network, keras.utils.FeatureSpace):
            raise InputError(f"{name} is a FeatureSpace, which cannot be compiled or exported. {_INSTEAD_OF_LOOKUPS}")
        if isinstance(network, keras.Layer):
            self._config = config_of(network, name)
            self._weights = network.get_weights()
            self._inner = {key: each for key, each in vars(network).items() if isinstance(each, Blueprint)}
            self.custom_objects = custom_objects_of(network)
            self.takes_nest = _takes_nest(network)
            self._classes = {cls.__name__ for layer in all_layers(network) for cls in type(layer).__mro__}
            self._id_inputs = _id_inputs(network) if self.takes_nest else None
        elif isinstance(network, Mapping):
            self.parts = {
                key: part is not False and self.of(part, f"{name}[{key!r}]")
                for key, part in network.items()
                if part is not None
            }
        elif isinstance(network, Sequence | int) and not isinstance(network, str):
            widths = [network] if isinstance(network, int) else network
            self.widths = tuple(whole_number(f"A width in {name}", width) for width in widths)
        else:
            raise InputError(
                f"{name} is {network!r}, but must be a Keras layer or model, or widths such as (64, 64), "
                "or a dict of those for a Dict observation."
            )

    @classmethod
    def of(cls, network: Any, name: str) -> "Blueprint":
        """Checks a setting that is a network, or a blueprint already. Errors call it by this name."""
        blueprint = copy.copy(network) if isinstance(network, Blueprint) else cls(network, name)
        blueprint.name = name
        return blueprint

    @property
    def has_layer(self) -> bool:
        """Whether any of it is a Keras layer, as opposed to widths."""
        return bool(self._config) or any(part and part.has_layer for part in (self.parts or {}).values())

    def id_paths(self, structure: Nest) -> list[tuple[Any, ...]]:
        """Returns the paths of those leaves of a space that lead to an `Embedding`. It refuses a lookup layer."""
        if self.parts is not None:
            children = dict(enumerate(structure)) if isinstance(structure, tuple) else structure
            parts = {key: part for key, part in self.parts.items() if isinstance(children, dict) and key in children}
            return [(key, *path) for key, part in parts.items() if part for path in part.id_paths(children[key])]
        if not self._config:
            return []
        for lookup in self._classes.intersection(_LOOKUPS):
            raise InputError(f"{self.name} has a {lookup}, which cannot be compiled or exported. {_INSTEAD_OF_LOOKUPS}")
        paths = [path for path, _ in walk(structure)]
        if self._id_inputs is None or len(paths) != len(self._id_inputs):
            return paths * ("Embedding" in self._classes)
        return [path for path, is_id in zip(sorted(paths), self._id_inputs, strict=True) if is_id]

    def apply_layer(self, inputs: Nest, most_id: int = 0) -> keras.KerasTensor:
        """Calls a new copy of the layer on symbolic inputs. `most_id` must have a row in some `Embedding` of its."""
        outputs = []

        def build(layer: keras.Layer) -> None:
            outputs.extend(keras.tree.flatten(layer(inputs)))
            if len(outputs) != 1:
                raise TypeError(f"it returned {len(outputs)} tensors")
            sizes = [each.input_dim for each in all_layers(layer) if isinstance(each, keras.layers.Embedding)]
            if sizes and max(sizes) <= most_id:
                raise ValueError(f"its ids go up to {most_id}, so its Embedding needs input_dim={most_id + 1}")

        shapes = keras.tree.map_structure(lambda tensor: tensor.shape[1:], inputs)
        self.make(build, f"must map a batch of observations of shape {shapes} to one tensor of features")
        return outputs[0]

    def make(self, build: Callable[[Any], None], requirement: str) -> Any:
        """Returns a new copy of the layer that `build` has built. It gets the original's weights, if that had any."""
        try:  # Initialisers draw their seeds when they are made, so even an unbuilt layer is made again.
            layer = keras.saving.deserialize_keras_object(copy.deepcopy(self._config), self.custom_objects)
        except (TypeError, ValueError) as error:
            raise unsavable(self.name, error) from error
        vars(layer).update(self._inner)  # Such as ICM's network, whose weights its config would lose.
        has_weights = bool(layer.weights) and len(layer.weights) == len(self._weights)
        if has_weights:  # Building may add weights to these, as for a new layer on top of a trained one.
            layer.set_weights(self._weights)
        try:
            build(layer)
            if self._weights and not has_weights:
                layer.set_weights(self._weights)
        except Exception as error:
            raise InputError(f"{self.name} {requirement}, but it failed: {error}") from error
        for inner in all_layers(layer):
            if isinstance(inner, keras.layers.Normalization):
                inner.finalize_state()  # It computes with a copy of its weights.
        return layer

    def get_config(self) -> dict[str, Any]:
        if self.parts is not None:  # As pairs, since JSON would make strings of integer keys.
            return {"parts": keras.saving.serialize_keras_object([[key, part] for key, part in self.parts.items()])}
        return {"network": self._config or list(self.widths or ())}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        found = keras.saving.deserialize_keras_object(copy.deepcopy(config))  # Keras empties a functional model's.
        blueprint = cls(dict(found["parts"]) if "parts" in found else found["network"])
        if blueprint._config:  # Keras builds layers only after loading, so a new config would lack their shapes.
            blueprint._config, blueprint._weights = uncompiled(config["network"]), []  # A config holds no weights.
        return blueprint

    def __repr__(self) -> str:
        return self._config["class_name"] if self._config else repr(self.parts or self.widths)


def _id_inputs(model: Any) -> list[bool]:
    """Returns for each input of a functional model, in the order of sorted keys, whether it reaches an `Embedding`."""
    reached, pending = set(), [(output, False) for output in model.outputs]
    while pending:
        tensor, is_id = pending.pop()
        if (id(tensor), is_id) not in reached:
            reached.add((id(tensor), is_id))
            operation, sources = producer(tensor)
            layers = all_layers(operation) if isinstance(operation, keras.Layer) else []
            is_id = is_id or any(isinstance(layer, keras.layers.Embedding) for layer in layers)
            pending += [(source, is_id) for source in sources]
    return [(id(tensor), True) in reached for tensor in model.inputs]


def _takes_nest(layer: keras.Layer) -> bool:
    inputs = getattr(layer, "inputs", None) if isinstance(layer, keras.Model) else None
    return len(inputs or ()) > 1 or (isinstance(layer, keras.Function) and isinstance(layer.input, dict))
