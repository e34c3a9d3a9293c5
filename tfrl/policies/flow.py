"""The policy that plans a chunk of actions by following a learned flow, and then plays it."""

import itertools
from collections.abc import Callable
from typing import Any, NoReturn

import keras
import numpy as np
from keras import ops

from tfrl import backend
from tfrl.backend import Tensor, modes
from tfrl.core import InputError, Leaf, Nest, Spaces, internal, suggest
from tfrl.networks.blueprint import Blueprint
from tfrl.networks.layers import in_float32, output_layer
from tfrl.networks.memory import State
from tfrl.networks.normalizers import Moments, Standardizer
from tfrl.networks.torsos import Functional, Style, features_model, hidden_widths, input_features
from tfrl.policies.action_head import ActionHead
from tfrl.policies.distributions import normal_quantiles
from tfrl.policies.heads import BernoulliHead, BoxHead, CategoricalHead, Head
from tfrl.policies.policy import Policy, fixed_pattern

OPTIONS = "chunk_size", "play_steps", "history_steps", "flow_steps", "relative_to"
_COUNTERS = 2
_LEAST_TIME_LEFT = 0.1


class _Columns(keras.layers.Layer):
    """Takes one leaf's columns from a planned action."""

    def __init__(self, start: int, stop: int) -> None:
        super().__init__(name=f"columns_{start}", dtype="float32")
        self.start, self.stop = start, stop

    def call(self, planned: Tensor) -> Tensor:
        return planned[:, self.start : self.stop]


class _PlannedBoxHead(BoxHead):
    def sample(self, features: Tensor, legal: Tensor | None, noise: Tensor | None) -> Tensor:
        return self.outputs(features)


