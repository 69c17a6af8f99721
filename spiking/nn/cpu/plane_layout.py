"""The sizes and places of a stage's planes. See `spiking.nn.cpu.planes`."""

import numpy as np

from spiking.nn.cpu.allocator import Allocator, check_size, padded
from spiking.nn.cpu.plane_products import SLOTS, TILE
from spiking.nn.cpu.planes import MASK_BITS

# A cell is one pixel's tile at one step. This many fill most of the L1 cache.
_CACHED_CELLS, _MIN_STEPS = 6400 // TILE, 4
# With fewer cells, a channel has too few events to pay for changing all its weights.
_MIN_CELLS = 32


def gains_from_planes(row: np.record) -> bool:
    return bool(row.has_synapses and row.height * row.columns * row.steps >= _MIN_CELLS)


def place_planes(row: np.record, scratch: Allocator) -> None:
    """Each group of steps has a plane for each tile."""
    above, below = _borders(
        row.in_height, row.kernel_height, row.stride_y, row.padding_y, row.height
    )
    left, right = _borders(row.in_width, row.kernel_width, row.stride_x, row.padding_x, row.columns)
    groups = -(-row.steps // max(_CACHED_CELLS // (row.height * row.columns), _MIN_STEPS))
    row.plane_steps = steps = -(-row.steps // groups)
    row.plane_pixels = min(_CACHED_CELLS // steps, row.in_height * row.in_width)
    # The border after one row is also the one before the next.
    row.plane_width = width = row.columns + max(left, right)
    row.plane_origin = (above * width + left) * steps
    cells = row.plane_origin + (row.height + below) * width * steps
    row.plane_size, row.plane_count = padded(cells * TILE), groups * row.pitch // TILE
    check_size(row.plane_count * row.plane_size)
    row.planes_at = scratch.take(row.plane_count * row.plane_size)
    listed = row.plane_pixels * steps
    row.cell_inputs_at, row.cell_offsets_at = scratch.take(listed), scratch.take(listed)
    row.masks_at = scratch.take((listed // MASK_BITS + 2) * row.in_pitch)
    row.slots_at, row.channel_ends_at = scratch.take(2 * SLOTS), scratch.take(row.in_channels)


def _borders(inputs: int, kernel: int, stride: int, padding: int, outputs: int) -> tuple[int, int]:
    """How far before the first output and past the last one an input's taps can reach."""
    before, last = (kernel - 1) // stride - padding // stride, (inputs - 1 + padding) // stride
    return max(before, 0), max(last + 1 - outputs, 0)
