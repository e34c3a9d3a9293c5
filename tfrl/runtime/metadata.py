"""What tfrl keeps in a TFLite model's metadata: the description, and a seal that shows damage."""

import struct
import zlib

from ai_edge_litert import schema_py_generated as schema

DESCRIPTION, SEAL = b"tfrl_description", b"tfrl_seal"
_SEAL = struct.Struct("<QI")
"""The model's length, and its CRC-32 with the seal as zeros."""
EMPTY_SEAL = bytes(_SEAL.size)


def entries(model: bytes | bytearray) -> dict[bytes, memoryview]:
    """Returns views into a model that LiteRT has accepted."""
    root = schema.Model.GetRootAs(model)
    found = map(root.Metadata, range(root.MetadataLength()))
    buffers = {entry.Name(): root.Buffers(entry.Buffer()) for entry in found if entry.Buffer() < root.BuffersLength()}
    return {name: memoryview(buffer.DataAsNumpy()) for name, buffer in buffers.items() if buffer.DataLength()}


def sealed(model: bytes) -> bytes:
    """Fills in a model's seal."""
    copy = bytearray(model)
    seal = entries(copy)[SEAL]
    seal[:] = EMPTY_SEAL
    seal[:] = _SEAL.pack(len(copy), zlib.crc32(copy))
    return bytes(copy)


def is_damaged(model: bytes) -> bool:
    """A whole model of another length has been through a compiler for some accelerator, and is not judged."""
    seal = entries(model).get(SEAL, b"")
    return len(seal) != _SEAL.size or (_SEAL.unpack(seal)[0] == len(model) and sealed(model) != model)
