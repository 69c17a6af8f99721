"""Neurons through time, forward and backward, on `(batch, time, row, column, channel)` memory.

A program holds a tile of `(pooled pixel, place in its pool, channel)` in registers for all steps.
The table of constants has a row each for centre, scale, shift, decay, current decay, threshold and
reset drop, and a neuron's drive is `(x - centre) * scale + shift`.
"""

import triton
import triton.language as tl


@triton.jit
def _tile(
    height: tl.constexpr,
    width: tl.constexpr,
    channels: tl.constexpr,
    pool: tl.constexpr,
    places: tl.constexpr,
    pixels: tl.constexpr,
    lanes: tl.constexpr,
    tiles: tl.constexpr,
) -> tl.tuple:
    """This program's channels, and its offsets and masks in one step of input and of output."""
    block = tl.program_id(0) % tiles * pixels + tl.arange(0, pixels)[:, None, None]
    place = tl.arange(0, places)[None, :, None]
    channel = tl.program_id(1) * lanes + tl.arange(0, lanes)[None, None, :]
    blocks_across = (width + pool - 1) // pool
    block_y, block_x = block // blocks_across, block % blocks_across
    y, x = block_y * pool + place // pool, block_x * pool + place % pool
    inside = (y < height) & (x < width) & (place < pool * pool) & (channel < channels)
    pooled = (block_y < height // pool) & (block_x < width // pool) & (channel < channels)
    pooled_at = (block_y * (width // pool) + block_x) * channels + channel
    return channel, (y * width + x) * channels + channel, inside, pooled_at, pooled


@triton.jit
def _constants(table: tl.tensor, channel: tl.tensor, channels: tl.tensor) -> tl.tuple:
    at, real = table + channel, channel < channels
    return (
        tl.load(at, real, 0.0),
        tl.load(at + channels, real, 0.0),
        tl.load(at + 2 * channels, real, 0.0),
        tl.load(at + 3 * channels, real, 0.0),
        tl.load(at + 4 * channels, real, 0.0),
        tl.load(at + 5 * channels, real, 0.0),
        tl.load(at + 6 * channels, real, 0.0),
    )


@triton.jit
def _state(pointer: tl.tensor, at: tl.tensor, inside: tl.tensor) -> tl.tensor:
    value = tl.zeros(at.shape, tl.float32)
    if pointer is not None:
        value = tl.load(pointer + at, inside, 0.0)
    return value


@triton.jit
def _integrate(
    x: tl.tensor, voltage: tl.tensor, current: tl.tensor, constants: tl.tuple, cuba: tl.constexpr
) -> tl.tensor:
    centre, scale, shift, decay, current_decay, _, _ = constants
    drive = (x.to(tl.float32) - centre) * scale + shift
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
    places: tl.constexpr,
    pixels: tl.constexpr,
    lanes: tl.constexpr,
    tiles: tl.constexpr,
) -> None:
    channel, at, inside, pooled_at, pooled = _tile(
        height, width, channels, pool, places, pixels, lanes, tiles
    )
    constants = _constants(table, channel, channels)
    threshold, drop = constants[5], constants[6]
    sample = (tl.program_id(0) // tiles).to(tl.int64)
    size, pooled_size = height * width * channels, (height // pool) * (width // pool) * channels
    voltage = _state(first_voltage, sample * size + at, inside)
    current = _state(first_current, sample * size + at, inside)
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
    by_outputs: tl.tensor,
    by_last_voltage: tl.tensor,
    by_last_current: tl.tensor,
    by_spike: tl.tensor,
    by_drives: tl.tensor,
    by_first_voltage: tl.tensor,
    by_first_current: tl.tensor,
    by_table: tl.tensor,
    steps: tl.constexpr,
    height: tl.constexpr,
    width: tl.constexpr,
    channels: tl.constexpr,
    pool: tl.constexpr,
    pool_scale: tl.constexpr,
    fires: tl.constexpr,
    subtracts: tl.constexpr,
    cuba: tl.constexpr,
    places: tl.constexpr,
    pixels: tl.constexpr,
    lanes: tl.constexpr,
    tiles: tl.constexpr,
    surrogate: tl.constexpr,
    sharpness: tl.constexpr,
    learns_neurons: tl.constexpr,
) -> None:
    """Write the gradient of `inputs` with the table held fixed, and each tile's of the table."""
    channel, at, inside, pooled_at, pooled = _tile(
        height, width, channels, pool, places, pixels, lanes, tiles
    )
    constants = _constants(table, channel, channels)
    centre, scale, _, decay, current_decay, threshold, drop = constants
    sample = (tl.program_id(0) // tiles).to(tl.int64)
    size, pooled_size = height * width * channels, (height // pool) * (width // pool) * channels
    state_at = sample * size + at

    # Replay the voltages into the result's memory, where they stay in cache until replaced.
    # They are stored less the threshold, so that rounding cannot change which of them fired.
    voltage = _state(first_voltage, state_at, inside)
    current = _state(first_current, state_at, inside)
    for step in tl.range(steps, loop_unroll_factor=2):
        frame = sample * steps + step
        x = tl.load(inputs + frame * size + at, inside, 0.0)
        voltage, current = _integrate(x, voltage, current, constants, cuba)
        tl.store(by_drives + frame * size + at, voltage - threshold, inside)
        if fires:
            voltage = _after_reset(voltage, voltage > threshold, drop, subtracts)
    tl.debug_barrier()

    by_voltage = _state(by_last_voltage, state_at, inside)
    by_current = _state(by_last_current, state_at, inside)
    zeros = tl.zeros(at.shape, tl.float32)
    by_scale, by_shift, by_decay, by_current_decay, by_threshold = zeros, zeros, zeros, zeros, zeros
    by_next_voltage, by_next_drive = zeros, zeros
    # Its own zeros: Triton would not see that copying an equal variable changes it in the loop.
    by_drive_after_next = tl.zeros(at.shape, tl.float32)
    per_spike = 0.0
    if by_spike is not None:
        per_spike = tl.load(by_spike + sample)
    for steps_back in tl.range(steps):
        frame = (sample + 1) * steps - 1 - steps_back
        excess = tl.load(by_drives + frame * size + at, inside, 0.0).to(tl.float32)
        x = tl.load(inputs + frame * size + at, inside, 0.0).to(tl.float32)
        by_pooled = tl.load(by_outputs + frame * pooled_size + pooled_at, pooled, 0.0)
        by_result = by_pooled.to(tl.float32) * pool_scale + per_spike + zeros
        kept = excess + threshold
        if fires:
            by_result *= _slope(excess, surrogate, sharpness)
            kept = _after_reset(kept, excess > 0, drop, subtracts)
            if not subtracts:
                by_voltage = tl.where(excess > 0, 0.0, by_voltage)
        by_voltage += by_result
        by_drive = by_voltage + by_current if cuba else by_voltage
        tl.store(by_drives + frame * size + at, by_drive * scale, inside)
        by_scale += by_drive * (x - centre)
        by_shift += by_drive
        if learns_neurons:
            by_threshold -= by_result
            by_decay += by_next_voltage * kept
            # A step's current is its voltage less the decayed voltage of the step before.
            by_current_decay += by_next_drive * (excess + threshold)
            by_current_decay -= by_drive_after_next * decay * kept
            by_drive_after_next, by_next_drive = by_next_drive, by_drive
            by_next_voltage = by_voltage
        by_voltage, by_current = by_voltage * decay, by_drive * current_decay

    if by_first_voltage is not None:
        tl.store(by_first_voltage + state_at, by_voltage, inside)
    if by_first_current is not None:
        tl.store(by_first_current + state_at, by_current, inside)
    sums = by_table + tl.program_id(0).to(tl.int64) * ((5 if learns_neurons else 2) * channels)
    _store_sum(sums, 0, by_scale, inside, channel, channels)
    _store_sum(sums, 1, by_shift, inside, channel, channels)
    if learns_neurons:
        voltage = _state(first_voltage, state_at, inside)
        by_current_decay += by_next_drive * _state(first_current, state_at, inside)
        by_current_decay -= by_drive_after_next * decay * voltage
        _store_sum(sums, 2, by_decay + by_next_voltage * voltage, inside, channel, channels)
        _store_sum(sums, 3, by_current_decay, inside, channel, channels)
        _store_sum(sums, 4, by_threshold, inside, channel, channels)
