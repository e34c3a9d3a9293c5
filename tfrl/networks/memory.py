"""Any Keras RNN cell, with its state as one flat vector."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import keras
from keras import ops

from tfrl import backend
from tfrl.backend import Tensor, modes
from tfrl.backend.private import all_layers
from tfrl.backend.variables import Untracked
from tfrl.core import InputError, Nest
from tfrl.learners.sequences import History, Sequences
from tfrl.networks.blueprint import Blueprint

State: TypeAlias = Tensor | Sequences | History | None
"""What a network with memory takes beside its observations. None is the start of an episode."""


def as_cell(cell: Any, name: str) -> Blueprint:
    """Checks the `memory` setting: a Keras RNN cell, or a list of them to stack."""
    if isinstance(cell, Blueprint):
        return Blueprint.of(cell, name)
    cells = list(cell) if isinstance(cell, list | tuple) else [cell]
    if not cells or not all(map(_is_cell, cells)):
        raise InputError(
            f"{name} is {cell!r}, but must be a Keras RNN cell such as keras.layers.GRUCell(256), or a list of them. "
            "A layer such as GRU or LSTM is no cell."
        )
    return Blueprint(cells[0] if len(cells) == 1 else keras.layers.StackedRNNCells(cells), name)


def _is_cell(cell: Any) -> bool:
    return isinstance(cell, keras.Layer) and hasattr(cell, "state_size") and not isinstance(cell, keras.layers.RNN)


class Memory(keras.layers.Layer):
    """An RNN cell that maps features and a flat state to new features and the next state.

    Args:
        uses_stored_states: Whether sequences start from the states that were stored with the steps. Those are the
            policy's, so a critic's memory starts from zeros.

    Attributes:
        state_size: The width of the cell's states, end to end.
    """

    def __init__(self, cell: Blueprint, input_shape: tuple[Any, ...], *, uses_stored_states: bool = True) -> None:
        super().__init__(name="memory", dtype="float32")

        def build(layer: Any) -> None:
            sizes = layer.state_size if keras.tree.is_nested(layer.state_size) else [layer.state_size]
            self._layout = Untracked(sizes)
            self._edges = tuple(itertools.accumulate(keras.tree.flatten(sizes), initial=0))
            self.state_size = self._edges[-1]
            with keras.StatelessScope():
                features, _ = self._step(layer, ops.zeros((1, input_shape[-1])), ops.zeros((1, self.state_size)))
            self.width = int(features.shape[-1])

        self._uses_stored_states = uses_stored_states
        self.cell = cell.make(build, f"must take features of width {input_shape[-1]} and states of its state_size")
        self.build(input_shape)

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return (None, self.width), (None, self.state_size)

    def advance(self, features: Tensor, state: State, embed: Callable[[Nest], Tensor]) -> tuple[Tensor, Tensor]:
        """Takes one step for each row, or unrolls sequences. `embed` makes the features of a history's observations."""
        if isinstance(state, Sequences):
            stored = self._stored_or_zeros(state.stored)
            first = stored[0] if state.burn_in is None else self._state_after(state.burn_in, embed)
            with self._dropping_out(features[: first.shape[0]], first) as training:
                last, outputs = self._unroll(features, first, stored, state.fresh, training=training)
            return outputs, last
        if isinstance(state, History):
            state = self._state_after(state, embed)
        elif state is None:
            if modes.is_in_loss():
                raise InputError(
                    "A loss calls a network that has memory without a state, so each row would count as an episode's "
                    "first step. Pass batch.state with batch.observations, and batch.next_state with "
                    "batch.next_observations. For first steps, pass zeros."
                )
            state = ops.zeros((ops.shape(features)[0], self.state_size))
        return self._step(self.cell, features, ops.cast(state, "float32"))

    def _stored_or_zeros(self, stored: Tensor) -> Tensor:
        return stored if self._uses_stored_states else ops.zeros((*stored.shape[:2], self.state_size))

    def _state_after(self, history: History, embed: Callable[[Nest], Tensor]) -> Tensor:
        with modes.inference():
            features, stored = embed(history.observations), self._stored_or_zeros(history.stored)
        _, states = self._unroll(features, stored[0], stored, history.fresh, keep_states=True)
        return ops.stop_gradient(backend.take(states, history.rows, axis=0))

    def _unroll(
        self,
        features: Tensor,
        first: Tensor,
        stored: Tensor,
        fresh: Tensor,
        *,
        keep_states: bool = False,
        training: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """Returns the last state, and for each row the cell's output or the state after it."""

        def step(carried: Tensor, inputs: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            features, stored, fresh = inputs
            outputs, state = self._step(self.cell, features, ops.where(fresh[:, None], stored, carried), training)
            return state, state if keep_states else outputs

        by_step = ops.reshape(features, (*fresh.shape, -1))
        last, kept = backend.scan(step, first, (by_step, stored, fresh))
        return last, ops.reshape(kept, (-1, kept.shape[-1]))

    @contextlib.contextmanager
    def _dropping_out(self, features: Tensor, state: Tensor) -> Iterator[bool]:
        """Yields whether the cell drops out. If so, this draws the one mask that Keras's cells keep for all steps."""
        cells: list[Any] = [layer for layer in all_layers(self.cell) if hasattr(layer, "reset_dropout_mask")]
        training = modes.is_training(self) and any(cell.dropout or cell.recurrent_dropout for cell in cells)
        try:
            if training:
                self._step(self.cell, features, state, training)
            yield training
        finally:
            for cell in cells if training else ():
                cell.reset_dropout_mask()
                cell.reset_recurrent_dropout_mask()

    def _step(self, cell: keras.Layer, features: Tensor, state: Tensor, training: bool = False) -> tuple[Any, Any]:
        parts = [state[:, start:stop] for start, stop in itertools.pairwise(self._edges)]
        outputs, states = cell(features, keras.tree.pack_sequence_as(self._layout.value, parts), training=training)
        flat = [ops.cast(part, "float32") for part in keras.tree.flatten(states)]
        return ops.cast(outputs, "float32"), ops.concatenate(flat, -1)
