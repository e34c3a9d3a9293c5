"""What LiteRT for Microcontrollers can run, and the changes that bring a converted model within that."""

import copy
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from tfrl.export import flatbuffer

_TYPE_NAMES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
_OPS_BY_TYPES = {
    "float32": "CEIL COS EXP FLOOR FLOOR_DIV FLOOR_MOD LOG NEG ROUND SIN SQRT SQUARE",
    "float32 int8": "ABS ADD_N ARG_MAX ARG_MIN AVERAGE_POOL_2D BATCH_MATMUL CONV_2D CUMSUM DEPTHWISE_CONV_2D ELU "
    "FULLY_CONNECTED GATHER GATHER_ND HARD_SWISH L2_NORMALIZATION LEAKY_RELU LOG_SOFTMAX LOGISTIC MAX_POOL_2D MEAN "
    "MIRROR_PAD PAD PADV2 PRELU QUANTIZE REDUCE_MAX REDUCE_MIN RELU RELU6 RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR "
    "RSQRT SELECT_V2 SOFTMAX SUM TANH TRANSPOSE TRANSPOSE_CONV",
    "float32 int8 int32": "ADD DIV FILL GREATER GREATER_EQUAL LESS LESS_EQUAL MAXIMUM MINIMUM MUL PACK SPLIT SPLIT_V "
    "SQUARED_DIFFERENCE SUB UNPACK ZEROS_LIKE",
    "float32 int8 int32 bool": "BROADCAST_TO CAST CONCATENATION EQUAL EXPAND_DIMS NOT_EQUAL RESHAPE REVERSE_V2 SHAPE "
    "SLICE SQUEEZE STRIDED_SLICE",
    "bool": "IF LOGICAL_AND LOGICAL_NOT LOGICAL_OR",
    "int8 uint8": "DEQUANTIZE",
}
OPS = {op: set(types.split()) for types, ops in _OPS_BY_TYPES.items() for op in ops.split()}
"""The ops of LiteRT for Microcontrollers, with the types of data that each takes."""
_DATA_INPUT = {"FILL": 1, "SELECT_V2": 1, "SPLIT": 1, "TRANSPOSE_CONV": 2}
"""Which input is the data, where that is not the first."""
_SHAPE_INPUT = {"BROADCAST_TO": 1, "FILL": 0}
"""Which input must be a constant."""
_NEED_SCRATCH = {"ADD_N", "MEAN", "MIRROR_PAD", "REDUCE_MAX", "REDUCE_MIN", "SUM", "TRANSPOSE_CONV"}
"""The runtime finds no scratch space for these ops in a subgraph that the first never calls, and crashes."""
_MOST_JOINED = 10
"""The most inputs that the runtime's concatenation takes."""
_METHODS = {"BATCH_MATMUL": "BatchMatMul", "CUMSUM": "CumSum", "PADV2": "PadV2"}


def missing_ops(model: Any) -> list[tuple[Any, Any]]:
    """Returns the ops that LiteRT for Microcontrollers lacks, or lacks for their types or in their subgraph."""
    first, found = model.subgraphs[0], []
    calls = [op.builtinOptions for op in first.operators if op.name == "IF"]
    greedy = [first, *(model.subgraphs[i] for each in calls for i in (each.thenSubgraphIndex, each.elseSubgraphIndex))]
    for subgraph, op in flatbuffer.operators(model):
        name, types = op.name, [_TYPE_NAMES[subgraph.tensors[index].type] for index in op.inputs]
        is_hybrid = name in flatbuffer.WEIGHTED_OPS and types[1] != types[0]
        shape = subgraph.tensors[op.inputs[_SHAPE_INPUT[name]]] if name in _SHAPE_INPUT else None
        has_free_shape = shape is not None and model.buffers[shape.buffer].data is None
        lacks_scratch = name in _NEED_SCRATCH and subgraph not in greedy
        lacks_type = types[_DATA_INPUT.get(name, 0)] not in OPS.get(name, ())
        if lacks_type or is_hybrid or has_free_shape or lacks_scratch:
            found.append((subgraph, op))
    return found


