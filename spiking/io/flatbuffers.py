"""As much of FlatBuffers as AEDAT 4 needs. What is malformed raises ValueError or struct.error."""

import struct
from typing import Self

import numpy as np


class Table:
    def __init__(self, data: bytes, start: int) -> None:
        self.data, self.start = data, start
        self.slots = start - struct.unpack_from("<i", data, start)[0]
        if self.slots < 0:
            raise ValueError("no field list")

    @classmethod
    def root(cls, data: bytes) -> Self:
        """The root table of a size-prefixed buffer."""
        size, offset = struct.unpack_from("<II", data)
        if size + 4 != len(data):
            raise ValueError("wrong length")
        return cls(data, 4 + offset)

    def number(self, field: int, code: str, default: int = 0) -> int:
        at = self._place(field)
        return struct.unpack_from(code, self.data, at)[0] if at else default

    def vector(self, field: int, item_bytes: int = 1) -> np.ndarray:
        """The bytes of a vector of numbers or structs."""
        first, length = self._vector_place(field)
        return np.frombuffer(self.data, np.uint8, length * item_bytes, first)

    def table_places(self, field: int) -> np.ndarray:
        """Where each table of a vector of tables starts."""
        first, length = self._vector_place(field)
        return np.frombuffer(self.data, "<u4", length, first) + first + 4 * np.arange(length)

    def _place(self, field: int) -> int:
        slot = 4 + 2 * field
        if slot >= struct.unpack_from("<H", self.data, self.slots)[0]:
            return 0
        offset = struct.unpack_from("<H", self.data, self.slots + slot)[0]
        return offset and self.start + offset

    def _vector_place(self, field: int) -> tuple[int, int]:
        if not (at := self._place(field)):
            return 0, 0
        at += struct.unpack_from("<I", self.data, at)[0]
        return at + 4, struct.unpack_from("<I", self.data, at)[0]