@keras.saving.register_keras_serializable("tfrl")
class FlowPolicy(Policy):
    """Plans `chunk_size` actions at once, and plays `play_steps` of them before its networks run again.

    A planned action has a Box in the units of its head, and a score for each choice. The best choice that is legal
    when its turn comes is played.

    The state has the number of planned actions that are left, whether the episode has begun, the planned actions
    from the latest on, and the vectors of the earlier observations, newest first.

    Attributes:
        vectors: The indices of the observation's leaves that the history keeps: its Boxes of numbers, without images.
    """

    gives_log_probs = False

    def __init__(self, spaces: Spaces, **options: Any) -> None:
        """Beside those of `Policy`, the options are the settings that `OPTIONS` names."""
        edges = [0, *itertools.accumulate(leaf.width for leaf in spaces.action.leaves)]
        heads = list(map(_head, spaces.action.leaves, edges, edges[1:]))
        super().__init__(spaces, ActionHead(spaces.action, heads), **options)

    @internal
    def make_torso(self, network: Blueprint | None, style: Style) -> Functional:
        """Also makes what follows the torso. Only `flow` runs once for each of the `flow_steps`."""
        seen, options = self.encoder.seen, self.constructor_options()
        self.chunk_size, play_steps, self.history_steps, self.flow_steps, relative_to = (options[k] for k in OPTIONS)
        self.play_steps = play_steps or max(1, self.chunk_size // 2)
        if self.play_steps > self.chunk_size:
            raise InputError(
                f"play_steps is {play_steps}, but a chunk has only chunk_size={self.chunk_size}. Lower it."
            )
        self.action_width = sum(leaf.width for leaf in self.spaces.action.leaves)
        self._anchor = _anchor(self.spaces, relative_to)
        left_out = [key for key, part in ((network and network.parts) or {}).items() if part is False]
        self.vectors = tuple(
            self.spaces.observation.paths.index(path)
            for path, leaf in zip(seen.paths, seen.leaves, strict=True)
            if _is_vector(leaf) and not (path and path[0] in left_out)
        )
        self._vector_width = sum(self.spaces.observation.leaves[index].size for index in self.vectors)
        past_width = (self.history_steps - 1) * self._vector_width
        self.changes = Standardizer((past_width,)) if past_width else None
        self.chunks = Moments((self.noise_size,), "chunks")
        self.chunks.build((None, self.noise_size))

        torso, widths = features_model(*input_features(self.encoder, network, style), "torso"), hidden_widths(network)
        if not widths:
            raise InputError("network has no layers, but a flow needs at least one. Give widths such as (256, 256).")
        # Narrow layers cannot carry all the noise, which a velocity must cancel. They give the chunk itself.
        self._gives_chunks = 2 * self.noise_size > min(widths)
        self.conditioner = keras.layers.Dense(widths[0], use_bias=False)
        self.conditioner.build((None, torso.output_shape[-1] + past_width))
        inputs = keras.Input((widths[0],)), keras.Input((self.noise_size + 1,))
        hidden = keras.layers.Activation(style.activation)(inputs[0] + keras.layers.Dense(widths[0])(inputs[1]))
        for before, width in itertools.pairwise(widths):
            hidden = style.mlp(hidden, [width]) + hidden if width == before else style.mlp(hidden, [width])
        self.flow = keras.Model(inputs, output_layer(self.noise_size)(hidden), name="flow")
        return torso

    @property
    def noise_size(self) -> int:
        return self.chunk_size * self.action_width

    @property
    def state_size(self) -> int:
        return _COUNTERS + self.play_steps * self.action_width + (self.history_steps - 1) * self._vector_width

    @property
    def width(self) -> int:
        return self.action_width

    def distribution(self, observations: Nest, state: State = None) -> NoReturn:
        raise InputError("A flow has no distribution in closed form. Sample it with act(..., deterministic=False).")

    def features(self, observations: Nest, state: State = None) -> Tensor:
        """Returns the greedy action as it was planned, which is what the head reads."""
        return self._step(observations, state, None, list)[0]

    def conditions(self, observations: Nest, past: Tensor | None, rescale: Callable[[Any], Any] = list) -> Tensor:
        """Returns what the flow knows of the observations, and of the `vectors` of the steps before them."""
        features = modes.run(self, self.torso, rescale(self.encoder.encode(observations)))
        if self.changes is not None:
            features = ops.concatenate([features, self.changes(self._changes(observations, past))], -1)
        return self.conditioner(features)

    def velocity(self, conditions: Tensor, points: Tensor, times: Tensor) -> Tensor:
        """Returns where the flow carries these points, at times from 0 to 1 with the shape (rows, 1)."""
        outputs = modes.run(self, self.flow, (conditions, ops.concatenate([points, 2 * times - 1], -1)))
        return (outputs - points) / ops.maximum(1 - times, _LEAST_TIME_LEFT) if self._gives_chunks else outputs

    def to_points(self, observations: Nest, actions: Nest) -> Tensor:
        """Returns the points at which the flow should end, for the env's actions of shape (rows, chunk_size, ...)."""
        deviations = ops.sqrt(self.chunks.variance.value)
        return (self._offsets(observations, actions) - self.chunks.mean) / ops.where(deviations > 0, deviations, 1.0)

    @internal
    def add_statistics(self, observations: Nest, past: Tensor | None, actions: Nest) -> None:
        """Adds some steps to the statistics by which chunks and the history are standardised."""
        offsets = self._offsets(observations, actions)
        # A rare choice would lie far out once it was standardised, so choices stay as they are.
        is_box = [leaf.kind == "Box" for leaf in self.spaces.action.leaves for _ in range(leaf.width)]
        count, mean, variance = _moments(offsets)
        scaled = np.tile(is_box, self.chunk_size)
        self.chunks.update(count, ops.where(scaled, mean, 0.0), ops.where(scaled, variance, 1.0))
        if self.changes is not None:
            self.changes.update(*_moments(self._changes(observations, past)))

    @internal
    def plans(self, state: Any) -> Any:
        """Returns (rows, 1): whether a new chunk is due."""
        return state[:, :1] < 0.5

    @internal
    def decide(
        self,
        observations: Nest,
        state: Tensor | None,
        noise: Tensor | None,
        *,
        with_log_prob: bool = False,
        rescale: Callable[[Any], Any] = list,
    ) -> tuple[list[Tensor], ...]:
        planned, next_state = self._step(observations, state, noise, rescale)
        samples = self.head.sample(planned, self.legal(observations), None)
        return self.head.to_actions(samples), [next_state], samples

    @internal
    def fingerprint(self) -> list[Tensor]:
        shapes: list[Any] = self.encoder.compute_output_shape()
        with in_float32(self):
            features = self.torso([fixed_pattern(shape[1:]) for shape in shapes])
            conditions = self.conditioner(fixed_pattern(self.conditioner.kernel.shape[:1]))
            return [features, self._plan(conditions, fixed_pattern((self.noise_size,)))]

    @internal
    def weights_layout(self, weights: list[keras.Variable]) -> Any:
        return super().weights_layout(weights), self._anchor, self.vectors

    def _step(self, observations: Nest, state: Any, noise: Tensor | None, rescale: Any) -> tuple[Tensor, Tensor]:
        """Returns the planned action whose turn it is, and the next state."""
        space = self.spaces.observation
        observations = space.unflatten(
            map(ops.convert_to_tensor, map(_as_tensor, space.leaves, space.flatten(observations)))
        )
        if state is None:
            state = ops.zeros((ops.shape(space.flatten(observations)[0])[0], self.state_size))
        width, end = self.action_width, _COUNTERS + self.play_steps * self.action_width
        left, is_due, past, remembered = state[:, :1], self.plans(state), None, []
        if self.changes is not None:
            now = self._vector(observations)
            past = ops.where(state[:, 1:2] > 0.5, state[:, end:], _repeated(now, self.history_steps - 1))
            remembered = [now, past[:, : -self._vector_width]][: self.history_steps - 1]
        spans = (_COUNTERS + width, end), (_COUNTERS, _COUNTERS + width)
        kept = _joined([state[:, start:stop] for start, stop in spans if start < stop])

        def plan() -> Tensor:
            with in_float32(self):
                chunk = self._plan(self.conditions(observations, past, rescale), noise)[:, : end - _COUNTERS]
            return ops.where(is_due, chunk + self._origins(observations, self.play_steps), kept)

        # LiteRT for Microcontrollers has no room for a reduction in a second signature.
        fewest = backend.take(left, backend.argmax(ops.reshape(-left, (1, -1))), axis=0)[0, 0]
        queue = backend.either(fewest < 0.5, plan, kept)
        left = ops.where(is_due, self.play_steps - 1.0, left - 1)
        return queue[:, :width], _joined([left, ops.minimum(ops.maximum(left, 1.0), 1.0), queue, *remembered])

    def _plan(self, conditions: Tensor, noise: Tensor | None) -> Tensor:
        """Follows the flow by Euler's method, from the point that the noise stands for, or from the middle."""
        zeros = ops.minimum(ops.abs(conditions[:, :1]), 0.0)
        points = zeros + np.zeros(self.noise_size, "float32") if noise is None else normal_quantiles(noise)
        for step in range(self.flow_steps):
            points += self.velocity(conditions, points, zeros + step / self.flow_steps) / self.flow_steps
        return points * ops.sqrt(self.chunks.variance.value) + self.chunks.mean

    def _offsets(self, observations: Nest, actions: Nest) -> Tensor:
        """Returns chunks of the env's actions as flat planned ones, less their origins."""
        columns = []
        for head, part in zip(self.head.parts, self.spaces.action.flatten(actions), strict=True):
            encoded = head.encode(head.to_sample(ops.reshape(part, (-1, *head.leaf.shape))))
            columns.append(encoded if head.leaf.kind == "Box" else 2 * encoded - 1)
        return ops.reshape(_joined(columns), (-1, self.noise_size)) - self._origins(observations, self.chunk_size)

    def _origins(self, observations: Nest, steps: int) -> Tensor:
        """Returns what so many planned actions are offsets from: `relative_to` for its Box, and 0 for the rest."""
        if self._anchor is None:
            return 0.0
        seen, own = self._anchor
        head = self.head.parts[own]
        origin = head.to_sample(self.spaces.observation.flatten(observations)[seen])
        if head.leaf.size < self.action_width:
            origin = ops.pad(origin, [(0, 0), (head.outputs.start, self.action_width - head.outputs.stop)])
        return _repeated(origin, steps)

    def _vector(self, observations: Nest) -> Tensor:
        space = self.spaces.observation
        parts = [(space.flatten(observations)[index], space.leaves[index].size) for index in self.vectors]
        return _joined([ops.reshape(ops.cast(part, "float32"), (-1, size)) for part, size in parts])

    def _changes(self, observations: Nest, past: Tensor | None) -> Tensor:
        """Returns how the vectors have changed. Beside the vectors' own size, a network would hardly see that."""
        return _repeated(self._vector(observations), self.history_steps - 1) - past


def _head(leaf: Leaf, start: int, stop: int) -> Head:
    kind = _PlannedBoxHead if leaf.kind == "Box" else CategoricalHead if leaf.branches else BernoulliHead
    return kind(leaf, _Columns(start, stop), 0)


def _is_vector(leaf: Leaf) -> bool:
    return type(leaf) is Leaf and leaf.kind == "Box" and not leaf.image_axes and len(leaf.shape) < 3


def _anchor(spaces: Spaces, key: str | bool | None) -> tuple[int, int] | None:
    """Returns the index of the observation's leaf that `relative_to` names, and of the action's Box of its size."""
    if key is None:
        return None
    space, action = spaces.observation, spaces.action
    if (path := () if key is True else (key,)) not in space.paths:
        keys = [str(each[0]) for each in space.paths if len(each) == 1]
        advice = suggest(str(key), keys) if keys else "Give True for the whole observation, or make that a Dict."
        raise InputError(f"relative_to is {key!r}, which is no array in the observation {space}. {advice}")
    leaf = space.leaves[seen := space.paths.index(path)]
    alike = [
        index for index, each in enumerate(action.leaves) if each.kind == leaf.kind == "Box" and each.size == leaf.size
    ]
    alike = [index for index in alike if action.paths[index] == path] or alike
    if len(alike) != 1:
        raise InputError(
            f"relative_to is {key!r}, which is {leaf}, so the action needs one Box of {leaf.size} numbers in the same "
            f"units, but it is {action}. Name another entry, or give that Box of a Dict action the same key."
        )
    return seen, alike[0]


def _as_tensor(leaf: Leaf, part: Any) -> Any:
    return part if ops.is_tensor(part) else leaf.to_tensor(part, "The observation")


def _moments(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Measures from the first row, so that a column which never changes has a variance of exactly 0."""
    return float(rows.shape[0]), rows[0] + ops.mean(rows - rows[0], axis=0), ops.var(rows - rows[0], axis=0)


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else ops.concatenate(parts, -1)


def _repeated(rows: Tensor, times: int) -> Tensor:
    """Gathers in place of tiling, for which LiteRT for Microcontrollers has no op."""
    return rows if times == 1 else backend.take(rows, np.tile(np.arange(rows.shape[1], dtype="int32"), times), axis=1)
