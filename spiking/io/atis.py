"""ATIS `.bin` (N-MNIST, N-Caltech101) and SLAYER's files: x, y, a polarity bit, 23 bits of time."""

import numpy as np
from numba import njit

from spiking.io.decoder import SORT_ADVICE, Columns, ReadOptions, empty_columns, first_rows
from spiking.io.records import RecordDecoder

# A record on this row is an overflow marker, which adds 2^13 us to all later times.
_OVERFLOW_ROW = 240


class Atis(RecordDecoder):
    name = "ATIS .bin"
    # The format has no header, so time that runs backwards is the one sign of a foreign file.
    may_reset = False
    order_advice = "It may not be ATIS .bin at all."
    period_us = 2**23
    record_bytes = 5
    first_state = (0,)
    overflow_row = _OVERFLOW_ROW

    def decode(self, data: np.ndarray, state: np.ndarray) -> Columns:
        columns = empty_columns(len(data) // self.record_bytes)
        return first_rows(columns, _decode_atis(data, state, self.overflow_row, *columns))


class Bs2(Atis):
    """SLAYER has no overflow markers, and may write events in the order of their neurons."""

    name = "SLAYER's .bs2"
    order_advice = SORT_ADVICE
    overflow_row = -1

    def __init__(self, path: str, head: bytes, options: ReadOptions) -> None:
        super().__init__(path, head, options)
        if options.sort:
            self.period_us = 0


class Bs1(Bs2):
    """The 1-D form, with one 16-bit address."""

    name = "SLAYER's .bs1"

    def decode(self, data: np.ndarray, state: np.ndarray) -> Columns:
        t, high, low, p = super().decode(data, state)
        return t, high << 8 | low, np.zeros_like(low), p


@njit(cache=True, nogil=True)
def _decode_atis(
    data: np.ndarray,
    state: np.ndarray,
    overflow_row: int,
    t: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    p: np.ndarray,
) -> int:
    markers = 0
    added_us = state[0]
    for i in range(len(t)):
        x[i] = data[5 * i]
        y[i] = data[5 * i + 1]
        p[i] = data[5 * i + 2] >> 7
        t[i] = added_us + ((data[5 * i + 2] & 127) << 16 | data[5 * i + 3] << 8 | data[5 * i + 4])
        markers += data[5 * i + 1] == overflow_row
    if markers == 0:  # Filtering in a separate pass lets the loop above vectorise.
        return len(t)
    kept = 0
    for i in range(len(t)):
        if y[i] == overflow_row:
            state[0] += 2**13
        else:
            t[kept], x[kept], y[kept], p[kept] = t[i] + state[0] - added_us, x[i], y[i], p[i]
            kept += 1
    return kept
