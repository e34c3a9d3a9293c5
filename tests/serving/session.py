"""A SavedModel in TensorFlow's C++ session loader, which is the one that TF Serving uses, through the C API."""

import ctypes
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

_LIBRARY = ctypes.CDLL(str(Path(tf.__file__).with_name("libtensorflow_cc.so.2")))
_STRING_SIZE = 24


class _Output(ctypes.Structure):
    _fields_ = ("operation", c_void_p), ("index", c_int)


def _call(name, result, *arguments):
    return ctypes.CFUNCTYPE(result, *map(type, arguments))((name, _LIBRARY))(*arguments)


def _pointer(name, *arguments):
    return c_void_p(_call(name, c_void_p, *arguments))


def _checked(name, *arguments):
    status = _pointer("TF_NewStatus")
    result = _pointer(name, *arguments, status)
    if _call("TF_GetCode", c_int, status):
        raise ValueError(_call("TF_Message", c_char_p, status).decode())
    return result


def disable_xla():
    """What `tensorflow_model_server` calls as it starts. It lasts for the whole process."""
    _call("_ZN10tensorflow21DisableXlaCompilationEv", None)


class Session:
    def __init__(self, folder):
        self._graph, none = _pointer("TF_NewGraph"), c_void_p()
        options, tags = _pointer("TF_NewSessionOptions"), ctypes.pointer(c_char_p(b"serve"))
        self._session = _checked(
            "TF_LoadSessionFromSavedModel", options, none, c_char_p(bytes(folder)), tags, c_int(1), self._graph, none
        )
        model = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
        self.signatures = model.meta_graphs[0].signature_def

    def run(self, signature, inputs):
        """Takes and gives arrays by name."""
        definition, none = self.signatures[signature], c_void_p()
        feeds = self._outputs([definition.inputs[name] for name in inputs])
        fetches = self._outputs(definition.outputs.values())
        given = (c_void_p * len(inputs))(*map(_tensor, inputs.values()))
        found = (c_void_p * len(fetches))()
        feeding, fetching = (
            (ctypes.cast(places, POINTER(_Output)), ctypes.cast(tensors, POINTER(c_void_p)), c_int(len(places)))
            for places, tensors in ((feeds, given), (fetches, found))
        )
        _checked("TF_SessionRun", self._session, none, *feeding, *fetching, none, c_int(0), none)
        return dict(zip(definition.outputs, (_array(c_void_p(tensor)) for tensor in found), strict=True))

    def _outputs(self, infos):
        names = [info.name.split(":") for info in infos]
        found = [(_pointer("TF_GraphOperationByName", self._graph, c_char_p(op.encode())), int(i)) for op, i in names]
        return (_Output * len(found))(*found)


def _tensor(array):
    dtype, shape = c_int(tf.as_dtype(array.dtype).as_datatype_enum), (c_int64 * array.ndim)(*array.shape)
    size = array.size * _STRING_SIZE if array.dtype == object else array.nbytes
    tensor = _pointer(
        "TF_AllocateTensor", dtype, ctypes.cast(shape, POINTER(c_int64)), c_int(array.ndim), c_size_t(size)
    )
    data = _pointer("TF_TensorData", tensor)
    if array.dtype != object:
        ctypes.memmove(data, array.tobytes(), size)
        return tensor
    for index, text in enumerate(array.flat):
        _call("TF_StringInit", None, cell := c_void_p(data.value + index * _STRING_SIZE))
        _call("TF_StringCopy", None, cell, c_char_p(text), c_size_t(len(text)))
    return tensor


def _array(tensor):
    dtype, data = tf.as_dtype(_call("TF_TensorType", c_int, tensor)), _pointer("TF_TensorData", tensor)
    shape = [_call("TF_Dim", c_int64, tensor, c_int(axis)) for axis in range(_call("TF_NumDims", c_int, tensor))]
    size = _call("TF_TensorByteSize", c_size_t, tensor)
    if dtype != tf.string:
        return np.frombuffer(ctypes.string_at(data, size), dtype.as_numpy_dtype).reshape(shape)
    cells = [c_void_p(data.value + offset) for offset in range(0, size, _STRING_SIZE)]
    texts = [
        ctypes.string_at(_pointer("TF_StringGetDataPointer", cell), _call("TF_StringGetSize", c_size_t, cell))
        for cell in cells
    ]
    return np.array(texts, object).reshape(shape)
