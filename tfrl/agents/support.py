"""Keeping returns within a fixed support of atoms, by moving the unit of the rewards."""

import keras
import numpy as np
from keras import ops

from tfrl.backend import Tensor
from tfrl.backend.batch import Batch
from tfrl.networks.normalizers import mean_of_nonzero

_LEAST_LEAK = 1e-3
_MOST_FALL = 5.0
"""The logits of new atoms fall by 1 an atom, but not so far that they would be slow to come back."""


def return_size(batch: Batch, gamma: float) -> Tensor:
    """The support must hold each reward, and the return if the mean reward went on until a termination.

    Random play pays penalties that a good policy avoids, so only the smaller rewards count as going on.
    """
    peaks = batch.reward_peaks
    steady = ops.mean(batch.rewards) / ops.maximum(1 - ops.mean(batch.discounts), _LEAST_LEAK)
    usual = mean_of_nonzero(ops.where(peaks <= 1.001 * mean_of_nonzero(peaks), peaks, 0.0))
    return ops.maximum(ops.max(peaks), ops.minimum(ops.abs(steady), usual / max(1 - gamma, _LEAST_LEAK)))


def move_atoms(variables: list[keras.Variable], atoms: int, factor: Tensor) -> None:
    """Gives each atom the logit of the return that it now stands for. One beyond the old support gets no mass."""
    last = atoms - 1
    places = (np.arange(atoms, dtype="float32") - last / 2) / factor + last / 2
    inside = ops.clip(places, 0, last)
    shares = ops.maximum(1 - ops.abs(inside - np.arange(atoms, dtype="float32")[:, None]), 0)
    for variable in variables:
        moved = ops.matmul(ops.reshape(variable, (-1, atoms)), shares)
        if len(variable.shape) == 1:
            moved -= ops.minimum(ops.abs(places - inside), _MOST_FALL)
        variable.assign(ops.reshape(moved, variable.shape))
