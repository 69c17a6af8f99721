"""Neurons through time, forward and backward, on `(batch, time, row, column, channel)` memory.

A program holds a tile of `(pooled pixel, cell of its pool, channel)` in registers for all steps.
The table has a row each for mean, scale and shift, and then the neurons' constants. A neuron's
drive is `(x - mean) * scale + shift`. The steps themselves come from `step_source`.
"""

import triton
import triton.language as tl


@triton.jit
def _tile(
    height: tl.constexpr,
    width: tl.constexpr,
    channels: tl.constexpr,
    pool: tl.constexpr,
    pool_cells: tl.constexpr,
    pixels: tl.constexpr,
    lanes: tl.constexpr,
    tiles: tl.constexpr,
) -> tl.tuple:
    """This program's channels, and its offsets and masks in one step of input and of output."""
    block = tl.program_id(0) % tiles * pixels + tl.arange(0, pixels)[:, None, None]
    cell = tl.arange(0, pool_cells)[None, :, None]
    channel = tl.program_id(1) * lanes + tl.arange(0, lanes)[None, None, :]
    blocks_across = (width + pool - 1) // pool
    block_y, block_x = block // blocks_across, block % blocks_across
    y, x = block_y * pool + cell // pool, block_x * pool + cell % pool
    inside = (y < height) & (x < width) & (cell < pool * pool) & (channel < channels)
    pooled = (block_y < height // pool) & (block_x < width // pool) & (channel < channels)
    pooled_at = (block_y * (width // pool) + block_x) * channels + channel
    return channel, (y * width + x) * channels + channel, inside, pooled_at, pooled


@triton.jit
def _load_rows(
    first: tl.tensor, at: tl.tensor, mask: tl.tensor, stride: tl.constexpr, count: tl.constexpr
) -> tl.tuple:
    """`count` rows, which are zeros if there is no `first`, and a spare one."""
    rows = ()  # type: tl.tuple
    for row in tl.static_range(count):
        values = tl.zeros(at.shape, tl.float32)
        if first is not None:
            values = tl.load(first + row * stride + at, mask, 0.0).to(tl.float32)
        rows = rows + (values,)  # noqa: RUF005 (Triton cannot unpack)
    return rows + (tl.zeros(at.shape, tl.float32),)  # noqa: RUF005


@triton.jit
def _load_table(
    table: tl.tensor,
    channel: tl.tensor,
    at: tl.tensor,
    channels: tl.constexpr,
    constants: tl.constexpr,
) -> tl.tuple:
    """As whole tiles, since Triton 3.6 fails to compile some steps with narrower ones."""
    channel = tl.broadcast_to(channel, at.shape)
    mean, scale, shift, _ = _load_rows(table, channel, channel < channels, channels, 3)
    constant = _load_rows(table + 3 * channels, channel, channel < channels, channels, constants)
    return mean, scale, shift, constant


@triton.jit
def _store_rows(
    first: tl.tensor,
    at: tl.tensor,
    mask: tl.tensor,
    stride: tl.constexpr,
    count: tl.constexpr,
    rows: tl.tuple,
) -> None:
    for row in tl.static_range(count):
        tl.store(first + row * stride + at, rows[row], mask)


@triton.jit
def integrate_and_fire(
    inputs: tl.tensor,
    table: tl.tensor,
    scalars: tl.tuple,
    first_state: tl.tensor,
    outputs: tl.tensor,
    last_state: tl.tensor,
    activities: tl.tensor,
    step: tl.constexpr,
    steps: tl.constexpr,
    height: tl.constexpr,
    width: tl.constexpr,
    channels: tl.constexpr,
    pool: tl.constexpr,
    pool_scale: tl.constexpr,
    variables: tl.constexpr,
    constants: tl.constexpr,
    pool_cells: tl.constexpr,
    pixels: tl.constexpr,
    lanes: tl.constexpr,
    tiles: tl.constexpr,
) -> None:
    channel, at, inside, pooled_at, pooled = _tile(
        height, width, channels, pool, pool_cells, pixels, lanes, tiles
    )
    mean, scale, shift, constant = _load_table(table, channel, at, channels, constants)
    sample = (tl.program_id(0) // tiles).to(tl.int64)
    size: tl.constexpr = height * width * channels
    pooled_size = (height // pool) * (width // pool) * channels
    state_at = sample * variables * size + at
    state = _load_rows(first_state, state_at, inside, size, variables)
    activity = tl.zeros(at.shape, tl.float32)
    for now in tl.range(steps, loop_unroll_factor=2):
        frame = sample * steps + now
        x = tl.load(inputs + frame * size + at, inside, 0.0).to(tl.float32)
        results, state, _saved = step((x - mean) * scale + shift, state, constant, scalars)
        output = tl.where(inside, results[0], 0.0)
        activity += tl.abs(output)
        total = tl.sum(output, 1, keep_dims=True)
        tl.store(outputs + frame * pooled_size + pooled_at, total * pool_scale, pooled)
    _store_rows(last_state, state_at, inside, size, variables, state)
    program = tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)
    tl.store(activities + program, tl.sum(activity))


@triton.jit
def _store_sum(
    sums: tl.tensor,
    row: tl.constexpr,
    values: tl.tensor,
    inside: tl.tensor,
    channel: tl.tensor,
    channels: tl.tensor,
) -> None:
    total = tl.sum(tl.sum(tl.where(inside, values, 0.0), 1, keep_dims=True), 0, keep_dims=True)
    tl.store(sums + row * channels + channel, total, channel < channels)


@triton.jit
def backpropagate(
    inputs: tl.tensor,
    table: tl.tensor,
    scalars: tl.tuple,
    first_state: tl.tensor,
    history: tl.tensor,
    grad_outputs: tl.tensor,
    grad_last_state: tl.tensor,
    grad_activities: tl.tensor,
    grad_inputs: tl.tensor,
    grad_first_state: tl.tensor,
    grad_table: tl.tensor,
    step: tl.constexpr,
    step_back: tl.constexpr,
    planes: tl.constexpr,
    learned: tl.constexpr,
    steps: tl.constexpr,
    height: tl.constexpr,
    width: tl.constexpr,
    channels: tl.constexpr,
    pool: tl.constexpr,
    pool_scale: tl.constexpr,
    variables: tl.constexpr,
    constants: tl.constexpr,
    pool_cells: tl.constexpr,
    pixels: tl.constexpr,
    lanes: tl.constexpr,
    tiles: tl.constexpr,
) -> None:
    """Write the gradient of `inputs`, and each tile's partial gradient of the learned rows."""
    channel, at, inside, pooled_at, pooled = _tile(
        height, width, channels, pool, pool_cells, pixels, lanes, tiles
    )
    mean, scale, shift, constant = _load_table(table, channel, at, channels, constants)
    sample = (tl.program_id(0) // tiles).to(tl.int64)
    size: tl.constexpr = height * width * channels
    pooled_size = (height // pool) * (width // pool) * channels
    state_at = sample * variables * size + at

    # Replay the steps. What they save stays in the cache until it is read back.
    state = _load_rows(first_state, state_at, inside, size, variables)
    for now in tl.range(steps, loop_unroll_factor=2):
        frame = sample * steps + now
        x = tl.load(inputs + frame * size + at, inside, 0.0).to(tl.float32)
        _results, state, values = step((x - mean) * scale + shift, state, constant, scalars)
        _store_rows(history + frame * planes * size, at, inside, size, planes, values)
    tl.debug_barrier()

    grad_state = _load_rows(grad_last_state, state_at, inside, size, variables)
    sums = _load_rows(None, at, inside, size, learned)
    grad_scale, grad_shift = tl.zeros(at.shape, tl.float32), tl.zeros(at.shape, tl.float32)
    grad_activity = tl.zeros((1, 1, 1), tl.float32)
    if grad_activities is not None:
        grad_activity += tl.load(grad_activities + sample)
    for steps_back in tl.range(steps):
        frame = (sample + 1) * steps - 1 - steps_back
        saved = _load_rows(history + frame * planes * size, at, inside, size, planes)
        x = tl.load(inputs + frame * size + at, inside, 0.0).to(tl.float32)
        grad_pooled = tl.load(grad_outputs + frame * pooled_size + pooled_at, pooled, 0.0)
        grad_output = tl.broadcast_to(grad_pooled.to(tl.float32) * pool_scale, at.shape)
        grad_drive, grad_state, sums = step_back(
            grad_output, grad_activity, grad_state, sums, saved, constant, scalars
        )
        tl.store(grad_inputs + frame * size + at, grad_drive[0] * scale, inside)
        grad_scale += grad_drive[0] * (x - mean)
        grad_shift += grad_drive[0]

    if grad_first_state is not None:
        _store_rows(grad_first_state, state_at, inside, size, variables, grad_state)
    totals = grad_table + tl.program_id(0).to(tl.int64) * ((2 + learned) * channels)
    _store_sum(totals, 0, grad_scale, inside, channel, channels)
    _store_sum(totals, 1, grad_shift, inside, channel, channels)
    for row in tl.static_range(learned):
        _store_sum(totals, 2 + row, sums[row], inside, channel, channels)
