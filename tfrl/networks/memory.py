"""Any Keras RNN cell, with its state as one flat vector."""

import itertools
from typing import Any, NamedTuple

import keras
from keras import ops

from tfrl import backend
from tfrl.backend import Tensor
from tfrl.errors import InputError
from tfrl.networks.blueprint import Blueprint


class Sequences(NamedTuple):
    """Stands for the state of rows that are consecutive steps: all sequences' first, then their second, and so on."""

    stored: Tensor
    """(steps, sequences, size): the state that each step was taken with."""
    fresh: Tensor
    """(steps, sequences): where the step before is of another episode. There, and at the first step, `stored` holds."""


def as_cell(cell: Any, name: str) -> Blueprint:
    if isinstance(cell, Blueprint):
        return Blueprint.of(cell, name)
    cells = list(cell) if isinstance(cell, list | tuple) else [cell]
    if not cells or not all(_is_cell(each) for each in cells):
        raise InputError(
            f"{name} is {cell!r}, but must be a Keras RNN cell such as keras.layers.GRUCell(256), or a list of them. "
            "A layer such as GRU or LSTM is no cell."
        )
    return Blueprint(cells[0] if len(cells) == 1 else keras.layers.StackedRNNCells(cells), name)


def _is_cell(cell: Any) -> bool:
    return isinstance(cell, keras.Layer) and hasattr(cell, "state_size") and not isinstance(cell, keras.layers.RNN)


class Memory(keras.layers.Layer):
    """From features and a state to new features and the next state.

    Attributes:
        state_size: The width of the cell's states, end to end.
    """

    def __init__(self, cell: Blueprint, input_shape: tuple[Any, ...]) -> None:
        super().__init__(name="memory", dtype="float32")

        def build(layer: Any) -> None:
            sizes = layer.state_size if keras.tree.is_nested(layer.state_size) else [layer.state_size]
            self._layout = lambda: sizes  # A function, which Keras does not track.
            self._edges = tuple(itertools.accumulate(keras.tree.flatten(sizes), initial=0))
            self.state_size = self._edges[-1]
            with keras.StatelessScope():
                features, _ = self._step(layer, ops.zeros((1, input_shape[-1])), ops.zeros((1, self.state_size)))
            self.width = int(features.shape[-1])

        self.cell = cell.make(build, f"must take features of width {input_shape[-1]} and states of its state_size")
        self.build(input_shape)

    def build(self, input_shape: tuple[Any, ...]) -> None:
        """The cell is built already. Keras notes the shape, for `summary`."""

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return (None, self.width), (None, self.state_size)

    def advance(self, features: Tensor, state: Tensor | Sequences | None) -> tuple[Tensor, Tensor]:
        """Takes one step of each row, from zeros if there is no state, or unrolls sequences."""
        if isinstance(state, Sequences):
            return self._unroll(features, state)
        if state is None:
            state = ops.zeros((ops.shape(features)[0], self.state_size))
        return self._step(self.cell, features, ops.cast(state, "float32"))

    def _unroll(self, features: Tensor, sequences: Sequences) -> tuple[Tensor, Tensor]:
        def step(carried: Tensor, inputs: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            features, stored, fresh = inputs
            outputs, state = self._step(self.cell, features, ops.where(fresh[:, None], stored, carried))
            return state, outputs

        by_step = ops.reshape(features, (*sequences.fresh.shape, -1))
        last, outputs = backend.scan(step, sequences.stored[0], (by_step, *sequences))
        return ops.reshape(outputs, (-1, self.width)), last

    def _step(self, cell: keras.Layer, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        parts = [state[:, start:stop] for start, stop in itertools.pairwise(self._edges)]
        outputs, states = cell(features, keras.tree.pack_sequence_as(self._layout(), parts))
        flat = [ops.cast(part, "float32") for part in keras.tree.flatten(states)]
        return ops.cast(outputs, "float32"), ops.concatenate(flat, -1)
