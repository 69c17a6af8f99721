"""A vectorised matrix transpose, between torch's weight order and the kernel's.

Contiguous weights are transposed in every call, and torch's strided copy would take longer than
running the whole network on one sample.
"""

from typing import Any

from llvmlite import ir
from numba import njit, types

from spiking.nn.cpu.vectors import float_pointer, floats_at, instruction, masked_load, masked_store
from spiking.utils.simd import LANES

_INT64, _HALF = ir.IntType(64), LANES // 2
# Shuffle masks that interleave the lower, and the upper, halves of two vectors.
_INTERLEAVE = [
    ir.VectorType(ir.IntType(32), LANES)([first + i // 2 + i % 2 * LANES for i in range(LANES)])
    for first in (0, _HALF)
]


@instruction(types.void, float_pointer, float_pointer, *[types.int64] * 5)
def _transpose_tile(builder: Any, source: Any, target: Any, *sizes: Any) -> None:
    source_pitch, target_pitch, rows, columns, target_columns = sizes

    def row(pointer: Any, pitch: Any, index: int, count: Any, length: Any) -> tuple[Any, Any]:
        exists = builder.icmp_signed("<", _INT64(index), count)
        start = builder.gep(pointer, [builder.mul(pitch, _INT64(index))])
        return start, builder.select(exists, length, _INT64(0))

    tile = [
        masked_load(builder, *row(source, source_pitch, i, rows, columns)) for i in range(LANES)
    ]
    for _ in range(LANES.bit_length() - 1):
        pairs = zip(tile[:_HALF], tile[_HALF:], strict=True)
        tile = [builder.shuffle_vector(*pair, mask) for pair in pairs for mask in _INTERLEAVE]
    for index, values in enumerate(tile):
        masked_store(builder, *row(target, target_pitch, index, columns, target_columns), values)


@njit(cache=True, nogil=True)
def transpose(
    source: int, target: int, source_pitch: int, target_pitch: int, rows: int, columns: int
) -> None:
    """Transpose the `(rows, columns)` matrix at `source`, and zero the padding of `target`."""
    for column in range(0, columns, LANES):
        for row in range(0, target_pitch, LANES):
            tile = floats_at(source) + (row * source_pitch + column)
            result = floats_at(target) + (column * target_pitch + row)
            pitches = source_pitch, target_pitch
            if row + LANES <= rows and column + LANES <= columns:
                # Constant sizes let the compiler remove the masks.
                _transpose_tile(tile, result, *pitches, LANES, LANES, LANES)
            else:
                sizes = rows - row, columns - column, target_pitch - row
                _transpose_tile(tile, result, *pitches, *sizes)
