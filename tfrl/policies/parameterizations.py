"""Ways to make a full covariance's root from n scales and n(n−1)/2 free numbers, with ops that TFLite has built in.

With equal scales σ and free numbers of 0, each gives the covariance σ² I.
"""

import functools
import math
from collections.abc import Callable

import numpy as np
from keras import ops

from tfrl.backend import Tensor
from tfrl.policies.roots import Root, Rotated, Triangular, with_positive_diagonal

# Many angles near 0 or π would make a row's last entry underflow. This is too small to change the row's length.
_SMALLEST_DIAGONAL = 1e-4
# With equal scales any rotation gives σ² I. From no rotation at all, no gradient would lead to a correlation.
_FIRST_ANGLE = math.pi / 8


def cholesky(scales: Tensor, entries: Tensor) -> Root:
    """The scales are L's diagonal, and the free numbers its entries below that."""
    diagonal = ops.expand_dims(scales, -1) * np.eye(scales.shape[-1], dtype="float32")
    return Triangular(with_positive_diagonal(diagonal + _below_diagonal(entries)))


def spherical(scales: Tensor, raw_angles: Tensor) -> Root:
    """Row i is a scale times a unit vector, given by i − 1 angles in (0, π) (Pinheiro and Bates 1996)."""
    size = scales.shape[-1]
    # Each tilt is π/2 − angle, so that the zeros on and above the diagonal leave the products alone.
    tilts = _below_diagonal(ops.tanh(raw_angles / 2) * (0.999 * math.pi / 2))
    # The product of the sines of all earlier angles in the row. TFLite has no cumprod.
    earlier = np.triu(np.ones((size, size), "float32"), 1)
    remaining = ops.exp(ops.matmul(ops.log(ops.cos(tilts)), earlier))
    units = ops.sin(tilts) * remaining + ops.maximum(remaining, _SMALLEST_DIAGONAL) * np.eye(size, dtype="float32")
    return Triangular(with_positive_diagonal(ops.expand_dims(scales, -1) * units))


def givens(scales: Tensor, raw_angles: Tensor) -> Root:
    """The scales are the eigenvalues' roots, and each pair of axes is rotated by an angle of its own.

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


PARAMETERIZATIONS: dict[str, Callable[[Tensor, Tensor], Root]] = {
    "cholesky": cholesky,
    "spherical": spherical,
    "givens": givens,
}


def _below_diagonal(entries: Tensor) -> Tensor:
    """In the order of TFP's `fill_triangular`, which not every backend has."""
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
