"""Acting from an ONNX model, which needs the `onnx` extra's ONNX Runtime."""

import zlib

import numpy as np

from tfrl.core import InputError
from tfrl.runtime.description import DESCRIBE, Description, foreign_model
from tfrl.runtime.exported import ExportedActor

SEAL = b"tfrl_crc32:"
"""A metadata value that goes on with eight hex digits: the CRC-32 of the file, with zeros in their place."""
_DIGITS = 8
_ONLY_FATAL = 4


class OnnxActor(ExportedActor):
    """An actor for the bytes of an ONNX model, which outlive a newer export to the same path."""

    KIND = "an ONNX model"
    HANDLES = ("_session",)

    def __init__(self, model: bytes, source: str, *, num_threads: int | None = None) -> None:
        self._model, self._source, self._num_threads = model, source, num_threads
        self.connect()
        if (text := self._session.get_modelmeta().custom_metadata_map.get(DESCRIBE)) is None:
            raise foreign_model(source, [])
        description = Description.loads(text, source)
        if _is_damaged(model):
            raise InputError(f"{source} is damaged: its checksum is wrong. Copy or export it again.")
        super().__init__(description, None)

    def connect(self) -> None:
        try:
            import onnxruntime
        except ModuleNotFoundError as error:
            raise InputError("An .onnx file needs ONNX Runtime. Run: pip install onnxruntime") from error
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = self._num_threads or 1, _ONLY_FATAL
        try:
            self._session = onnxruntime.InferenceSession(self._model, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # Each kind of fault has a class of its own, and they share no base.
            raise InputError(
                f"{self._source} is not a whole model that ONNX Runtime can run. Copy or export it again. "
                f"ONNX Runtime said: {error}"
            ) from error

    def run_signature(self, signature: str, inputs: list[np.ndarray]) -> list[np.ndarray]:
        return self._session.run(list(self.outputs[signature]), dict(zip(self.inputs[signature], inputs, strict=True)))


def empty_seal(length: int) -> bytes:
    """Returns a seal without its checksum. It names the file's length, since another tool may optimise the file."""
    return b"%016x" % length + SEAL + b"0" * _DIGITS


def sealed(model: bytes) -> bytes:
    """Fills in the seal of a model that has one."""
    head, _, tail = model.rpartition(SEAL)
    head, tail = head[: -len(empty_seal(0).partition(SEAL)[0])], tail[_DIGITS:]
    empty = empty_seal(len(model))
    return head + empty[:-_DIGITS] + b"%08x" % zlib.crc32(head + empty + tail) + tail


def _is_damaged(model: bytes) -> bool:
    return empty_seal(len(model))[:-_DIGITS] in model and sealed(model) != model
