"""One sample's backward pass through one stage, which has just been replayed."""

from typing import Any

from spiking.nn.cpu.forward import neuron_steps, pooled_pixel, stage_inputs, stage_sleeps
from spiking.nn.cpu.job import addresses_at, stage_at
from spiking.nn.cpu.neurons import add_decay_gradients, backpropagate
from spiking.nn.cpu.strips import before_ends, list_entries, list_pixels, wake_of
from spiking.nn.cpu.synapses import add_weight_gradient, gather_input_gradient, gradient_pitch
from spiking.nn.cpu.vectors import as_ints, copy, floats_at, kernel


@kernel
def _row_input_gradient(job: Any, index: int, y: int, scratch: Any, target: Any) -> None:
    transposed = floats_at(addresses_at(job.transposed_weights, index)[0])
    gather_input_gradient(stage_at(job.stages, index), y, scratch, transposed, target)


@kernel
def stage_backward(
    job: Any, index: int, sample: int, scratch: Any, by_state: Any, gradients: Any
) -> None:
    """Add to `gradients`, and leave the drive's gradient in the voltages' place."""
    stage, is_last = stage_at(job.stages, index), index == job.stage_count - 1
    steps, width, size = stage.steps, stage.width, stage.steps * stage.width
    inputs = before_ends(stage, stage_inputs(job, index, sample, scratch))
    sleeps = stage_sleeps(job, index, scratch)
    by_spike = floats_at(job.rates)[index * job.samples + sample] / neuron_steps(stage)
    constants, by_drive = scratch + stage.constants_at, scratch + stage.spare_at
    by_constants = gradients + stage.constant_gradient_at
    by_weights, by_row = gradients + stage.weight_gradient_at, scratch + stage.output_gradient_at
    voltage_starts = as_ints(scratch + stage.voltage_starts_at)
    for y in range(stage.height):
        output_row = y // stage.pool
        if output_row < stage.out_height and y % stage.pool == 0:
            if is_last:
                row_at = sample * job.output_size + output_row * stage.out_width * size
                by_row = floats_at(job.outputs) + row_at
            else:
                _row_input_gradient(job, index + 1, output_row, scratch, by_row)
        list_pixels(stage, y, scratch)
        of_events = stage.has_synapses != 0 and list_entries(stage, inputs, scratch)
        for x in range(stage.columns):
            wake = wake_of(stage, x, scratch) if sleeps else 0
            if wake == steps:
                continue
            pixel, asleep = y * stage.columns + x, wake * width
            _, column = pooled_pixel(stage, y, x)
            is_pooled_in = output_row < stage.out_height and column < stage.out_width
            voltages = scratch + (stage.voltages_at + voltage_starts[pixel])
            state_at = stage.state_at + pixel * width
            # Neurons that the pooling leaves out read their voltages instead, at a scale of zero.
            by_output = by_row + column * size
            backpropagate(
                stage,
                constants,
                steps - wake,
                voltages + asleep,
                (by_output if is_pooled_in else voltages) + asleep,
                stage.pool_scale if is_pooled_in else 0.0,
                by_spike,
                by_state + state_at,
                by_drive + asleep,
                by_constants,
            )
            if job.learns_decay:
                first = floats_at(job.first_states) + (sample * job.state_size + state_at)
                by_last = floats_at(job.last_states) + (sample * job.state_size + state_at)
                add_decay_gradients(
                    stage, constants, voltages, first, by_last, by_drive, by_constants
                )
            if stage.has_synapses:
                add_weight_gradient(
                    stage, x, wake, inputs, of_events, scratch, by_weights, by_drive
                )
            if index or job.input_gradients:
                copy(voltages + asleep, by_drive + asleep, size - asleep)


@kernel
def chain_input_gradient(job: Any, sample: int, scratch: Any) -> None:
    first = stage_at(job.stages, 0)
    per_row = first.in_width * first.steps * gradient_pitch(first)
    for y in range(first.in_height):
        target = floats_at(job.input_gradients) + (sample * first.in_height + y) * per_row
        _row_input_gradient(job, 0, y, scratch, target)
