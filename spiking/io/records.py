"""Formats that are a header followed by records of one fixed size."""

import os
from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from spiking.io.decoder import Block, Columns, DamagedFile, Decoder, Position

UNDEFINED_WORDS = "undefined words"
MAX_UNDEFINED_FRACTION = 0.05
# Cameras scatter vendor words thinly. A burst of undefined words is corruption, which also makes
# words that look valid.
_BURST_WINDOW, _MAX_PER_WINDOW = 256, 32


class RecordDecoder(Decoder):
    """Reads whole records and has `decode` turn them into columns."""

    record_bytes: ClassVar[int]
    first_state: ClassVar[tuple[int, ...]] = ()

    data_start = 0

    @abstractmethod
    def decode(self, data: np.ndarray, state: np.ndarray) -> Columns | None:
        """Return the events and update `state`, or return None if any record is undefined."""

    def is_undefined(self, data: np.ndarray) -> np.ndarray:
        """Return a mask of the records that the format does not define."""
        return np.zeros(len(data) // self.record_bytes, bool)

    def blocks(self, position: Position | None, events: int) -> Iterator[Block]:
        done, total, in_window, *state = position or (0, 0, 0, *self.first_state)
        for data, is_last in self.records(self._offset(done), events):
            first, done = done, done + len(data) // self.record_bytes
            updated, skipped, burst = np.array(state, np.int64), {}, None
            if (columns := self.decode(data, updated)) is None:
                keep = ~self.is_undefined(data)
                undefined = np.flatnonzero(~keep)
                windows = (first + undefined) // _BURST_WINDOW - first // _BURST_WINDOW
                counts = np.bincount(
                    windows, minlength=done // _BURST_WINDOW - first // _BURST_WINDOW + 1
                )
                counts[0] += in_window
                if len(in_burst := undefined[counts[windows] > _MAX_PER_WINDOW]):
                    keep[in_burst[0] :], burst = False, first + int(in_burst[0])
                kept = data.reshape(-1, self.record_bytes)[keep].ravel()
                columns = self.decode(kept, updated := np.array(state, np.int64))
                total, in_window = total + len(undefined), int(counts[-1])
                skipped = {UNDEFINED_WORDS: len(undefined)}
            elif done // _BURST_WINDOW > first // _BURST_WINDOW:
                in_window = 0
            assert columns is not None
            state = updated.tolist()
            if burst is not None:
                yield Block(*columns, ())
                offset = self._offset(burst)
                raise DamagedFile(f"The records from byte {offset:,} on are not valid {self.name}.")
            is_common = is_last and total > MAX_UNDEFINED_FRACTION * done
            resume = None if is_last and not is_common else (done, total, in_window, *state)
            yield Block(*columns, resume, skipped)
            if is_common:
                raise DamagedFile(f"{total:,} of its {done:,} records are not valid {self.name}.")

    def _offset(self, record: int) -> int:
        return self.data_start + record * self.record_bytes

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
