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
        """The events in these bytes, and how many of the records were sound. Updates `state`."""

    def blocks(self, position: Position | None, events: int) -> Iterator[Block]:
        offset, *carried = position or (self.data_start, *self.first_state)
        state = np.array(carried, np.int64)
        for data, is_last in self.records(offset, events):
            columns, sound = self.decode(data, state)
            offset += sound * self.record_bytes
            is_damaged = sound * self.record_bytes < len(data)
            ends_well = is_last and not is_damaged
            yield Block(*columns, None if ends_well else (offset, *state.tolist()))
            if is_damaged:
                raise DamagedFile(f"The record at byte {offset:,} is not valid {self.name}.")

    def records(self, offset: int, count: int) -> Iterator[tuple[np.ndarray, bool]]:
        """The bytes of up to `count` records at a time, and whether the file ends with them."""
        with open(self.path, "rb", buffering=0) as file:
            left, spare = divmod(os.fstat(file.fileno()).st_size - offset, self.record_bytes)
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
                yield data, left <= 0 and not spare
            if spare:
                raise DamagedFile(f"It is cut off inside the record at byte {file.tell():,}.")
