"""What an export computes, as functions from a signature's inputs to its outputs."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from tfrl.backend import Tensor
from tfrl.core.leaf import LARGEST_VALUE
from tfrl.networks.encoder import arranged
from tfrl.policies import FlatPolicy, Policy
from tfrl.runtime.description import Description, Range, Scaling
from tfrl.runtime.saturation import MARGIN

Act = Callable[..., list[Tensor]]
_SAME = Scaling(np.ones((), "float32"), np.zeros((), "float32"))
_BARRIER = 1e4
"""A clip that nothing reaches. It keeps the converter from folding both ways into each other."""


class Equalized:
    """A policy laid out for 8 bits, with each feature of a Box spread over ±1, by its range in some real inputs.

    One scale serves a whole int8 tensor, so a feature of size 0.01 would vanish beside one of 1,000. The converter
    folds the way back from ±1 into the first layer's weights.

    Attributes:
        scalings: For each float tensor of `integer`, how it stands for the env's own numbers.
        ranges: For each Box but images, the values that the inputs covered and a margin, in the env's own numbers.
    """

    def __init__(self, policy: Policy, calibration: list[np.ndarray]) -> None:
        self._policy, self._seen = policy, policy.encoder.seen
        self.ranges: dict[str, Range] = {}
        space, description = policy.spaces.observation, Description.of(policy)
        names = dict(zip(space.paths, description.observation_names, strict=True))
        self.scalings = {
            name: _SAME for name, leaf in zip(names.values(), space.leaves, strict=True) if not leaf.branches
        }
        self._spreads: list[Scaling | None] = []
        self._limits: dict[str, float] = {}
        parts = self._seen.flatten(FlatPolicy(policy).split(calibration)[0])
        for path, leaf, part, (scale, offset, limit) in zip(
            self._seen.paths, self._seen.leaves, parts, policy.encoder.affine_maps(), strict=True
        ):
            spread = None
            if leaf.kind == "Box" and not leaf.image_axes:
                spread = _spread(np.clip(part * scale + offset, -limit, limit))
                self.ranges[names[path]], limit = _range(spread, scale, offset, limit), 1
            if not leaf.branches:
                self.scalings[names[path]] = chained(spread or _SAME, Scaling(1 / scale, -offset / scale))
                self._limits[names[path]] = limit
            self._spreads.append(spread)
        for name, head in zip(description.action_names, policy.head.parts, strict=True):
            if head.leaf.kind == "Box":
                self.scalings[name] = Scaling(*(each.reshape(head.leaf.shape) for each in head.units()))
        self.scalings |= dict.fromkeys(["state", "next_state"] if policy.state_size else [], _SAME)

    def mixed(self, *inputs: Tensor, with_log_prob: bool = False) -> list[Tensor]:
        """`FlatPolicy.actions`, but for rounding."""

        def there_and_back(part: Tensor, spread: Scaling) -> Tensor:
            return spread.to_reals(ops.clip((part - spread.offset) / spread.scale, -_BARRIER, _BARRIER))

        def rescale(encoded: list[Tensor]) -> list[Tensor]:
            parts = zip(encoded, self._spreads, strict=True)
            return [there_and_back(part, spread) if spread else part for part, spread in parts]

        return bounded_actions(self._policy, *inputs, rescale=rescale, with_log_prob=with_log_prob)

    def integer(self, *inputs: Tensor) -> list[Tensor]:
        """The greedy policy without its `scalings`. All but choices are floats, for the converter to make int8."""
        policy = self._policy
        observations, state, _ = FlatPolicy(policy).split(inputs)
        parts = zip(map(arranged, self._seen.leaves, self._seen.flatten(observations)), self._spreads, strict=True)
        encoded = [spread.to_reals(part) if spread else part for part, spread in parts]
        mask = policy.spaces.mask
        legal = mask and ops.reshape(inputs[mask.index], (-1, mask.size)) > 0  # int8 has no "not equal".
        samples, next_states = _bounded_samples(policy, encoded, legal, state, None, False)
        actions = [
            head.shaped(sample) if head.leaf.kind == "Box" else head.to_action(sample)
            for head, sample in zip(policy.head.parts, samples, strict=True)
        ]
        return [*actions, *next_states]

    def for_integer(self, name: str, array: np.ndarray) -> np.ndarray:
        """Returns a batch of one of the policy's inputs as `integer` takes it."""
        if name not in self.scalings:
            return array
        (scale, offset), limit = self.scalings[name], self._limits.get(name, np.inf)
        return np.clip((array - offset) / scale, -limit, limit).astype("float32")


