"""The two passes over a batch that batch norm needs beside the neuron kernels."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_TILE, _TILES_PER_PROGRAM = 4096, 16


def _tiling(rows: Tensor, tiles_per_program: int) -> tuple[tuple[int, int], dict[str, int]]:
    count, channels = rows.shape
    lanes = min(triton.next_power_of_2(channels), 128)
    height = _TILE // lanes
    grid = triton.cdiv(count, height * tiles_per_program), triton.cdiv(channels, lanes)
    return grid, {"count": count, "channels": channels, "height": height, "lanes": lanes}


def mean_and_variance(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Of each column of contiguous `(row, channel)` memory, in float32."""
    grid, sizes = _tiling(rows, _TILES_PER_PROGRAM)
    sums = rows.new_empty((grid[0], 2, rows.shape[1]), dtype=torch.float32)
    _add_up_moments[grid](rows, sums, tiles=_TILES_PER_PROGRAM, **sizes)
    offset, square = sums.sum(0) / len(rows)
    return offset + rows[0], square.addcmul(offset, offset, value=-1).clamp_(min=0)


def add_line(gradient: Tensor, rows: Tensor, slope: Tensor, intercept: Tensor) -> None:
    """`gradient += slope * rows + intercept` in one pass, with a line for each channel."""
    grid, sizes = _tiling(rows, 1)
    _add_line[grid](gradient, rows, slope, intercept, **sizes)


@triton.jit
def _add_up_moments(
    rows: tl.tensor,
    sums: tl.tensor,
    count: tl.tensor,
    channels: tl.constexpr,
    height: tl.constexpr,
    lanes: tl.constexpr,
    tiles: tl.constexpr,
) -> None:
    channel = tl.program_id(1) * lanes + tl.arange(0, lanes)[None, :]
    # Measuring from the first row keeps a large mean from cancelling the variance.
    origin = tl.load(rows + channel, channel < channels, 0.0).to(tl.float32)
    total, squares = tl.zeros((height, lanes), tl.float32), tl.zeros((height, lanes), tl.float32)
    for tile in tl.range(tiles, loop_unroll_factor=2):
        row = (tl.program_id(0).to(tl.int64) * tiles + tile) * height + tl.arange(0, height)[
            :, None
        ]
        inside = (row < count) & (channel < channels)
        x = tl.load(rows + row * channels + channel, inside, 0.0).to(tl.float32)
        x = tl.where(inside, x - origin, 0.0)
        total, squares = total + x, squares + x * x
    at = sums + tl.program_id(0) * 2 * channels + channel
    tl.store(at, tl.sum(total, 0, keep_dims=True), channel < channels)
    tl.store(at + channels, tl.sum(squares, 0, keep_dims=True), channel < channels)


@triton.jit
def _add_line(
    gradient: tl.tensor,
    rows: tl.tensor,
    slope: tl.tensor,
    intercept: tl.tensor,
    count: tl.tensor,
    channels: tl.constexpr,
    height: tl.constexpr,
    lanes: tl.constexpr,
) -> None:
    channel = tl.program_id(1) * lanes + tl.arange(0, lanes)[None, :]
    row = tl.program_id(0).to(tl.int64) * height + tl.arange(0, height)[:, None]
    at, real = row * channels + channel, channel < channels
    inside = (row < count) & real
    line = tl.load(slope + channel, real) * tl.load(rows + at, inside).to(tl.float32)
    line += tl.load(intercept + channel, real)
    tl.store(gradient + at, tl.load(gradient + at, inside).to(tl.float32) + line, inside)
