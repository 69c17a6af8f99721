"""The subset of FlatBuffers that AEDAT 4 needs. Bad data raises ValueError or struct.error."""

import struct

import numpy as np


class RootTable:
    """The root table of a size-prefixed buffer."""

    def __init__(self, data: bytes) -> None:
        size, offset = struct.unpack_from("<II", data)
        self.data, self.start = data, 4 + offset
        self.vtable = self.start - struct.unpack_from("<i", data, self.start)[0]
        if size + 4 != len(data) or self.vtable < 0:
            raise ValueError("not a whole table")

    def number(self, field: int, code: str, default: int = 0) -> int:
        at = self._field_offset(field)
        return struct.unpack_from(code, self.data, at)[0] if at else default

    def vector(self, field: int, item_bytes: int = 1) -> np.ndarray:
        """The bytes of a vector of numbers or structs."""
        if not (at := self._field_offset(field)):
            return np.frombuffer(b"", np.uint8)
        at += struct.unpack_from("<I", self.data, at)[0]
        length = struct.unpack_from("<I", self.data, at)[0]
        return np.frombuffer(self.data, np.uint8, length * item_bytes, at + 4)

    def _field_offset(self, field: int) -> int:
        slot = 4 + 2 * field
        if slot >= struct.unpack_from("<H", self.data, self.vtable)[0]:
            return 0
        offset = struct.unpack_from("<H", self.data, self.vtable + slot)[0]
        return offset and self.start + offset
