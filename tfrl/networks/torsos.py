"""Building torsos: the Keras models from encoded observations to features, as a blueprint or the defaults say."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import keras

from tfrl.backend.private import producer
from tfrl.core import InputError, Leaf, Nest, suggest
from tfrl.core.nests import leaves_of, pack, walk
from tfrl.networks.blueprint import Blueprint
from tfrl.networks.candidates import PerCandidate
from tfrl.networks.convolutional import NatureCNN, TinyCNN
from tfrl.networks.encoder import Encoder, input_dtype
from tfrl.networks.ids import IdEmbedding, Ids
from tfrl.networks.layers import activated, dense, normalized_dense

DEFAULT_WIDTHS = 64, 64
_JOINING_WIDTHS = 256, 256
_MOST_KEY_TORSOS = 12
"""Each adds about a second to the compilation of an update."""
Functional: TypeAlias = Any
"""A functional `keras.Model`, which has an `output_shape`. Keras does not export its class."""


class Style(NamedTuple):
    """The options of the layers that tfrl makes itself, from widths or by default.

    Attributes:
        layer_norm: Whether a layer normalisation comes before each activation.
        key_torsos: Whether each key of a Dict gets a torso of its own. None gives them to a few keys.
        batch_norm: Whether dense layers have batch normalisation, which takes the place of `layer_norm` in them.
    """

    activation: str
    layer_norm: bool = False
    key_torsos: bool | None = None
    batch_norm: bool = False

    def mlp(self, features: keras.KerasTensor, widths: Sequence[int]) -> keras.KerasTensor:
        for width in widths:
            if self.batch_norm:
                layers = [*normalized_dense(width), keras.layers.Activation(self.activation)]
            else:
                layers = activated(dense(width), self.activation, self.layer_norm)
            for layer in layers:
                features = layer(features)
        return features


class _Part(NamedTuple):
    """A part of the observation: its leaves and their encoded tensors, nested alike.

    Attributes:
        reads_ids: Whether a user's `Embedding` gets ids. With `embed_ids=False` it gets what any layer does.
    """

    space: Nest
    inputs: Nest
    style: Style
    reads_ids: bool

    def children(self) -> dict[Any, "_Part"]:
        """Returns the parts within this one that are not empty, by key or index."""
        keys = self.space if isinstance(self.space, dict) else range(len(self.space))
        parts = {key: self._replace(space=self.space[key], inputs=self.inputs[key]) for key in keys}
        return {key: part for key, part in parts.items() if leaves_of(part.inputs)}


class _Without(keras.layers.Layer):
    """Returns its first input. A functional model must be connected to the others too."""

    def call(self, inputs: list[Any]) -> Any:
        return inputs[0]


def build_torso(encoder: Encoder, network: Blueprint | None, style: Style) -> Functional:
    """Returns a new model from the encoder's outputs to flat features, or to a row of them for each candidate."""
    torso = _row_torso(encoder, network, style)
    if not any(encoder.is_listed):
        return torso
    pairs = zip(torso.inputs, encoder.is_listed, strict=True)
    inputs = [keras.Input((*[None] * is_listed, *each.shape[1:]), dtype=each.dtype) for each, is_listed in pairs]
    return features_model(inputs, PerCandidate(torso, list(encoder.is_listed))(inputs), "candidates")


def _row_torso(encoder: Encoder, network: Blueprint | None, style: Style) -> Functional:
    inputs, whole = _whole(encoder, style)
    widths = DEFAULT_WIDTHS if network is None else network.widths
    keys = len(whole.children()) if isinstance(whole.space, dict) else 0
    # What counts in a request is how its entries combine, so all layers see them all.
    suits_keys = keys <= _MOST_KEY_TORSOS and not (encoder.vocabularies or any(encoder.is_listed))
    splits_keys = keys > 1 and (suits_keys if style.key_torsos is None else style.key_torsos)
    # Layers follow the torsos of a Dict's keys, since otherwise no key could bear on another.
    if network is not None and network.parts is not None:
        features = style.mlp(_features(whole, network, DEFAULT_WIDTHS[:1]), DEFAULT_WIDTHS[1:])
    elif widths is not None and splits_keys:
        torsos = [_features(part, None, widths[:1]) for part in whole.children().values()]
        features = style.mlp(joined(torsos), widths[1:] or widths)
    else:
        features = _features(whole, network, DEFAULT_WIDTHS)
    return features_model(inputs, features, "torso")


def build_action_torso(encoder: Encoder, network: Blueprint | None, style: Style, action_width: int) -> Functional:
    """Returns a new torso whose last input is flat actions. They enter before widths, and after any other network."""
    inputs, features = input_features(encoder, network, style)
    action = keras.Input((action_width,))
    return features_model([*inputs, action], style.mlp(joined([features, action]), hidden_widths(network)))


def input_features(
    encoder: Encoder, network: Blueprint | None, style: Style
) -> tuple[list[keras.KerasTensor], keras.KerasTensor]:
    """Returns new inputs for the encoder's outputs, and the flat features that come before the `hidden_widths`."""
    inputs, whole = _whole(encoder, style)
    if network is None or network.widths is not None:
        return inputs, _side_by_side(whole)
    return inputs, _features(whole, network, _JOINING_WIDTHS[:1])


