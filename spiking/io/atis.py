"""ATIS `.bin`, as in N-MNIST and N-Caltech101: x, y, then a polarity bit and 23 bits of time."""

import numpy as np
from numba import njit

from spiking.io.decoder import Columns, empty_columns, first_rows
from spiking.io.records import RecordDecoder

# A record on this row is an overflow marker, which adds 2^13 us to all later times.
_OVERFLOW_ROW = 240


class Atis(RecordDecoder):
    name = "ATIS .bin"
    # The format has no header, so time that runs backwards is the one sign of a foreign file.
    may_reset = False
    period_us = 2**23
    record_bytes = 5
    first_state = (0,)

    def decode(self, data: np.ndarray, state: np.ndarray) -> tuple[Columns, int]:
        records = len(data) // self.record_bytes
        columns = empty_columns(records)
        return first_rows(columns, _decode_atis(data, state, *columns)), records


@njit(cache=True, nogil=True)
def _decode_atis(
    data: np.ndarray, state: np.ndarray, t: np.ndarray, x: np.ndarray, y: np.ndarray, p: np.ndarray
) -> int:
    markers = 0
    added_us = state[0]
    for i in range(len(t)):
        x[i] = data[5 * i]
        y[i] = data[5 * i + 1]
        p[i] = data[5 * i + 2] >> 7
        t[i] = added_us + ((data[5 * i + 2] & 127) << 16 | data[5 * i + 3] << 8 | data[5 * i + 4])
        markers += data[5 * i + 1] == _OVERFLOW_ROW
    if markers == 0:  # Filtering in a separate pass lets the loop above vectorise.
        return len(t)
    kept = 0
    for i in range(len(t)):
        if y[i] == _OVERFLOW_ROW:
            state[0] += 2**13
        else:
            t[kept], x[kept], y[kept], p[kept] = t[i] + state[0] - added_us, x[i], y[i], p[i]
            kept += 1
    return kept
