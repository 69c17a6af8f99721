"""One sample's forward pass through one stage."""

from typing import Any

from spiking.nn.cpu.job import addresses_at, stage_at
from spiking.nn.cpu.layout import BIAS, FIRST_CONSTANT, STAGE_ADDRESSES, THRESHOLD, WEIGHTS
from spiking.nn.cpu.neurons import integrate_and_fire
from spiking.nn.cpu.strips import before_ends, list_entries, list_pixels, wake_of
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
def stage_sleeps(job: Any, index: int, scratch: Any) -> bool:
    """Whether the stage's neurons stay at rest until input reaches them."""
    stage = stage_at(job.stages, index)
    has_bias = addresses_at(job.addresses, index * STAGE_ADDRESSES)[FIRST_CONSTANT + BIAS] != 0
    if has_bias or not job.sleeps:
        return False
    thresholds, lowest = scratch + (stage.constants_at + THRESHOLD * stage.width), 0.0
    for channel in range(stage.channels):
        lowest = min(lowest, thresholds[channel])
    return lowest == 0


@kernel
def pooled_pixel(stage: Any, y: int, x: int) -> tuple[int, int]:
    """The output row and column that neurons (x, y) feed, if the output reaches that far."""
    pool = stage.pool
    return (y, x) if pool == 1 else (y // pool, x // pool)


@kernel
def neuron_steps(stage: Any) -> int:
    return stage.steps * stage.height * stage.columns * stage.channels


@kernel
def stage_forward(job: Any, index: int, sample: int, scratch: Any, state: Any) -> None:
    """A backward job replays the stage, and leaves the voltages in the scratch space."""
    stage, replays = stage_at(job.stages, index), job.gradients != 0
    steps, width = stage.steps, stage.width
    size, output_pixels = steps * width, stage.out_height * stage.out_width
    inputs, outputs = stage_inputs(job, index, sample, scratch), scratch + stage.output_at
    is_result = index == job.stage_count - 1 and not replays
    if is_result:
        outputs = floats_at(job.outputs) + sample * job.output_size
    wakes, ends = scratch + stage.output_wakes_at, as_ints(scratch + stage.output_ends_at)
    for pixel in range(output_pixels):
        wakes[pixel], ends[pixel] = steps, 0
    # Pixels are stored one after another as they wake, unless someone else is to read them.
    packs = job.sleeps != 0 and not is_result

    weights = floats_at(addresses_at(job.addresses, index * STAGE_ADDRESSES)[WEIGHTS])
    constants, spare = scratch + stage.constants_at, scratch + stage.spare_at
    is_kept = job.kept_drives != 0 and stage.kept_at >= 0
    kept = floats_at(job.kept_drives) + (sample * job.kept_size + stage.kept_at)
    sleeps, gathers = stage_sleeps(job, index, scratch), not (is_kept and replays)
    voltage_starts, inputs = as_ints(scratch + stage.voltage_starts_at), before_ends(stage, inputs)
    all_spikes, voltages_end, outputs_end = splat(0), 0, 0
    for y in range(stage.height):
        list_pixels(stage, y, scratch)
        of_events = gathers and stage.has_synapses != 0 and list_entries(stage, inputs, scratch)
        for x in range(stage.columns):
            wake = wake_of(stage, x, scratch) if sleeps else 0
            if wake == steps:
                continue
            pixel, asleep = y * stage.columns + x, wake * width
            voltages = scratch + (stage.voltages_at + replays * voltages_end)
            drive = kept + voltages_end if is_kept else voltages
            voltage_starts[pixel], voltages_end = voltages_end, voltages_end + size
            if gathers:
                gather_drive(stage, x, wake, inputs, of_events, scratch, weights, drive)

            row, column = pooled_pixel(stage, y, x)
            is_pooled_in = row < stage.out_height and column < stage.out_width
            pooled, by_column = row * stage.out_width + column, column * stage.out_height + row
            adds = is_pooled_in and ends[by_column] != 0
            start = ends[by_column] - size if adds else outputs_end if packs else pooled * size
            output = outputs + start if is_pooled_in else spare
            if asleep and not adds:
                clear(output, asleep)
            spikes = integrate_and_fire(
                stage,
                constants,
                steps - wake,
                drive + asleep,
                voltages + asleep,
                state + (stage.state_at + pixel * width),
                output + asleep,
                adds,
            )
            all_spikes = all_spikes + spikes
            if is_pooled_in:
                wakes[pooled] = min(wakes[pooled], wake)
                is_stored = adds | (nonzero_bits(spikes) != 0) | (stage.fires == 0)
                ends[by_column] = (start + size) * is_stored
                outputs_end += size * (is_stored & (not adds))

    for pixel in range(output_pixels * is_result):
        if wakes[pixel] == steps:
            clear(outputs + pixel * size, size)
    if not replays:
        store(spare, all_spikes)
        total = 0.0
        for lane in range(LANES):
            total += spare[lane]
        rate = total / (stage.pool_scale * neuron_steps(stage))
        floats_at(job.rates)[index * job.samples + sample] = rate