def hidden_widths(network: Blueprint | None) -> Sequence[int]:
    """Returns the network's own widths, or those of the layers that join something else to its features."""
    return DEFAULT_WIDTHS if network is None else _JOINING_WIDTHS if network.widths is None else network.widths


def _whole(encoder: Encoder, style: Style) -> tuple[list[keras.KerasTensor], _Part]:
    seen, shapes = encoder.seen, encoder.compute_output_shape()
    triples = zip(seen.leaves, shapes, encoder.is_listed, strict=True)
    inputs = [keras.Input(shape[1 + is_listed :], dtype=input_dtype(leaf)) for leaf, shape, is_listed in triples]
    return inputs, _Part(seen.structure, seen.unflatten(inputs), style, encoder.reads_ids)


def features_model(inputs: Nest, features: keras.KerasTensor, name: str | None = None) -> Functional:
    """Returns a functional model whose output is float32 under any dtype policy."""
    return functional_model(inputs, keras.layers.Activation("linear", dtype="float32")(features), name)


def functional_model(inputs: Nest, outputs: keras.KerasTensor, name: str | None = None) -> Functional:
    """Returns a functional model, after renaming any copy of a user's layer whose name clashes with one of ours."""
    names: dict[str, Any] = {}
    pending = [outputs]
    while pending:
        operation, sources = producer(pending.pop())
        while names.setdefault(operation.name, operation) is not operation:
            operation.name += "_"
        pending += sources
    return keras.Model(inputs, outputs, name=name)


def _features(part: _Part, network: Blueprint | None, default_widths: Sequence[int]) -> keras.KerasTensor:
    """Applies a blueprint to a part of the observation, and returns its flat features."""
    if network is not None and network.parts is not None:
        children = _children_named_by(part, network)
        kept = {key: blueprint for key in children if (blueprint := network.parts.get(key)) is not False}
        if not kept:
            raise InputError(f"{network.name} leaves out every key. Keep at least one.")
        features = joined([_features(children[key], blueprint, default_widths) for key, blueprint in kept.items()])
        unused = leaves_of({key: child.inputs for key, child in children.items() if key not in kept})
        return _Without()([features, *unused]) if unused else features
    leaves = leaves_of(part.space)
    if network is None:
        is_lone_image = len(leaves) == 1 and leaves[0].image_axes
        return part.style.mlp(_side_by_side(part), () if is_lone_image else default_widths)
    if network.widths is not None:
        return part.style.mlp(_side_by_side(part), network.widths)
    return _flat(_through_layer(part, network))


def _through_layer(part: _Part, network: Blueprint) -> keras.KerasTensor:
    """Applies a user's layer. Ids reach any `Embedding` of its own as they are, and other layers as embeddings."""
    leaves, inputs = dict(walk(part.space)), dict(walk(part.inputs))
    own = [path for path in network.id_paths(part.space) if not leaves[path].image_axes] if part.reads_ids else []
    if not all(isinstance(leaves[path], Ids) for path in own):
        raise InputError(
            f"{network.name} has an Embedding, but the policy's network has none for that input, so it would get "
            "one-hot or standardised numbers. Give both networks one, or leave it out: a Text and a large Discrete "
            "get an embedding anyway."
        )
    most_id = max((int(leaves[path].high.max()) for path in own if inputs[path].dtype == "int32"), default=0)
    if len(leaves) > 1 and not network.takes_nest:
        if own:
            raise InputError(
                f"{network.name} has an Embedding, but would get all of {part.space} side by side. Give it one entry, "
                'as in network={"user": Embedding(...)}, or use a functional model with an input for each.'
            )
        return network.apply_layer(_side_by_side(part))
    given = [inputs[path] if path in own else _embedded(leaf, inputs[path]) for path, leaf in leaves.items()]
    return network.apply_layer(pack(part.space, iter(given)) if network.takes_nest else given[0], most_id)


def _embedded(leaf: Leaf, tensor: keras.KerasTensor) -> keras.KerasTensor:
    return IdEmbedding(leaf)(tensor) if tensor.dtype == "int32" else tensor


def _children_named_by(part: _Part, network: Blueprint) -> dict[Any, _Part]:
    if isinstance(part.space, Leaf):
        raise InputError(f"{network.name} is a dict, but what it is for is {part.space}. Give widths or a layer.")
    children = part.children()
    for key in network.parts or ():
        if key not in children:
            advice = suggest(str(key), map(str, children))
            raise InputError(f"{network.name} has the key {key!r}, which is no input of the torso. {advice}")
    return children


def _side_by_side(part: _Part) -> keras.KerasTensor:
    """Returns a part's leaves as one vector, each image through a default CNN and each id through an embedding."""
    vectors = []
    for leaf, tensor in zip(leaves_of(part.space), leaves_of(part.inputs), strict=True):
        if leaf.image_axes:
            cnn = NatureCNN if min(tensor.shape[1:3]) >= NatureCNN.SMALLEST_SIDE else TinyCNN
            tensor = cnn(layer_norm=part.style.layer_norm)(tensor)
        vectors.append(_flat(_embedded(leaf, tensor)))
    return joined(vectors)


def joined(vectors: list[keras.KerasTensor]) -> keras.KerasTensor:
    return vectors[0] if len(vectors) == 1 else keras.layers.Concatenate()(vectors)


def _flat(features: keras.KerasTensor) -> keras.KerasTensor:
    return features if len(features.shape) == 2 else keras.layers.Flatten("channels_last")(features)
