"""The two extra passes over a batch that batch norm needs."""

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
    """The float32 mean and biased variance of each column of contiguous `(row, channel)` data."""
    grid, sizes = _tiling(rows, _TILES_PER_PROGRAM)
    sums = rows.new_empty((grid[0], 2, rows.shape[1]), dtype=torch.float32)
    _sum_moments[grid](rows, sums, tiles=_TILES_PER_PROGRAM, **sizes)
    offset, square = sums.sum(0) / len(rows)
    return offset + rows[0], square.addcmul(offset, offset, value=-1).clamp_(min=0)


def add_affine(gradient: Tensor, rows: Tensor, slope: Tensor, intercept: Tensor) -> None:
    """`gradient += slope * rows + intercept` in one pass, with coefficients per channel."""
    grid, sizes = _tiling(rows, 1)
    _add_affine[grid](gradient, rows, slope, intercept, **sizes)


@triton.jit
def _sum_moments(
    rows: tl.tensor,
    sums: tl.tensor,
    count: tl.tensor,
    channels: tl.constexpr,
    height: tl.constexpr,
    lanes: tl.constexpr,
    tiles: tl.constexpr,
) -> None:
    channel = tl.program_id(1) * lanes + tl.arange(0, lanes)[None, :]
    # Subtracting the first row avoids catastrophic cancellation when the mean is large.
    origin = tl.load(rows + channel, channel < channels, 0.0).to(tl.float32)
    total, squares = tl.zeros((height, lanes), tl.float32), tl.zeros((height, lanes), tl.float32)
    for tile in tl.range(tiles, loop_unroll_factor=2):
        first_row = (tl.program_id(0).to(tl.int64) * tiles + tile) * height
        row = first_row + tl.arange(0, height)[:, None]
        inside = (row < count) & (channel < channels)
        x = tl.load(rows + row * channels + channel, inside, 0.0).to(tl.float32)
        x = tl.where(inside, x - origin, 0.0)
        total, squares = total + x, squares + x * x
    at = sums + tl.program_id(0) * 2 * channels + channel
    tl.store(at, tl.sum(total, 0, keep_dims=True), channel < channels)
    tl.store(at + channels, tl.sum(squares, 0, keep_dims=True), channel < channels)


@triton.jit
def _add_affine(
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
    at, is_channel = row * channels + channel, channel < channels
    inside = (row < count) & is_channel
    affine = tl.load(slope + channel, is_channel) * tl.load(rows + at, inside).to(tl.float32)
    affine += tl.load(intercept + channel, is_channel)
    tl.store(gradient + at, tl.load(gradient + at, inside).to(tl.float32) + affine, inside)
