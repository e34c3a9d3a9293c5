"""Square roots L of a covariance L Lᵀ. Each has a batch axis first, of size 1 where all observations share it."""

import dataclasses
from typing import Any, Protocol

import numpy as np
from keras import ops

from tfrl.backend import Tensor, linalg, tfd


class Root(Protocol):
    def dense(self) -> Tensor:
        """Returns L: a vector for a diagonal one, and otherwise a matrix."""

    def times(self, vectors: Tensor) -> Tensor:
        """Returns L z."""

    def scaled(self, factors: Tensor) -> "Root":
        """Returns L with each row multiplied by a positive factor."""

    def log_determinant(self) -> Tensor:
        """Returns log |det L|, with ops that TFLite has built in."""

    def normal(self, mean: Tensor) -> Any:
        """Returns the TFP distribution."""


@dataclasses.dataclass(frozen=True)
class Diagonal:
    """Deviations. Their signs do not matter."""

    deviations: Tensor

    def dense(self) -> Tensor:
        return ops.abs(self.deviations)

    def times(self, vectors: Tensor) -> Tensor:
        return self.dense() * vectors

    def scaled(self, factors: Tensor) -> Root:
        return Diagonal(factors * self.deviations)

    def log_determinant(self) -> Tensor:
        return _log_product(self.deviations)

    def normal(self, mean: Tensor) -> Any:
        return tfd.MultivariateNormalDiag(mean, self.dense())


@dataclasses.dataclass(frozen=True)
class Triangular:
    """A lower triangular matrix."""

    matrix: Tensor

    def dense(self) -> Tensor:
        return self.matrix

    def times(self, vectors: Tensor) -> Tensor:
        return _times(self.matrix, vectors)

    def scaled(self, factors: Tensor) -> Root:
        return Triangular(ops.expand_dims(factors, -1) * self.matrix)

    def log_determinant(self) -> Tensor:
        return _log_product(ops.sum(self.matrix * np.eye(self.matrix.shape[-1], dtype="float32"), axis=-1))

    def normal(self, mean: Tensor) -> Any:
        return tfd.MultivariateNormalTriL(mean, self.matrix)


@dataclasses.dataclass(frozen=True)
class Rotated:
    """diag(rows) × rotation × diag(columns), kept apart so that the density needs no factorisation."""

    rows: Tensor
    rotation: Tensor
    columns: Tensor

    def dense(self) -> Tensor:
        return ops.expand_dims(self.rows, -1) * self.rotation * ops.expand_dims(self.columns, -2)

    def times(self, vectors: Tensor) -> Tensor:
        return _times(self.rotation, self.columns * vectors) * self.rows

    def scaled(self, factors: Tensor) -> Root:
        return Rotated(factors * self.rows, self.rotation, self.columns)

    def log_determinant(self) -> Tensor:
        return _log_product(self.rows) + _log_product(self.columns)

    def normal(self, mean: Tensor) -> Any:
        factors = [
            linalg.LinearOperatorDiag(self.rows),
            _Rotation(self.rotation),
            linalg.LinearOperatorDiag(self.columns),
        ]
        return tfd.MultivariateNormalLinearOperator(mean, linalg.LinearOperatorComposition(factors))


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
