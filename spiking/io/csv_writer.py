"""Writing CSV with the columns t, x, y and p."""

# Numba mixes Python's and NumPy's integers freely, and mypy cannot follow it.
# mypy: disable-error-code="assignment, arg-type, return-value, call-overload"

from pathlib import Path

import numpy as np
from numba import njit, uint64

from spiking.events import Clip
from spiking.io.chunking import pieces
from spiking.io.decoder import Columns
from spiking.utils.parallel import FEW_THREADS, parallel_map

_ROWS_AT_ONCE = 2**15
_LONGEST_ROW = len(f"{-(2**63)},8191,8191,1\n")
_ZERO, _MINUS, _COMMA, _LF = b"0-,\n"
_POWERS = 10 ** np.arange(20, dtype=np.uint64)
_ONE, _TEN = uint64(1), uint64(10)


def write_csv(path: Path, clip: Clip, simulated: bool) -> int:
    count = 0
    with path.open("wb") as file:
        file.write(b"t,x,y,p\n")
        for rows, text in parallel_map(_lines, pieces(clip, _ROWS_AT_ONCE), FEW_THREADS):
            file.write(text.data)
            count += rows
    return count


def _lines(columns: Columns) -> tuple[int, np.ndarray]:
    text = np.empty(len(columns[0]) * _LONGEST_ROW, np.uint8)
    return len(columns[0]), text[: _print_rows(*columns, text)]


@njit(inline="always")
def _print_cell(value: int, text: np.ndarray, at: int) -> int:
    end = at + _ONE + uint64(value >= _TEN) + uint64(value >= _POWERS[2])
    while value >= _POWERS[end - at]:
        end += _ONE
    place = end
    while place > at:
        place -= _ONE
        text[place], value = uint64(_ZERO) + value % _TEN, value // _TEN
    text[end] = _COMMA
    return end + _ONE


@njit(cache=True, nogil=True)
def _print_rows(
    t: np.ndarray, x: np.ndarray, y: np.ndarray, p: np.ndarray, text: np.ndarray
) -> int:
    at = uint64(0)
    for row in range(len(t)):
        text[at] = _MINUS
        at = _print_cell(uint64(abs(t[row])), text, at + uint64(t[row] < 0))
        at = _print_cell(uint64(x[row]), text, at)
        at = _print_cell(uint64(y[row]), text, at)
        text[at], text[at + _ONE] = _ZERO + p[row], _LF
        at += _ONE + _ONE
    return at
