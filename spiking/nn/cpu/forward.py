"""One sample's forward pass through one stage."""

from typing import Any

import numpy as np

from spiking.nn.cpu.feedback import recurrent_forward
from spiking.nn.cpu.input_lists import first_step, history_base, list_entries, list_pixels
from spiking.nn.cpu.job import (
    CHAIN_INPUT,
    FEEDBACK,
    NO_STAGE,
    WEIGHTS,
    addresses_at,
    call_neurons,
    stage_at,
)
from spiking.nn.cpu.synapses import gather_drive
from spiking.nn.cpu.vectors import add, as_ints, clear, floats_at, kernel
from spiking.utils.simd import LANES


@kernel
def outputs_of(job: Any, index: int, sample: int, scratch: Any) -> Any:
    if index != CHAIN_INPUT:
        return scratch + stage_at(job.stages, index).output_at
    first = stage_at(job.stages, 0)
    size = first.in_height * first.in_width * first.steps * first.in_pitch
    return floats_at(job.inputs) + sample * size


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
    """Run one stage. In a backward job this is a replay, which keeps each step's history."""
    stage, is_replay = stage_at(job.stages, index), job.gradients != 0
    steps, pitch = stage.steps, stage.pitch
    size, output_pixels = steps * pitch, stage.out_height * stage.out_width
    inputs, outputs = outputs_of(job, stage.source, sample, scratch), scratch + stage.output_at
    is_result = index == job.stage_count - 1 and not is_replay
    if is_result:
        outputs = floats_at(job.outputs) + sample * job.output_size
    onsets, ends = scratch + stage.output_onsets_at, as_ints(scratch + stage.output_ends_at)
    for pixel in range(output_pixels):
        onsets[pixel], ends[pixel] = steps, 0
    # Active pixels are stored consecutively, except in the output that torch reads.
    is_packed = job.skips_silent != 0 and not is_result

    tensors = addresses_at(job.addresses, stage.first_tensor)
    weights, feedback = floats_at(tensors[WEIGHTS]), floats_at(tensors[FEEDBACK])
    activity, temporary = scratch + stage.activity_at, scratch + stage.temporary_at
    clear(activity, LANES)
    is_saved = job.saved_drives != 0 and stage.saved_at >= 0
    saved = floats_at(job.saved_drives) + (sample * job.saved_size + stage.saved_at)
    gathers = not (is_saved and is_replay)
    history_starts, inputs = as_ints(scratch + stage.history_starts_at), history_base(stage, inputs)
    active_size, outputs_end = 0, 0
    for y in range(stage.height):
        list_pixels(stage, y, scratch)
        listed = list_entries(stage, inputs, scratch) if gathers and stage.has_synapses else 0
        for x in range(stage.columns):
            onset = first_step(stage, y, x, scratch)
            if onset == steps:
                continue
            pixel, skipped = y * stage.columns + x, onset * pitch
            history = scratch + (stage.history_at + is_replay * active_size * stage.kept_values)
            drive = saved + active_size if is_saved else history
            history_starts[pixel], active_size = active_size * stage.kept_values, active_size + size
            if gathers:
                gather_drive(stage, x, onset, inputs, listed, scratch, weights, drive)
            if gathers and stage.shortcut != NO_STAGE:
                end = as_ints(scratch + stage.shortcut_ends_at)[x * stage.height + y]
                if end:
                    added = outputs_of(job, stage.shortcut, sample, scratch) + (end - size)
                    add(drive + skipped, added + skipped, size - skipped)

            row, column = pooled_pixel(stage, y, x)
            is_pooled = row < stage.out_height and column < stage.out_width
            pooled, end_index = row * stage.out_width + column, column * stage.out_height + row
            accumulates = is_pooled and ends[end_index] != 0
            free = outputs_end if is_packed else pooled * size
            start = ends[end_index] - size if accumulates else free
            output = outputs + start if is_pooled else temporary
            if skipped and not accumulates:
                clear(output, skipped)
            own_state = state + (stage.state_at + pixel * pitch)
            buffers = drive + skipped, history + skipped, own_state, output + skipped
            if stage.has_feedback and gathers:
                bits = recurrent_forward(stage, scratch, feedback, steps - onset, *buffers)
            else:
                flag = np.int64(accumulates)
                bits = call_neurons(stage.forward, stage, scratch, steps - onset, *buffers, flag)
            if is_pooled:
                onsets[pooled] = min(onsets[pooled], onset)
                is_stored = accumulates | (bits != 0)
                ends[end_index] = (start + size) * is_stored
                outputs_end += size * (is_stored & (not accumulates))

    for pixel in range(output_pixels * is_result):
        if onsets[pixel] == steps:
            clear(outputs + pixel * size, size)
    if not is_replay:
        total = 0.0
        for lane in range(LANES):
            total += activity[lane]
        rate = total / (stage.pool_scale * neuron_steps(stage))
        floats_at(job.rates)[index * job.samples + sample] = rate
