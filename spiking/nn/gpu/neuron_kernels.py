"""Neurons through time, forward and backward, on `(batch, time, row, column, channel)` memory.

A program holds a tile of `(pooled pixel, cell of its pool, channel)` in registers for all steps.
The table of constants has a row each for mean, scale, shift, decay, current decay, threshold and
reset drop, and a neuron's drive is `(x - mean) * scale + shift`.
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
def _load_constants(table: tl.tensor, channel: tl.tensor, channels: tl.tensor) -> tl.tuple:
    at, is_channel = table + channel, channel < channels
    return (
        tl.load(at, is_channel, 0.0),
        tl.load(at + channels, is_channel, 0.0),
        tl.load(at + 2 * channels, is_channel, 0.0),
        tl.load(at + 3 * channels, is_channel, 0.0),
        tl.load(at + 4 * channels, is_channel, 0.0),
        tl.load(at + 5 * channels, is_channel, 0.0),
        tl.load(at + 6 * channels, is_channel, 0.0),
    )


@triton.jit
def _load_state(pointer: tl.tensor, at: tl.tensor, inside: tl.tensor) -> tl.tensor:
    value = tl.zeros(at.shape, tl.float32)
    if pointer is not None:
        value = tl.load(pointer + at, inside, 0.0)
    return value


@triton.jit
def _integrate(
    x: tl.tensor, voltage: tl.tensor, current: tl.tensor, constants: tl.tuple, cuba: tl.constexpr
) -> tl.tensor:
    mean, scale, shift, decay, current_decay, _, _ = constants
    drive = (x.to(tl.float32) - mean) * scale + shift
    if cuba:
        drive += current_decay * current
    return decay * voltage + drive, drive


@triton.jit
def _after_reset(
    voltage: tl.tensor, fired: tl.tensor, drop: tl.tensor, subtracts: tl.constexpr
) -> tl.tensor:
    return tl.where(fired, voltage - drop if subtracts else 0.0, voltage)


@triton.jit
def _slope(excess: tl.tensor, shape: tl.constexpr, sharpness: tl.constexpr) -> tl.tensor:
    distance = sharpness * tl.abs(excess)
    if shape == "atan":
        slope = sharpness / 2 / (1 + 2.4674011 * distance * distance)  # (π / 2)²
    elif shape == "fast_sigmoid":
        slope = 1 / ((1 + distance) * (1 + distance))
    elif shape == "triangle":
        slope = sharpness * tl.maximum(1 - distance, 0.0)
    elif shape == "boxcar":
        slope = tl.where(distance < 0.5, sharpness, 0.0)
    else:
        slope = sharpness * tl.sigmoid(distance) * tl.sigmoid(-distance)
    return slope


@triton.jit
def integrate_and_fire(
    inputs: tl.tensor,
    table: tl.tensor,
    first_voltage: tl.tensor,
    first_current: tl.tensor,
    outputs: tl.tensor,
    last_voltage: tl.tensor,
    last_current: tl.tensor,
    spike_counts: tl.tensor,
    steps: tl.constexpr,
    height: tl.constexpr,
    width: tl.constexpr,
    channels: tl.constexpr,
    pool: tl.constexpr,
    pool_scale: tl.constexpr,
    fires: tl.constexpr,
    subtracts: tl.constexpr,
    cuba: tl.constexpr,
    pool_cells: tl.constexpr,
    pixels: tl.constexpr,
    lanes: tl.constexpr,
    tiles: tl.constexpr,
) -> None:
    channel, at, inside, pooled_at, pooled = _tile(
        height, width, channels, pool, pool_cells, pixels, lanes, tiles
    )
    constants = _load_constants(table, channel, channels)
    threshold, drop = constants[5], constants[6]
    sample = (tl.program_id(0) // tiles).to(tl.int64)
    size, pooled_size = height * width * channels, (height // pool) * (width // pool) * channels
    voltage = _load_state(first_voltage, sample * size + at, inside)
    current = _load_state(first_current, sample * size + at, inside)
    spikes = tl.zeros(pooled_at.shape, tl.float32)
    for step in tl.range(steps, loop_unroll_factor=2):
        frame = sample * steps + step
        x = tl.load(inputs + frame * size + at, inside, 0.0)
        voltage, current = _integrate(x, voltage, current, constants, cuba)
        result = voltage
        if fires:
            result = (voltage > threshold).to(tl.float32)
            voltage = _after_reset(voltage, voltage > threshold, drop, subtracts)
        total = tl.sum(tl.where(inside, result, 0.0), 1, keep_dims=True)
        spikes += total
        tl.store(outputs + frame * pooled_size + pooled_at, total * pool_scale, pooled)
    tl.store(last_voltage + sample * size + at, voltage, inside)
    if cuba:
        tl.store(last_current + sample * size + at, current, inside)
    program = tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)
    tl.store(spike_counts + program, tl.sum(spikes))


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
    first_voltage: tl.tensor,
    first_current: tl.tensor,
    grad_outputs: tl.tensor,
    grad_last_voltage: tl.tensor,
    grad_last_current: tl.tensor,
    grad_spike: tl.tensor,
    grad_drives: tl.tensor,
    grad_first_voltage: tl.tensor,
    grad_first_current: tl.tensor,
    grad_table: tl.tensor,
    steps: tl.constexpr,
    height: tl.constexpr,
    width: tl.constexpr,
    channels: tl.constexpr,
    pool: tl.constexpr,
    pool_scale: tl.constexpr,
    fires: tl.constexpr,
    subtracts: tl.constexpr,
    cuba: tl.constexpr,
    pool_cells: tl.constexpr,
    pixels: tl.constexpr,
    lanes: tl.constexpr,
    tiles: tl.constexpr,
    surrogate: tl.constexpr,
    sharpness: tl.constexpr,
    learns_neurons: tl.constexpr,
) -> None:
    """Write the gradient of `inputs`, and each tile's partial gradient of the table."""
    channel, at, inside, pooled_at, pooled = _tile(
        height, width, channels, pool, pool_cells, pixels, lanes, tiles
    )
    constants = _load_constants(table, channel, channels)
    mean, scale, _, decay, current_decay, threshold, drop = constants
    sample = (tl.program_id(0) // tiles).to(tl.int64)
    size, pooled_size = height * width * channels, (height // pool) * (width // pool) * channels
    state_at = sample * size + at

    # Replay the voltages into the result's memory, where they stay in cache until replaced.
    # The threshold is subtracted first, so that rounding to half precision cannot flip a spike.
    voltage = _load_state(first_voltage, state_at, inside)
    current = _load_state(first_current, state_at, inside)
    for step in tl.range(steps, loop_unroll_factor=2):
        frame = sample * steps + step
        x = tl.load(inputs + frame * size + at, inside, 0.0)
        voltage, current = _integrate(x, voltage, current, constants, cuba)
        tl.store(grad_drives + frame * size + at, voltage - threshold, inside)
        if fires:
            voltage = _after_reset(voltage, voltage > threshold, drop, subtracts)
    tl.debug_barrier()

    grad_voltage = _load_state(grad_last_voltage, state_at, inside)
    grad_current = _load_state(grad_last_current, state_at, inside)
    zeros = tl.zeros(at.shape, tl.float32)
    grad_scale, grad_shift, grad_threshold = zeros, zeros, zeros
    grad_decay, grad_current_decay = zeros, zeros
    grad_next_voltage, grad_next_drive = zeros, zeros
    # Triton misses a loop-carried variable that is only assigned an alias of its initial value.
    grad_drive_after_next = tl.zeros(at.shape, tl.float32)
    per_spike = 0.0
    if grad_spike is not None:
        per_spike = tl.load(grad_spike + sample)
    for steps_back in tl.range(steps):
        frame = (sample + 1) * steps - 1 - steps_back
        excess = tl.load(grad_drives + frame * size + at, inside, 0.0).to(tl.float32)
        x = tl.load(inputs + frame * size + at, inside, 0.0).to(tl.float32)
        grad_pooled = tl.load(grad_outputs + frame * pooled_size + pooled_at, pooled, 0.0)
        grad_result = grad_pooled.to(tl.float32) * pool_scale + per_spike + zeros
        after_reset = excess + threshold
        if fires:
            grad_result *= _slope(excess, surrogate, sharpness)
            after_reset = _after_reset(after_reset, excess > 0, drop, subtracts)
            if not subtracts:
                grad_voltage = tl.where(excess > 0, 0.0, grad_voltage)
        grad_voltage += grad_result
        grad_drive = grad_voltage + grad_current if cuba else grad_voltage
        tl.store(grad_drives + frame * size + at, grad_drive * scale, inside)
        grad_scale += grad_drive * (x - mean)
        grad_shift += grad_drive
        if learns_neurons:
            grad_threshold -= grad_result
            grad_decay += grad_next_voltage * after_reset
            # A step's current is its voltage less the decayed voltage of the step before.
            grad_current_decay += grad_next_drive * (excess + threshold)
            grad_current_decay -= grad_drive_after_next * decay * after_reset
            grad_drive_after_next, grad_next_drive = grad_next_drive, grad_drive
            grad_next_voltage = grad_voltage
        grad_voltage, grad_current = grad_voltage * decay, grad_drive * current_decay

    if grad_first_voltage is not None:
        tl.store(grad_first_voltage + state_at, grad_voltage, inside)
    if grad_first_current is not None:
        tl.store(grad_first_current + state_at, grad_current, inside)
    sums = grad_table + tl.program_id(0).to(tl.int64) * ((5 if learns_neurons else 2) * channels)
    _store_sum(sums, 0, grad_scale, inside, channel, channels)
    _store_sum(sums, 1, grad_shift, inside, channel, channels)
    if learns_neurons:
        voltage = _load_state(first_voltage, state_at, inside)
        grad_current_decay += grad_next_drive * _load_state(first_current, state_at, inside)
        grad_current_decay -= grad_drive_after_next * decay * voltage
        _store_sum(sums, 2, grad_decay + grad_next_voltage * voltage, inside, channel, channels)
        _store_sum(sums, 3, grad_current_decay, inside, channel, channels)
        _store_sum(sums, 4, grad_threshold, inside, channel, channels)
