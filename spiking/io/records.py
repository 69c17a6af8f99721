"""Formats that are a header followed by records of one fixed size."""

import os
from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from spiking.io.decoder import Block, Columns, DamagedFile, Decoder, Position


class RecordDecoder(Decoder):
    """Reads whole records and has `decode` turn them into columns."""

    record_bytes: ClassVar[int]
    first_state: ClassVar[tuple[int, ...]] = ()

    data_start = 0

    @abstractmethod
    def decode(self, data: np.ndarray, state: np.ndarray) -> tuple[Columns, int]:
        """Return the events and the number of leading valid records, and update `state`."""

    def blocks(self, position: Position | None, events: int) -> Iterator[Block]:
        offset, *carried = position or (self.data_start, *self.first_state)
        state = np.array(carried, np.int64)
        for data, is_last in self.records(offset, events):
            columns, valid = self.decode(data, state)
            offset += valid * self.record_bytes
            is_damaged = valid * self.record_bytes < len(data)
            is_complete = is_last and not is_damaged
            yield Block(*columns, None if is_complete else (offset, *state.tolist()))
            if is_damaged:
                raise DamagedFile(f"The record at byte {offset:,} is not valid {self.name}.")

    def records(self, offset: int, count: int) -> Iterator[tuple[np.ndarray, bool]]:
        """The bytes of up to `count` records at a time, and whether the file ends with them."""
        with open(self.path, "rb", buffering=0) as file:
            left, extra_bytes = divmod(os.fstat(file.fileno()).st_size - offset, self.record_bytes)
            buffer = np.empty(min(count, left) * self.record_bytes, np.uint8)
            file.seek(offset)
            while left > 0:
                data = buffer[: min(count, left) * self.record_bytes]
                filled = 0
                while filled < len(data) and (added := file.readinto(data[filled:].data)):
                    filled += added
                if filled < len(data):
                    raise DamagedFile(f"It shrank to {file.tell():,} bytes while being read.")
                left -= count
                yield data, left <= 0 and not extra_bytes
            if extra_bytes:
                raise DamagedFile(f"It is cut off inside the record at byte {file.tell():,}.")
