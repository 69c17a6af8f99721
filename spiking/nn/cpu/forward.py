"""One sample's forward pass through one stage."""

from typing import Any

from spiking.nn.cpu.input_lists import history_base, list_entries, list_pixels, onset_of
from spiking.nn.cpu.job import addresses_at, stage_at
from spiking.nn.cpu.layout import BIAS, FIRST_CONSTANT, STAGE_ADDRESSES, THRESHOLD, WEIGHTS
from spiking.nn.cpu.neurons import integrate_and_fire
from spiking.nn.cpu.synapses import gather_drive
from spiking.nn.cpu.vectors import as_ints, clear, floats_at, kernel, nonzero_bits, store
from spiking.utils.simd import LANES, splat


@kernel
def stage_inputs(job: Any, index: int, sample: int, scratch: Any) -> Any:
    if index:
        return scratch + stage_at(job.stages, index - 1).output_at
    first = stage_at(job.stages, 0)
    size = first.in_height * first.in_width * first.steps * first.in_pitch
    return floats_at(job.inputs) + sample * size


@kernel
def can_skip_silent(job: Any, index: int, scratch: Any) -> bool:
    """Whether the stage's neurons stay at rest until input reaches them."""
    stage = stage_at(job.stages, index)
    has_bias = addresses_at(job.addresses, index * STAGE_ADDRESSES)[FIRST_CONSTANT + BIAS] != 0
    if has_bias or not job.skips_silent:
        return False
    thresholds, lowest = scratch + (stage.constants_at + THRESHOLD * stage.pitch), 0.0
    for channel in range(stage.channels):
        lowest = min(lowest, thresholds[channel])
    return lowest == 0


@kernel
def pooled_pixel(stage: Any, y: int, x: int) -> tuple[int, int]:
    """The output row and column of pixel (x, y). Pixels at the edge may fall outside it."""
    pool = stage.pool
    return (y, x) if pool == 1 else (y // pool, x // pool)


@kernel
def neuron_steps(stage: Any) -> int:
    return stage.steps * stage.height * stage.columns * stage.channels


@kernel
def stage_forward(job: Any, index: int, sample: int, scratch: Any, state: Any) -> None:
    """Run one stage. In a backward job this is a replay, which keeps every step's voltages."""
    stage, is_replay = stage_at(job.stages, index), job.gradients != 0
    steps, pitch = stage.steps, stage.pitch
    size, output_pixels = steps * pitch, stage.out_height * stage.out_width
    inputs, outputs = stage_inputs(job, index, sample, scratch), scratch + stage.output_at
    is_result = index == job.stage_count - 1 and not is_replay
    if is_result:
        outputs = floats_at(job.outputs) + sample * job.output_size
    onsets, ends = scratch + stage.output_onsets_at, as_ints(scratch + stage.output_ends_at)
    for pixel in range(output_pixels):
        onsets[pixel], ends[pixel] = steps, 0
    # Active pixels are stored consecutively, except in the output that torch reads.
    is_packed = job.skips_silent != 0 and not is_result

    weights = floats_at(addresses_at(job.addresses, index * STAGE_ADDRESSES)[WEIGHTS])
    constants, temporary = scratch + stage.constants_at, scratch + stage.temporary_at
    is_saved = job.saved_drives != 0 and stage.saved_at >= 0
    saved = floats_at(job.saved_drives) + (sample * job.saved_size + stage.saved_at)
    skips_silent = can_skip_silent(job, index, scratch)
    gathers = not (is_saved and is_replay)
    voltage_starts, inputs = as_ints(scratch + stage.voltage_starts_at), history_base(stage, inputs)
    all_spikes, voltages_end, outputs_end = splat(0), 0, 0
    for y in range(stage.height):
        list_pixels(stage, y, scratch)
        is_sparse = gathers and stage.has_synapses != 0 and list_entries(stage, inputs, scratch)
        for x in range(stage.columns):
            onset = onset_of(stage, x, scratch) if skips_silent else 0
            if onset == steps:
                continue
            pixel, skipped = y * stage.columns + x, onset * pitch
            voltages = scratch + (stage.voltages_at + is_replay * voltages_end)
            drive = saved + voltages_end if is_saved else voltages
            voltage_starts[pixel], voltages_end = voltages_end, voltages_end + size
            if gathers:
                gather_drive(stage, x, onset, inputs, is_sparse, scratch, weights, drive)

            row, column = pooled_pixel(stage, y, x)
            is_pooled = row < stage.out_height and column < stage.out_width
            pooled, end_index = row * stage.out_width + column, column * stage.out_height + row
            accumulates = is_pooled and ends[end_index] != 0
            free = outputs_end if is_packed else pooled * size
            start = ends[end_index] - size if accumulates else free
            output = outputs + start if is_pooled else temporary
            if skipped and not accumulates:
                clear(output, skipped)
            spikes = integrate_and_fire(
                stage,
                constants,
                steps - onset,
                drive + skipped,
                voltages + skipped,
                state + (stage.state_at + pixel * pitch),
                output + skipped,
                accumulates,
            )
            all_spikes = all_spikes + spikes
            if is_pooled:
                onsets[pooled] = min(onsets[pooled], onset)
                is_stored = accumulates | (nonzero_bits(spikes) != 0) | (stage.fires == 0)
                ends[end_index] = (start + size) * is_stored
                outputs_end += size * (is_stored & (not accumulates))

    for pixel in range(output_pixels * is_result):
        if onsets[pixel] == steps:
            clear(outputs + pixel * size, size)
    if not is_replay:
        store(temporary, all_spikes)
        total = 0.0
        for lane in range(LANES):
            total += temporary[lane]
        rate = total / (stage.pool_scale * neuron_steps(stage))
        floats_at(job.rates)[index * job.samples + sample] = rate
