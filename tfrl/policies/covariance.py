"""Square roots L of a covariance L Lᵀ, and the ways to make one from unconstrained numbers.

Each root has a batch axis first, of size 1 where all observations share it. A parameterisation makes a full root from n
scales and n(n−1)/2 free numbers, and gives σ² I for equal scales σ and free numbers of 0. Whatever acting needs is
written in ops that TFLite has built in.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from keras import ops

from tfrl.backend import Tensor, linalg, tfd

# Many angles near 0 or π would make a spherical row's last entry underflow. This is too small to change its length.
_SMALLEST_DIAGONAL = 1e-4
# With equal scales any rotation gives σ² I. From no rotation at all, no gradient would lead to a correlation.
_FIRST_ANGLE = math.pi / 8


class Diagonal(NamedTuple):
    """A root that is a vector of deviations, whose signs do not matter. The other roots have the same methods."""

    deviations: Tensor

    def dense(self) -> Tensor:
        """Returns L: here a vector, and for the other roots a matrix."""
        return ops.abs(self.deviations)

    def times(self, vectors: Tensor) -> Tensor:
        """Returns L z for each vector z."""
        return self.dense() * vectors

    def scaled(self, factors: Tensor) -> "Root":
        """Returns L with each row multiplied by a positive factor."""
        return Diagonal(factors * self.deviations)

    def log_determinant(self) -> Tensor:
        return _log_product(self.deviations)

    def normal(self, mean: Tensor) -> Any:
        """Returns the TFP distribution with this mean and the covariance L Lᵀ."""
        return tfd.MultivariateNormalDiag(mean, self.dense())


class Triangular(NamedTuple):
    """A root that is a lower triangular matrix."""

    matrix: Tensor

    def dense(self) -> Tensor:
        return self.matrix

    def times(self, vectors: Tensor) -> Tensor:
        return _times(self.matrix, vectors)

    def scaled(self, factors: Tensor) -> "Root":
        return Triangular(ops.expand_dims(factors, -1) * self.matrix)

    def log_determinant(self) -> Tensor:
        return _log_product(ops.sum(self.matrix * np.eye(self.matrix.shape[-1], dtype="float32"), axis=-1))

    def normal(self, mean: Tensor) -> Any:
        return tfd.MultivariateNormalTriL(mean, self.matrix)


class Rotated(NamedTuple):
    """The root diag(rows) × rotation × diag(columns), kept apart so that the density needs no factorisation."""

    rows: Tensor
    rotation: Tensor
    columns: Tensor

    def dense(self) -> Tensor:
        return ops.expand_dims(self.rows, -1) * self.rotation * ops.expand_dims(self.columns, -2)

    def times(self, vectors: Tensor) -> Tensor:
        return _times(self.rotation, self.columns * vectors) * self.rows

    def scaled(self, factors: Tensor) -> "Root":
        return self._replace(rows=factors * self.rows)

    def log_determinant(self) -> Tensor:
        return _log_product(self.rows) + _log_product(self.columns)

    def normal(self, mean: Tensor) -> Any:
        rows, columns = linalg.LinearOperatorDiag(self.rows), linalg.LinearOperatorDiag(self.columns)
        root = linalg.LinearOperatorComposition([rows, _Rotation(self.rotation), columns])
        return tfd.MultivariateNormalLinearOperator(mean, root)


Root: TypeAlias = Diagonal | Triangular | Rotated


class _Rotation(linalg.LinearOperatorFullMatrix):
    """A matrix whose inverse is its transpose."""

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self._matmul(rhs, adjoint=not adjoint, adjoint_arg=adjoint_arg)

    def _log_abs_determinant(self) -> Tensor:
        return ops.zeros_like(self.to_dense()[..., 0, 0])


def with_positive_diagonal(triangle: Tensor) -> Tensor:
    """Flips each column whose diagonal entry is negative, which leaves L Lᵀ as it is."""
    diagonal = ops.sum(triangle * np.eye(triangle.shape[-1], dtype="float32"), axis=-2, keepdims=True)
    return triangle * ops.where(diagonal < 0, -1.0, 1.0)


def _log_product(vectors: Tensor) -> Tensor:
    return ops.sum(ops.log(ops.abs(vectors)), axis=-1)


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    return ops.sum(matrices * ops.expand_dims(vectors, -2), axis=-1)


def cholesky(scales: Tensor, entries: Tensor) -> Root:
    """Returns the root whose diagonal is the scales, and whose entries below that are the free numbers."""
    diagonal = ops.expand_dims(scales, -1) * np.eye(scales.shape[-1], dtype="float32")
    return Triangular(with_positive_diagonal(diagonal + _below_diagonal(entries)))


def spherical(scales: Tensor, raw_angles: Tensor) -> Root:
    """Returns the root whose row i is a scale times a unit vector of i − 1 angles (Pinheiro and Bates 1996)."""
    size = scales.shape[-1]
    # Each tilt is π/2 − angle, so that the zeros on and above the diagonal leave the products alone.
    tilts = _below_diagonal(ops.tanh(raw_angles / 2) * (0.999 * math.pi / 2))
    # The product of the sines of all earlier angles in the row. TFLite has no cumprod.
    earlier = np.triu(np.ones((size, size), "float32"), 1)
    remaining = ops.exp(ops.matmul(ops.log(ops.cos(tilts)), earlier))
    units = ops.sin(tilts) * remaining + ops.maximum(remaining, _SMALLEST_DIAGONAL) * np.eye(size, dtype="float32")
    return Triangular(with_positive_diagonal(ops.expand_dims(scales, -1) * units))


def givens(scales: Tensor, raw_angles: Tensor) -> Root:
    """Returns the root that scales the axes, and then rotates each pair of them by an angle of its own.

    Disjoint pairs turn at once, in the rounds of a tournament: about n matrix products instead of n²/2.
    """
    size = scales.shape[-1]
    pairs = size // 2
    angles = ops.reshape(raw_angles + _FIRST_ANGLE, (-1, raw_angles.shape[-1] // pairs, pairs))
    by_seat = ops.expand_dims(ops.pad(ops.concatenate([angles, -angles], -1), [(0, 0), (0, 0), (0, size % 2)]), -1)
    moves, swaps_and_moves = _tournament(size)
    rounds = ops.cos(by_seat) * moves + ops.sin(by_seat) * swaps_and_moves
    rotation = functools.reduce(ops.matmul, ops.unstack(rounds, axis=1))
    return Rotated(np.ones((1, size), "float32"), rotation, scales)


PARAMETERIZATIONS = {"cholesky": cholesky, "spherical": spherical, "givens": givens}


def _below_diagonal(entries: Tensor) -> Tensor:
    """Fills a matrix below its diagonal, in the order of TFP's `fill_triangular`, which not every backend has."""
    size = math.isqrt(2 * entries.shape[-1])
    square = ops.reshape(ops.concatenate([entries[:, size:], ops.flip(entries, -1)], -1), (-1, size, size))
    return ops.pad(square * np.tri(size, dtype="float32"), [(0, 0), (1, 0), (0, 1)])


def _tournament(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Seat i plays seat i + n/2, and an odd last seat rests. Then all move on round the table, but one if n is even.

    Returns that move as a permutation matrix, and the same after each seat has swapped with its opponent.
    """
    pairs = size // 2
    near, far, resting = [*range(pairs)], [*range(pairs, 2 * pairs)], [*range(2 * pairs, size)]
    table = [*near[0 if resting else 1 :], *resting, *far[::-1]]
    seats = np.arange(size)
    seats[table] = np.roll(table, 1)
    moves = np.eye(size, dtype="float32")[seats]
    return moves, moves[far + near + resting]


class Positivity(NamedTuple):
    """A map from a raw value to a scale, with its inverse."""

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
    """Computes log(1 + exp(x)) without the overflow of TFLite's own softplus."""
    return ops.maximum(raw, 0.0) + ops.log1p(ops.exp(-ops.abs(raw)))


POSITIVITIES = {
    "softplus": Positivity(_softplus, lambda scale: scale + math.log(-math.expm1(-scale))),
    "abs": Positivity(ops.abs, float),
    "relu": Positivity(ops.relu, float),
    "log": Positivity(ops.exp, math.log),
    "none": Positivity(ops.abs, float, signed=True),
}
