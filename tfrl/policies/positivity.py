"""Maps from a raw value to a scale."""

import math
from collections.abc import Callable
from typing import NamedTuple

from keras import ops

from tfrl.backend import Tensor


class Positivity(NamedTuple):
    forward: Callable[[Tensor], Tensor]
    inverse: Callable[[float], float]
    signed: bool = False
    """Whether the scale keeps the raw value's sign. The root that it goes into then deals with that."""

    def scales(self, raw: Tensor, start: float, floor: Tensor) -> Tensor:
        """Returns scales that are `start` where `raw` is 0, and never nearer to 0 than `floor`."""
        shifted = raw + self.inverse(start)
        sizes = ops.maximum(self.forward(shifted), floor)
        return ops.where(shifted < 0, -sizes, sizes) if self.signed else sizes


def _softplus(raw: Tensor) -> Tensor:
    """Written out, since TFLite's own overflows."""
    return ops.maximum(raw, 0.0) + ops.log1p(ops.exp(-ops.abs(raw)))


POSITIVITIES = {
    "softplus": Positivity(_softplus, lambda scale: scale + math.log(-math.expm1(-scale))),
    "abs": Positivity(ops.abs, float),
    "relu": Positivity(ops.relu, float),
    "log": Positivity(ops.exp, math.log),
    "none": Positivity(ops.abs, float, signed=True),
}
