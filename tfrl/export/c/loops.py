"""A C program made of nested loops over arrays, whose places in memory are fixed when it is written.

A tensor is a NumPy view of the numbers 0, 1, 2, ... of some buffer's elements. NumPy's own slicing, transposing and
broadcasting then give the offset and the strides of each loop, and none of them costs a copy in C.
"""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tfrl.export.c import text

_WRITTEN = "y", "z"


@dataclasses.dataclass(eq=False)
class Buffer:
    """An array in the program's memory."""

    dtype: str
    size: int
    address: str | None = None
    """A C expression. A buffer without one is scratch, and gets its place from `Program.planned`."""
    is_constant: bool = False


class View(NamedTuple):
    """A tensor whose elements are at `places` in a buffer."""

    buffer: Buffer
    places: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.places.shape

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.buffer.dtype)


Operand: TypeAlias = View | np.ndarray
"""A tensor of the program: a view of a buffer, or an array for a constant."""


def new(shape: tuple[int, ...], dtype: DTypeLike, address: str | None = None) -> View:
    size = math.prod(shape)
    return View(Buffer(np.dtype(dtype).name, size, address), np.arange(size, dtype="int32").reshape(shape))


def viewed(operand: Operand, function: Callable[[np.ndarray], np.ndarray]) -> Operand:
    """Applies a function to an operand without a copy. It must return a view, as slicing and transposing do."""
    return View(operand.buffer, function(operand.places)) if isinstance(operand, View) else function(operand)


class Program:
    """A sequence of loops. Each is a C function of its own, whose `restrict` pointers let a compiler vectorise it.

    Attributes:
        constants: The definitions of the arrays that the loops read.
        constant_bytes: Their size.
        functions: The name of each loop's function, by its text.
    """

    def __init__(self, name: str) -> None:
        self._name, self._known = name, dict[tuple[str, bytes], Buffer]()
        self._calls: list[tuple[str, list[tuple[Buffer, int]]]] = []
        self.constants: list[str] = []
        self.constant_bytes = 0
        self.functions: dict[str, str] = {}

    def loop(self, statement: str, **operands: Operand) -> None:
        """Runs a statement for each element of the operands' common shape, the last axis innermost.

        The statement names each operand in braces, and may assign to `{y}` and `{z}`. An operand named `shift` is
        added to the place at which `{x}` is read.
        """
        shape = np.broadcast_shapes(*(each.shape for each in operands.values()))
        if 0 in shape:
            return
        terms, views = {}, {}
        for key, each in operands.items():
            if isinstance(each, np.ndarray) and (each == each.flat[0]).all():
                (number,) = text.literals(each.flat[0])
                terms[key] = f"({number})" if number.startswith("-") else number
            else:
                view = each if isinstance(each, View) else self.stored(each)
                views[key] = View(view.buffer, np.broadcast_to(view.places, shape))
        axes = _merged(shape, [view.places for view in views.values()])
        for column, (key, view) in enumerate(views.items()):
            steps = [(f"i{depth}", strides[column]) for depth, (_, strides) in enumerate(axes) if strides[column]]
            parts = [i if step == 1 else f"{step} * {i}" for i, step in steps]
            parts += ["{shift}"] * (key == "x" and "shift" in operands)
            element = f"{key}[{' + '.join(parts) or 0}]"
            terms[key] = text.read(view.buffer.dtype, element) if view.buffer.is_constant else element
        body = statement.format(name=self._name, **{key: term.format(**terms) for key, term in terms.items()})
        for depth, (count, _) in reversed(list(enumerate(axes))):
            body = f"for (int32_t i{depth} = 0; i{depth} < {count}; i{depth}++)\n{text.indented(body)}"
        parameters = (
            f"{'const ' * (key not in _WRITTEN)}{text.TYPES[view.buffer.dtype]} *TFRL_RESTRICT {key}"
            for key, view in views.items()
        )
        definition = text.block(f"({', '.join(parameters)})", body)
        function = self.functions.setdefault(definition, f"{self._name}_loop_{len(self.functions)}")
        self._calls.append((f"{function}({{}});", [(view.buffer, int(view.places.flat[0])) for view in views.values()]))

    @contextlib.contextmanager
    def only_if(self, condition: View) -> Iterator[None]:
        """The loops of the block run only if the condition's one element is true."""
        self._calls.append(("if (*({})) {{", [(condition.buffer, int(condition.places.flat[0]))]))
        start = len(self._calls)
        yield
        self._calls[start:] = [*((text.indented(line), used) for line, used in self._calls[start:]), ("}}", [])]

    def stored(self, values: np.ndarray) -> View:
        key = values.dtype.name, values.tobytes()
        if key not in self._known:
            address = f"{self._name}_constant_{len(self.constants)}"
            self._known[key] = Buffer(key[0], values.size, address, is_constant=True)
            self.constants.append(text.table(address, values))
            self.constant_bytes += values.nbytes
        return View(self._known[key], new(values.shape, key[0]).places)

    def planned(self) -> tuple[list[str], dict[str, int]]:
        """Returns the calls, and the length of the memory's scratch array of each dtype.

        A buffer takes the lowest place that is free from its first use to its last.
        """
        lives: dict[Buffer, tuple[int, int]] = {}
        for time, (_, arguments) in enumerate(self._calls):
            lives |= {each: (lives.get(each, (time,))[0], time) for each, _ in arguments if each.address is None}
        starts: dict[Buffer, int] = {}
        lengths: dict[str, int] = {}
        for buffer in sorted(lives, key=lambda each: -each.size):
            (first, last), start = lives[buffer], 0
            for other in sorted(starts, key=starts.__getitem__):
                meets = other.dtype == buffer.dtype and lives[other][0] <= last and first <= lives[other][1]
                if meets and starts[other] < start + buffer.size:
                    start = max(start, starts[other] + other.size)
            starts[buffer] = start
            lengths[buffer.dtype] = max(lengths.get(buffer.dtype, 0), start + buffer.size)

        def pointer(buffer: Buffer, offset: int) -> str:
            offset += starts.get(buffer, 0)
            return (buffer.address or f"memory->scratch_{buffer.dtype}") + f" + {offset}" * bool(offset)

        return [line.format(", ".join(pointer(*each) for each in used)) for line, used in self._calls], lengths


def _merged(shape: tuple[int, ...], arrays: list[np.ndarray]) -> list[tuple[int, list[int]]]:
    """Returns each loop's count and the arrays' strides in it. Axes that every array takes in one run share a loop."""
    axes: list[tuple[int, list[int]]] = []
    for axis, count in enumerate(shape):
        strides = [array.strides[axis] // array.itemsize for array in arrays]
        if count > 1:
            joins = axes and axes[-1][1] == [count * stride for stride in strides]
            axes.append((count * axes.pop()[0] if joins else count, strides))
    return axes
