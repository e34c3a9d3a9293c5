"""Measuring the range of each tensor in a float model, which is what the quantiser works from.

TensorFlow's own calibrator takes one row at a time, and gives an input the range of an output that shares its memory.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tfrl.export import flatbuffer

_MOST_ROWS, _BATCH_SIZE = 4096, 64


def add_ranges(model: Any, inputs: Mapping[str, Mapping[str, np.ndarray]], *, of_ops: set[str] | None = None) -> None:
    """Notes the ranges in the model, of every op's tensors or of some ops' alone. `inputs` are by signature."""
    interpreter = flatbuffer.inspector(flatbuffer.packed(model))
    for signature in model.signatureDefs:
        if (arrays := inputs.get(name := signature.signatureKey.decode())) is None:
            continue
        graph, run = model.subgraphs[signature.subgraphIndex], interpreter.get_signature_runner(name)
        ranges = dict.fromkeys(flatbuffer.computed_floats(model, graph, of_ops), (0.0, 0.0))
        count = min(map(len, arrays.values()))
        rows = np.linspace(0, count - 1, min(count, _MOST_ROWS)).astype(int)
        for start in range(0, len(rows), _BATCH_SIZE):
            run(**{key: array[rows[start : start + _BATCH_SIZE]] for key, array in arrays.items()})
            for index, (low, high) in ranges.items():
                values = interpreter.get_tensor(index, signature.subgraphIndex)
                ranges[index] = min(low, values.min()), max(high, values.max())
        for index, (low, high) in ranges.items():
            graph.tensors[index].quantization = schema.QuantizationParametersT([low], [high])
