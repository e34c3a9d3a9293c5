"""The wrapper of LiteRT's interpreter, through which tfrl runs every TFLite model."""

import functools
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tfrl.core.library_logs import library_logs_hidden

Function = Callable[[Sequence[np.ndarray]], list[np.ndarray]]


class Signature(NamedTuple):
    """A signature's subgraph, and the index in that subgraph of each named tensor."""

    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


class Model:
    """A TFLite model in one interpreter, whose signatures share its variables.

    LiteRT's own signature runner resizes its inputs at every call, which takes longer than a small policy does. This
    class calls the native interpreter beneath that runner, and resizes only when a shape has changed.

    Args:
        content: The model. A mapped file would not outlive a newer export to the same path.
        keep_tensors: Lets `interpreter.get_tensor` read every tensor after a run. A delegate would hide some.

    Attributes:
        lock: Held during each call, since an interpreter has the tensors of one. Hold it to keep several together.
    """

    def __init__(
        self,
        content: bytes,
        *,
        num_threads: int | None = None,
        delegates: Sequence[Any] | None = None,
        keep_tensors: bool = False,
    ) -> None:
        resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES if keep_tensors else OpResolverType.AUTO
        with library_logs_hidden(main_thread_only=True):
            self.interpreter = Interpreter(
                model_content=content,
                num_threads=num_threads,
                experimental_delegates=delegates,
                experimental_op_resolver_type=resolver,
                experimental_preserve_all_tensors=keep_tensors,
            )
        self.lock = threading.RLock()
        self._input_shapes: dict[int, Any] = {}

    @functools.cached_property
    def signatures(self) -> dict[str, Signature]:
        """The model's signatures by name."""
        native = self.interpreter._interpreter
        return {
            name: Signature(native.GetSubgraphIndexFromSignature(name), each["inputs"], each["outputs"])
            for name, each in native.GetSignatureDefs().items()
        }

    def run(self, signature: str, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Runs a signature, from named arrays to named arrays."""
        outputs = self.signatures[signature].outputs
        return dict(zip(outputs, self.function(signature, inputs, outputs)([*inputs.values()]), strict=True))

    def function(self, signature: str, inputs: Iterable[str], outputs: Iterable[str]) -> Function:
        """Returns a signature as a function from a list of these inputs to a list of these outputs."""
        subgraph, taken, given = self.signatures[signature]
        if set(inputs := list(inputs)) != set(taken):  # LiteRT would keep a missing one's value from the last call.
            raise ValueError(f"The signature {signature} takes {sorted(taken)}, not {sorted(inputs)}.")
        return self.subgraph_function(subgraph, [taken[name] for name in inputs], [given[name] for name in outputs])

    def subgraph_function(self, subgraph: int, inputs: list[int], outputs: list[int]) -> Function:
        """Returns a function between the tensors with these indices. Any other input keeps its value."""
        if not self._input_shapes:  # LiteRT prepares the model here, so a file can be checked for damage before.
            with self.lock, library_logs_hidden(main_thread_only=True):
                self.interpreter.allocate_tensors()
                self._input_shapes.setdefault(subgraph, None)

        def call(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
            native, shapes = self.interpreter._interpreter, (inputs, [array.shape for array in arrays])
            with self.lock:
                if shapes != self._input_shapes.get(subgraph):
                    self._input_shapes[subgraph] = None  # Until the allocation has succeeded.
                    for index, array in zip(inputs, arrays, strict=True):
                        if array.ndim:  # On 64-bit Arm, LiteRT 2.5 crashes if it is asked to resize a scalar.
                            native.ResizeInputTensor(index, np.array(array.shape, "int32"), False, subgraph)
                    native.AllocateTensors(subgraph)
                    self._input_shapes[subgraph] = shapes
                for place, index in enumerate(inputs):
                    native.SetTensor(index, arrays[place], subgraph)
                native.Invoke(subgraph)
                return [native.GetTensor(index, subgraph) for index in outputs]

        return call


class WeightedModel(Model):
    """A model for one batch size whose last inputs are weights, so that new weights need no new conversion."""

    def __init__(self, content: bytes, weight_count: int) -> None:
        super().__init__(content)
        details, outputs = self.interpreter.get_input_details(), self.interpreter.get_output_details()
        count = len(details) - weight_count
        inputs = [each["index"] for each in details[:count]]
        self._weights = [(each["index"], each["dtype"]) for each in details[count:]]
        self._call = self.subgraph_function(0, inputs, [each["index"] for each in outputs])
        self._input_shapes[0] = inputs, [tuple(each["shape"].tolist()) for each in details[:count]]

    def load(self, weights: Iterable[np.ndarray]) -> None:
        """Sets the weights for all later calls."""
        for (index, dtype), weight in zip(self._weights, weights, strict=True):
            self.interpreter.set_tensor(index, np.asarray(weight, dtype))

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        return self._call(arrays)