def guarded(policy: Policy, act: Act) -> Act:
    """Puts a usual value in place of each input that is NaN, infinite or so large that it would soon become so.

    tfrl's runtime refuses those, but a graph cannot, and one of them would stay in the state for good.
    """
    readings = _usual_readings(policy)

    def run(*inputs: Tensor, **options: Any) -> list[Tensor]:
        observations, state, noise = FlatPolicy(policy).split(inputs)
        leaves = zip(policy.spaces.observation.flatten(observations), readings, strict=True)
        usable = [leaf if usual is None else _usable(leaf, usual) for leaf, usual in leaves]
        if state is not None:
            usable.append(_usable(state, np.zeros(1, "float32")))
        if noise is not None:
            usable.append(ops.where(ops.abs(noise - 0.5) <= 0.5, noise, 0.5))
        return act(*usable, **options)

    return run


def _usual_readings(policy: Policy) -> list[np.ndarray | None]:
    """Returns for each leaf of floats the normaliser's mean, or else the middle of its bounds. A mask's is 0."""
    encoder, readings = policy.encoder, list[np.ndarray | None]()
    maps = dict(zip(encoder.seen.paths, encoder.affine_maps(), strict=True))
    for path, leaf in zip(encoder.space.paths, encoder.space.leaves, strict=True):
        low, high = (np.where(leaf.bounded, bound, 0).astype("float64") for bound in (leaf.low, leaf.high))
        scale, offset, limit = maps.get(path, (1, 0, 0))
        usual = np.clip((low + high) / 2 if limit == np.inf else -offset / scale, leaf.low, leaf.high).ravel()
        usual = usual[:1] if (usual == usual[0]).all() else usual
        readings.append(usual.astype("float32") if leaf.tensor_dtype == "float32" else None)
    return readings


def _usable(rows: Tensor, usual: np.ndarray) -> Tensor:
    """Works on flat rows, since some runtimes compare tensors of at most four dimensions."""
    if len(rows.shape) == 2:
        return ops.where(ops.abs(rows) < LARGEST_VALUE, rows, usual[None])
    return ops.reshape(_usable(ops.reshape(rows, (-1, math.prod(rows.shape[1:]))), usual), (-1, *rows.shape[1:]))


def bounded_actions(
    policy: Policy, *inputs: Tensor, rescale: Callable[[list[Tensor]], list[Tensor]] = list, with_log_prob: bool = False
) -> list[Tensor]:
    """`FlatPolicy.actions`, but for rounding."""
    observations, state, noise = FlatPolicy(policy).split(inputs)
    encoded = rescale(policy.encoder.encode(observations))
    samples, others = _bounded_samples(policy, encoded, policy.legal(observations), state, noise, with_log_prob)
    return [*policy.head.to_actions(samples), *others]


def _bounded_samples(policy: Policy, encoded: list[Tensor], *arguments: Any) -> tuple[list[Tensor], list[Tensor]]:
    """Clips before the action is scaled. A mean far beyond its bound would use up an int8's range for nothing, and
    the converter would fold the action's scale into the last weights, where float16 may not hold it."""
    samples, others = policy.sample_encoded(encoded, *arguments)
    for index, head in enumerate(policy.head.parts):
        if head.leaf.kind == "Box":
            limits = np.where(head.leaf.bounded.ravel(), 1, LARGEST_VALUE).astype("float32")
            limit = 1.0 if head.leaf.bounded.all() else limits  # One number fuses with the layer.
            samples[index] = ops.maximum(ops.minimum(samples[index], limit), -limit)
    return samples, others


def chained(first: Scaling, second: Scaling) -> Scaling:
    return Scaling(*(np.array(each, "float32") for each in (first.scale * second.scale, second.to_reals(first.offset))))


def _spread(rows: np.ndarray) -> Scaling:
    low, high = rows.min(axis=0), rows.max(axis=0)
    return chained(Scaling(np.where(low < high, (high - low) / 2, 1), (high + low) / 2), _SAME)


def _range(spread: Scaling, scale: np.ndarray, offset: np.ndarray, limit: float) -> Range:
    """The agent's normaliser clips at `limit` too, so a range that reaches that has no end on that side."""
    ends = {sign: spread.to_reals(np.array(sign * (1 + 2 * MARGIN))) for sign in (-1, 1)}
    return Range(
        *(np.where(sign * end < limit, (end - offset) / scale, sign * LARGEST_VALUE) for sign, end in ends.items())
    )