def resolver_methods(model: Any) -> list[str]:
    """Returns the methods of `MicroMutableOpResolver` that add the model's ops."""
    return [f"Add{_METHODS.get(name, name.title().replace('_', ''))}" for name in sorted(flatbuffer.op_names(model))]


def lower(model: Any) -> None:
    """Replaces ops that LiteRT for Microcontrollers lacks with equal ones, which full LiteRT runs too."""
    for subgraph, op in flatbuffer.operators(model, "RELU_N1_TO_1"):
        _clip_in_an_addition(model, subgraph, op)
    for subgraph, op in flatbuffer.operators(model, "CONCATENATION"):
        _join_in_stages(subgraph, op)
    for signature in model.signatureDefs:
        _dequantize_images(model.subgraphs[signature.subgraphIndex])


def _join_in_stages(subgraph: Any, op: Any) -> None:
    """Joins the first inputs beforehand, until few enough are left."""
    while len(op.inputs) > _MOST_JOINED:
        stage, joined, axis = copy.copy(op), copy.copy(subgraph.tensors[op.outputs[0]]), op.builtinOptions.axis
        stage.inputs, stage.outputs = op.inputs[:_MOST_JOINED], [len(subgraph.tensors)]
        joined.shape = list(joined.shape)
        joined.shape[axis] = sum(subgraph.tensors[index].shape[axis] for index in stage.inputs)
        subgraph.tensors.append(joined)
        subgraph.operators.insert(subgraph.operators.index(op), stage)
        op.inputs = [*stage.outputs, *op.inputs[_MOST_JOINED:]]


def _clip_in_an_addition(model: Any, subgraph: Any, op: Any) -> None:
    """Turns a clip into an addition of zero, since the runtime has this clip only as another op's activation."""
    source = subgraph.tensors[op.inputs[0]]
    is_integer = source.type == schema.TensorType.INT8
    zero = schema.TensorT([1], source.type, flatbuffer.add_buffer(model, bytes(1 if is_integer else 4)), b"zero")
    if is_integer:
        zero.quantization = schema.QuantizationParametersT(scale=source.quantization.scale, zeroPoint=[0])
    subgraph.tensors.append(zero)
    op.inputs = [op.inputs[0], len(subgraph.tensors) - 1]
    options = schema.AddOptionsT(schema.ActivationFunctionType.RELU_N1_TO_1)
    flatbuffer.become(op, "ADD", options, version=1 + is_integer)


def _dequantize_images(subgraph: Any) -> None:
    """Makes images floats before any other op sees them, since DEQUANTIZE is the runtime's only op for uint8."""
    images = [index for index in subgraph.inputs if subgraph.tensors[index].type == schema.TensorType.UINT8]
    pixels = set(images)  # An action may be bytes too, and those must stay as they are.
    for op in subgraph.operators:
        for index in op.outputs if pixels.intersection(op.inputs) else ():
            if subgraph.tensors[index].type == schema.TensorType.UINT8:
                subgraph.tensors[index].type = schema.TensorType.FLOAT32
                pixels.add(index)
    for index in images:
        image = subgraph.tensors[index]
        image.quantization = schema.QuantizationParametersT(scale=[1.0], zeroPoint=[0])
        floats = schema.TensorT(image.shape, schema.TensorType.FLOAT32, 0, b"", shapeSignature=image.shapeSignature)
        subgraph.tensors.append(floats)
        for op in subgraph.operators:
            op.inputs = [len(subgraph.tensors) - 1 if each == index else each for each in op.inputs]
        first = schema.OperatorT(0, [index], [len(subgraph.tensors) - 1])
        subgraph.operators.insert(0, flatbuffer.become(first, "DEQUANTIZE"))
