"""What tfrl keeps in a TFLite model's metadata: the description, and a seal that shows damage."""

import struct
import zlib

from ai_edge_litert import schema_py_generated as schema

DESCRIPTION, SEAL = b"tfrl_description", b"tfrl_seal"
PLAN, SHIPPED, ENV_STEPS = b"tfrl_learner", b"tfrl_shipped", b"tfrl_env_steps"
"""The entries that only a trainable file has."""
_SEAL = struct.Struct("<QI")
"""The model's length, and its CRC-32 with the seal as zeros."""
EMPTY_SEAL = bytes(_SEAL.size)


def entries(model: bytes | bytearray) -> dict[bytes, memoryview]:
    """Returns views of the metadata of a model that LiteRT has accepted. Unpacking it all would take far longer."""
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
    """Checks a model's seal. One of another length, padding aside, has been rewritten by some tool and passes."""
    if len(seal := entries(model).get(SEAL, b"")) != _SEAL.size:
        return True
    length, _ = _SEAL.unpack(seal)
    if len(model) < length or len(set(model[length:])) > 1:
        return False
    return sealed(model[:length]) != model[:length]
