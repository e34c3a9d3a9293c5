"""The regressors of an estimate, in NumPy: a small network, three kinds of features, and the inputs of all those."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, spatial, special

from tfrl.core import Leaf

_MOST_ONE_HOT = 64
_LARGEST_INPUT = 6.0
_UNITS, _BATCH_SIZE, _LEARNING_RATE = 32, 256, 0.02
_SPARSITY = 0.03
_ROUNDS, _UPDATES, _PATIENCE = 16, 25, 3
_MOST_CELLS, _MOST_WAVES, _MOST_LINEAR = 600, 300, 64
_FREQUENCIES = 0.5, 3.0
_RIDGE, _NO_RIDGE = 0.3, 1e-10
_OFFSET_SCALE = 5.0
_NEIGHBORS, _NEWTON_STEPS, _SLACK, _JITTER = 12, 4, 0.02, 1e-4


class Network:
    """One hidden layer, trained by Adam until its loss on the last fifth of the rows stops falling.

    A group lasso shrinks all the weights of an input together, so that a few inputs that matter stand out among many.

    Args:
        inputs: Standardised rows.
        targets: One column for each output.
        logistic: Whether the targets are probabilities. Otherwise the loss is the squared error.
    """

    def __init__(self, inputs: np.ndarray, targets: np.ndarray, random: np.random.Generator, *, logistic: bool) -> None:
        width, outputs = inputs.shape[1], targets.shape[1]
        self._logistic, targets = logistic, targets.astype("float32")
        edges = np.cumsum([width * _UNITS, _UNITS, _UNITS * outputs, outputs])
        flat = np.zeros(edges[-1], "float32")  # The layers are views of it, so that Adam is one step for all.
        first, self._bias, second, self._offset = np.split(flat, edges[:-1])
        self.kernel, self._readout = first.reshape(width, _UNITS), second.reshape(_UNITS, outputs)
        self.kernel[:] = random.normal(0, 0.5 / width**0.5, self.kernel.shape)
        self._offset[:] = special.logit(targets.mean(axis=0).clip(1e-4, 1 - 1e-4)) if logistic else 0

        split = len(inputs) * 4 // 5
        held_out = inputs[split:][-4096:], targets[split:][-4096:]
        best, least, waited = flat.copy(), self._loss(*held_out), 0
        mean, square = np.zeros_like(flat), np.zeros_like(flat)
        for update in range(1, _ROUNDS * _UPDATES + 1):
            rows = random.integers(max(split, 1), size=_BATCH_SIZE)
            gradient = self._gradient(inputs[rows], targets[rows])
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            rate = _LEARNING_RATE * (1 - update / (_ROUNDS * _UPDATES + 1))
            flat -= rate * (1 - 0.99**update) ** 0.5 / (1 - 0.9**update) * mean / (np.sqrt(square) + 1e-8)
            lengths = np.linalg.norm(self.kernel, axis=1, keepdims=True)
            self.kernel *= np.maximum(1 - _SPARSITY * rate * _UNITS / (lengths + 1e-12), 0.5)
            if update % _UPDATES == 0:
                loss, waited = self._loss(*held_out), waited + 1
                if loss < least:
                    best, least, waited = flat.copy(), loss, 0
                if waited == _PATIENCE:
                    break
        flat[:] = best

    def hidden(self, inputs: np.ndarray) -> np.ndarray:
        return np.maximum(inputs @ self.kernel + self._bias, 0)

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        return self._output(self.hidden(inputs))

    def _output(self, hidden: np.ndarray) -> np.ndarray:
        output = hidden @ self._readout + self._offset
        return special.expit(output) if self._logistic else output

    def _loss(self, inputs: np.ndarray, targets: np.ndarray) -> float:
        return float(np.square(self.predict(inputs) - targets).mean())

    def _gradient(self, inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        hidden = self.hidden(inputs)
        errors = (self._output(hidden) - targets) / len(inputs)
        inner = (errors @ self._readout.T) * (hidden > 0)
        parts = inputs.T @ inner, inner.sum(axis=0), hidden.T @ errors, errors.sum(axis=0)
        return np.concatenate([part.ravel() for part in parts])


class Basis(NamedTuple):
    """Features in which values are linear.

    Attributes:
        features: A function from inputs to a dense or sparse matrix.
        unit: The coefficients of the function that is 1 everywhere.
        penalties: The ridge penalty of each feature. Without any, the features belong one each to the training rows.
    """

    features: Callable[[np.ndarray], Any]
    unit: np.ndarray
    penalties: np.ndarray | None


def table_basis(inputs: np.ndarray, sample_size: float, random: np.random.Generator) -> Basis | None:
    """Returns one feature for each distinct input, which is exact, or None if there are too many."""
    probe = random.normal(size=inputs.shape[1])

    def keys(rows: np.ndarray) -> np.ndarray:
        return (rows.round(3) * probe).sum(axis=1)

    if len(cells := np.unique(keys(inputs))) > min(_MOST_CELLS, sample_size / 5):
        return None
    return Basis(lambda rows: 1.0 * (keys(rows)[:, None] == cells), np.ones(len(cells)), np.full(len(cells), _NO_RIDGE))


def learned_basis(
    inputs: np.ndarray, targets: np.ndarray, offsets: int, sample_size: float, random: np.random.Generator
) -> Basis:
    """Returns a network's hidden units, its chief inputs, and random waves along the directions that it has learned.

    The last `offsets` inputs say how far a Box action is from the actor's. They also enter as a quadratic without a
    penalty, so that a log which is always off by the same amount explains nothing at an offset of 0.
    """
    network, sample = Network(inputs, targets, random, logistic=False), inputs[:: len(inputs) // 2000 + 1]
    count = int(min(_MOST_WAVES, 8 + sample_size / 20))
    directions = network.kernel @ random.normal(size=(_UNITS, count)).astype("float32")
    directions *= np.geomspace(*_FREQUENCIES, count) / ((sample @ directions).std(axis=0) + 1e-6)
    phases = random.uniform(0, 2 * np.pi, count).astype("float32")
    chief = np.argsort(-np.linalg.norm(network.kernel, axis=1))[: int(min(_MOST_LINEAR, 1 + sample_size / 20))]
    spread = math.sqrt(network.hidden(sample).var(axis=0).sum()) + 1e-3

    def features(rows: np.ndarray) -> np.ndarray:
        away = _OFFSET_SCALE * rows[:, rows.shape[1] - offsets :]
        waves = np.cos(rows @ directions + phases) * math.sqrt(2 / count)
        learned = network.hidden(rows) / spread, rows[:, chief] / math.sqrt(len(chief)), waves
        return np.hstack([np.ones((len(rows), 1)), away, away**2, *learned])

    numbers = np.arange(features(sample[:1]).shape[1])
    return Basis(
        features, 1.0 * (numbers == 0), np.where(numbers <= 2 * offsets, _NO_RIDGE, _RIDGE / (1 + sample_size))
    )


def neighbor_basis(inputs: np.ndarray, offsets: int, random: np.random.Generator) -> Basis:
    """Returns weights on the nearest of these inputs, which are positive and sum to 1.

    Such an average never leaves the range of what it averages, so values cannot diverge (Gordon 1995). The last
    `offsets` inputs do not count in the distance.
    """

    def points(rows: np.ndarray) -> np.ndarray:
        kept = rows[:, : rows.shape[1] - offsets]
        return (kept + random.normal(0, _JITTER, kept.shape)).astype("float32")  # Equal rows take turns.

    tree = spatial.KDTree(anchors := points(inputs))

    def features(rows: np.ndarray) -> Any:
        queries = points(rows)
        nearest = tree.query(queries, range(1, min(_NEIGHBORS, len(anchors)) + 1), eps=1.5)[1]
        weights, starts = _centered(anchors[nearest] - queries[:, None]), np.arange(len(rows) + 1) * nearest.shape[1]
        return sparse.csr_array((weights.ravel(), nearest.ravel(), starts), shape=(len(rows), len(anchors)))

    return Basis(features, np.ones(len(anchors)), None)


def _centered(offsets: np.ndarray) -> np.ndarray:
    """Tilts Gaussian weights until the mean offset is 0. Plain ones would drift to where the log is dense."""
    offsets = offsets / np.sqrt(np.square(offsets).sum(axis=2, keepdims=True).mean(axis=1, keepdims=True) + 1e-20)
    priors, slack = -np.square(offsets).sum(axis=2), _SLACK * np.eye(offsets.shape[2], dtype="float32")
    tilt = np.zeros((len(offsets), offsets.shape[2], 1), "float32")
    for _ in range(_NEWTON_STEPS):
        weights = special.softmax(priors + (offsets @ tilt)[..., 0], axis=1)
        mean = weights[:, None] @ offsets
        curvature = ((offsets - mean) * weights[..., None]).mT @ (offsets - mean) + slack
        step = np.linalg.solve(curvature, mean.mT + _SLACK * tilt)
        tilt -= step / np.maximum(1, np.linalg.norm(step, axis=1, keepdims=True) / 4)
    return special.softmax((priors + (offsets @ tilt)[..., 0]).astype(float), axis=1)


def encoded(
    leaves: Sequence[Leaf],
    arrays: Sequence[np.ndarray],
    logged: Sequence[np.ndarray],
    box: float = 1,
    choice: float = 1,
) -> np.ndarray:
    """Returns rows of inputs: Boxes in deviations of their `logged` values, and choices as codes, each scaled."""
    parts = []
    for leaf, array, usual in zip(leaves, arrays, logged, strict=True):
        flat, usual = array.reshape(len(array), -1), usual.reshape(len(usual), -1)
        if leaf.kind == "Box":
            parts.append(box * standardized(flat, usual))
        else:
            parts += [choice * _codes(column, known) for column, known in zip(flat.T, usual.T, strict=True)]
    return np.hstack(parts, dtype="float32")


def _codes(choices: np.ndarray, logged: np.ndarray) -> np.ndarray:
    """Returns one-hot rows, or for many choices binary digits. Choices that were never logged share a code."""
    known = np.unique(logged)
    if len(known) <= _MOST_ONE_HOT:
        return choices[:, None] == known
    numbers = np.where(np.isin(choices, known), np.searchsorted(known, choices), len(known))
    return (numbers[:, None] >> np.arange(len(known).bit_length())) & 1


def deviations(values: np.ndarray) -> np.ndarray:
    """Returns each column's deviation without its extremes, since one -9999 would make all else look alike."""
    values = values.astype("float64")
    robust = values.clip(*np.quantile(values, [0.01, 0.99], axis=0, method="nearest")).std(axis=0)
    robust = np.where(robust > 1e-9 * abs(values).min(axis=0), robust, values.std(axis=0))
    return np.where(robust > 1e-9 * abs(values).min(axis=0), robust, 1)


def standardized(values: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Centres and scales columns by their `usual` values, and clips outliers."""
    scaled = (values - np.median(usual.astype("float64"), axis=0)) / deviations(usual)
    return scaled.clip(-_LARGEST_INPUT, _LARGEST_INPUT).astype("float32")
